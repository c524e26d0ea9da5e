// Each adapter's node in /dev/infiniband. Programs such as UCX skip an adapter unless they may use
// its node, and making a real one takes privileges. So questions about it get /dev/null's answers.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <string_view>

namespace {

const char* redirected(const char* path) {
    constexpr std::string_view kNode = "/dev/infiniband/uverbs_softhca";
    // libc promises the compiler that a path is never null, yet answers a null one with EFAULT.
    const char* volatile unknown = path;
    const bool ours = unknown != nullptr && std::strncmp(path, kNode.data(), kNode.size()) == 0;
    return ours ? "/dev/null" : path;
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
