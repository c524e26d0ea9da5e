// The calls by which libibverbs would reach the kernel's driver. All others pass through.

// Fortified headers define some of these functions themselves.
#undef _FORTIFY_SOURCE

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <cstdarg>

#include "softhca/connectx/driver.hpp"
#include "softhca/connectx/sysfs.hpp"
#include "softhca/device_node.hpp"
#include "softhca/entry_point.hpp"

using namespace softhca;
using connectx::Driver;

namespace {

// The function that ours hides. No lock guards the search, since signal handlers call these.
template <auto& kOurs>
auto next(const char* name) {
    static constinit std::atomic<void*> found{nullptr};
    if (found.load(std::memory_order_relaxed) == nullptr) {
        found = dlsym(RTLD_NEXT, name);
    }
    return reinterpret_cast<decltype(&kOurs)>(found.load(std::memory_order_relaxed));
}

int open_device(const AdapterConfig& adapter, int flags) {
    const int fd = next<open>("open")("/dev/null", flags);
    if (fd < 0) {
        return fd;
    }
    const int error = status_of("opening the device", [&] { new Driver(adapter, fd); });
    if (error != 0) {
        close(fd);
        errno = error;
    }
    return error == 0 ? fd : -1;
}

int open_text(const std::string& text) {
    const std::string line = text + "\n";
    const int fd = memfd_create("softhca-sysfs", MFD_CLOEXEC);
    if (fd >= 0 && pwrite(fd, line.data(), line.size(), 0) < 0) {
        close(fd);
        return -1;
    }
    return fd;
}

// None unless the file is the model's.
std::optional<int> open_ours(const char* path, int flags) {
    if (const auto index = device_node_index(path)) {
        const auto adapter = connectx::find_adapter(*index);
        return adapter ? std::optional(open_device(*adapter, flags)) : std::nullopt;
    }
    const char* volatile unknown = path;  // see device_node_index
    const auto text = unknown != nullptr ? connectx::sysfs_contents(unknown) : std::nullopt;
    return text ? std::optional(open_text(*text)) : std::nullopt;
}

int open_any(int directory, const char* path, int flags, va_list rest) {
    const bool creates = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
    const mode_t mode = creates ? va_arg(rest, mode_t) : 0;
    const std::optional<int> ours = open_ours(path, flags);
    return ours ? *ours : next<openat64>("openat64")(directory, path, flags, mode);
}

}  // namespace

// NOLINTBEGIN(cert-dcl50-cpp, readability-inconsistent-declaration-parameter-name): libc's own
extern "C" {

int open(const char* path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    const int fd = open_any(AT_FDCWD, path, flags, rest);
    va_end(rest);
    return fd;
}

int openat(int directory, const char* path, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    const int fd = open_any(directory, path, flags, rest);
    va_end(rest);
    return fd;
}

[[gnu::alias("open")]] int open64(const char* path, int flags, ...);
[[gnu::alias("openat")]] int openat64(int directory, const char* path, int flags, ...);

int close(int fd) {
    if (Driver::of(fd) != nullptr) {
        Driver::close(fd);
    }
    return next<close>("close")(fd);
}

ssize_t read(int fd, void* buffer, size_t size) {
    Driver* driver = Driver::of(fd);
    return driver != nullptr ? driver->read(fd, buffer, size)
                             : next<read>("read")(fd, buffer, size);
}

int ioctl(int fd, unsigned long request, ...) noexcept {
    va_list rest;
    va_start(rest, request);
    void* argument = va_arg(rest, void*);
    va_end(rest);
    Driver* driver = request == RDMA_VERBS_IOCTL ? Driver::of(fd) : nullptr;
    if (driver == nullptr) {
        return next<ioctl>("ioctl")(fd, request, argument);
    }
    const int error = driver->ioctl(*static_cast<ib_uverbs_ioctl_hdr*>(argument));
    if (error != 0) {
        errno = error;
    }
    return error == 0 ? 0 : -1;
}

// libibverbs looks in sysfs only if the kernel does not list the machine's own adapters.
int socket(int domain, int type, int protocol) noexcept {
    if (domain == AF_NETLINK && protocol == NETLINK_RDMA) {
        errno = EPROTONOSUPPORT;
        return -1;
    }
    return next<socket>("socket")(domain, type, protocol);
}

// libmlx5 would ask the firmware through DEVX, which the model lacks.
int ibv_query_qp_data_in_order(ibv_qp* qp, ibv_wr_opcode op, uint32_t flags) {
    const Driver* driver = Driver::of(qp->context->cmd_fd);
    return driver != nullptr && driver->config().data_in_order && flags == 0 &&
                   op == IBV_WR_RDMA_WRITE && qp->state == IBV_QPS_RTS
               ? 1
               : 0;
}

long softhca_hold(int held) {
    return Driver::hold_all(held != 0);
}

}  // extern "C"
// NOLINTEND(cert-dcl50-cpp, readability-inconsistent-declaration-parameter-name)
