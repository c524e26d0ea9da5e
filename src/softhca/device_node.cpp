// Each adapter's node in /dev/infiniband. Programs such as UCX skip an adapter unless they may use
// its node, and making a real one takes privileges. So questions about it get /dev/null's answers.

#include "softhca/device_node.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

namespace {

const char* redirected(const char* path) {
    const std::optional<unsigned> index = softhca::device_node_index(path);
    return index && softhca::has_device_node(*index) ? "/dev/null" : path;
}

}  // namespace

// The *at calls do the same work, and calling them needs no search for the replaced function.
extern "C" {

int access(const char* name, int type) noexcept {
    return faccessat(AT_FDCWD, redirected(name), type, 0);
}

int stat(const char* file, struct stat* buf) noexcept {
    return fstatat(AT_FDCWD, redirected(file), buf, 0);
}

int stat64(const char* file, struct stat64* buf) noexcept {
    return fstatat64(AT_FDCWD, redirected(file), buf, 0);
}

// What stat is in programs that were built against a glibc before 2.33.
int __xstat(int /*version*/, const char* file, struct stat* buf) noexcept {
    return stat(file, buf);
}

}  // extern "C"
