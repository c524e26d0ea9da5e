#include "softhca/memory_region.hpp"

#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <array>
#include <fstream>

#include "softhca/report.hpp"

namespace softhca {
namespace {

constexpr int kPopulateRead = 22;  // madvise values of Linux 5.14, which older headers lack
constexpr int kPopulateWrite = 23;

std::atomic<uint64_t> pinned_bytes{0};  // by this process, counting overlaps again as Linux does

struct Pages {
    Pages(uintptr_t address, size_t length) {
        const uintptr_t size = getpagesize();
        start = address / size * size;
        bytes = (address + length + size - 1) / size * size - start;
    }

    uintptr_t start;
    size_t bytes;
};

bool may_exceed_memlock() {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
    return syscall(SYS_capget, &header, sets.data()) == 0 &&
           (sets[0].effective & CAP_TO_MASK(CAP_IPC_LOCK)) != 0;
}

void charge(size_t bytes, bool unlimited) {
    [[maybe_unused]] static const int child_starts_afresh =
        pthread_atfork(nullptr, nullptr, [] { pinned_bytes = 0; });
    rlimit limit{};
    getrlimit(RLIMIT_MEMLOCK, &limit);
    if ((pinned_bytes += bytes) > limit.rlim_cur && !unlimited && !may_exceed_memlock()) {
        pinned_bytes -= bytes;
        throw Refusal(limit.rlim_cur == 0 ? EPERM : ENOMEM,
                      "the registration would exceed 'ulimit -l'");
    }
}

bool mappings_allow(const Pages& pages, bool for_writing) {
    std::ifstream maps("/proc/self/maps");
    uintptr_t checked = pages.start;
    for (std::string line; checked < pages.start + pages.bytes && std::getline(maps, line);) {
        char* rest = nullptr;
        const uintptr_t start = std::strtoull(line.c_str(), &rest, 16);
        const uintptr_t end = std::strtoull(rest + 1, &rest, 16);
        const bool allowed = for_writing ? rest[2] == 'w' : rest[1] == 'r';
        if (start <= checked && checked < end && allowed) {
            checked = end;
        }
    }
    return checked >= pages.start + pages.bytes;
}

}  // namespace

bool can_pin(uintptr_t start, size_t bytes, bool for_writing) {
    const Pages pages(start, bytes);
    if (syscall(SYS_madvise, pages.start, pages.bytes,
                for_writing ? kPopulateWrite : kPopulateRead) == 0) {
        return true;
    }
    const bool kernel_populates = syscall(SYS_madvise, 0, 0, kPopulateRead) == 0;
    return !kernel_populates && mappings_allow(pages, for_writing);
}

MemoryRegion::MemoryRegion(ibv_pd* domain, void* start, size_t bytes, uint64_t iova,
                           unsigned access)
    : ibv_mr{domain->context, domain, start, bytes, 0, 0, 0} {
    constexpr unsigned kRemoteChanges = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
    constexpr unsigned kKnown = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | kRemoteChanges |
                                IBV_ACCESS_MW_BIND | IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE;
    const auto address = reinterpret_cast<uintptr_t>(start);
    const bool writable = (access & IBV_ACCESS_LOCAL_WRITE) != 0;
    require((access & IBV_ACCESS_ON_DEMAND) == 0, EOPNOTSUPP, "no on-demand paging");
    require((access & ~kKnown) == 0, EINVAL, "unknown access flags");
    require(writable || (access & kRemoteChanges) == 0, EINVAL,
            "remote write and atomic access need IBV_ACCESS_LOCAL_WRITE");
    require(
        bytes > 0 && address + bytes > address && address + bytes + getpagesize() > address + bytes,
        EINVAL, "the range is empty or wraps around");
    require((iova - address) % getpagesize() == 0, EINVAL,
            "iova and address differ in their page offset");

    Context& owner = Context::of(context);
    const size_t charged = Pages(address, bytes).bytes;
    charge(charged, owner.config().ignore_memlock);
    try {
        require(can_pin(address, bytes, writable), EFAULT,
                "part of the range is unmapped, or protected against the access asked for");
        lkey = owner.allocate_lkey();
    } catch (...) {
        pinned_bytes -= charged;
        throw;
    }
    rkey = lkey | kRemoteKeyBit;
    handle = lkey >> kKeyTagBits;
    SharedRegion& region = owner.window().tables().regions[handle];
    region.pd = pd->handle;
    region.access = access;
    region.iova = iova;
    region.length = bytes;
    region.address = address;
    region.lkey.store(lkey, std::memory_order_release);
    ProtectionDomain::of(pd).users.add();
    owner.count(owner.counters().registrations);
}

void MemoryRegion::close() {
    Context& owner = Context::of(context);
    {
        const std::lock_guard gate(owner.slot().gate);
        owner.window().tables().regions[handle].lkey = 0;
    }
    owner.release_lkey(lkey);
    pinned_bytes -= Pages(reinterpret_cast<uintptr_t>(addr), length).bytes;
    ProtectionDomain::of(pd).users.remove();
}

}  // namespace softhca
