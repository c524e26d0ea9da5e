#include "verbs/memlock.hpp"

#include <linux/capability.h>
#include <sys/resource.h>

#include <cstdint>
#include <fstream>

#include "base/error.hpp"

namespace ib_rma {
namespace {

constexpr size_t kKibibyte = 1024;

uint64_t status_field(const std::string& name, std::ios_base& (*base)(std::ios_base&)) {
    std::ifstream status("/proc/thread-self/status");
    uint64_t value = 0;
    for (std::string word; status >> word;) {
        if (word == name) {
            status >> base >> value;
            break;
        }
    }
    return value;
}

// The capability counts only in the first user namespace, which maps every user to itself.
bool exempt_from_limit() {
    if ((status_field("CapEff:", std::hex) >> CAP_IPC_LOCK & 1) == 0) {
        return false;
    }
    std::ifstream map("/proc/self/uid_map");
    uint64_t inside = 0;
    uint64_t outside = 0;
    uint64_t count = 0;
    return !(map >> inside >> outside >> count) || count == UINT32_MAX;
}

}  // namespace

size_t memlock_limit() {
    rlimit limit{};
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY ||
        exempt_from_limit()) {
        return SIZE_MAX;
    }
    return limit.rlim_cur;
}

std::string memlock_advice(size_t bytes) {
    const size_t limit = memlock_limit();
    if (limit == SIZE_MAX) {
        return "No limit on locked memory applies, so the host or the adapter has run out of "
               "resources: run fewer ranks on this host";
    }
    const uint64_t needed = status_field("VmPin:", std::dec) + (bytes + kKibibyte - 1) / kKibibyte;
    return concat("The limit on locked memory (ulimit -l) is ", limit / kKibibyte,
                  " KiB, and this process needs ", bytes == 0 ? "more than " : "at least ", needed,
                  " KiB. Raise it, best to unlimited: memlock in /etc/security/limits.conf, "
                  "LimitMEMLOCK for the batch system's daemon, or --ulimit memlock=-1 for a "
                  "container");
}

}  // namespace ib_rma
