#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include "memory/file_descriptor.hpp"
#include "tools/tune/output.hpp"

namespace ib_rma::tuning {
namespace {

bool write_all(int file, std::string_view text) {
    while (!text.empty()) {
        const ssize_t count = ::write(file, text.data(), text.size());
        if (count < 0 && errno != EINTR) {
            return false;
        }
        text.remove_prefix(std::max<ssize_t>(count, 0));
    }
    return true;
}

// Those of the file being replaced, or those of any new file.
mode_t permissions_for(const std::string& path) {
    if (struct stat status{}; stat(path.c_str(), &status) == 0) {
        return status.st_mode & ACCESSPERMS;
    }
    const mode_t mask = umask(0);
    umask(mask);
    return DEFFILEMODE & ~mask;
}

}  // namespace

void save(const std::string& path, std::string_view text) {
    namespace fs = std::filesystem;
    std::error_code ignored;
    if (fs::exists(path, ignored) && !fs::is_regular_file(path, ignored)) {
        fail(path, ": cannot be written: it is not a regular file.");
    }
    // A symbolic link stays, and its target changes.
    const fs::path resolved = fs::canonical(path, ignored);
    const std::string target = resolved.empty() ? path : resolved.string();
    std::string partial = target + ".XXXXXX";
    const FileDescriptor file(mkostemp(partial.data(), O_CLOEXEC));
    if (!file || !write_all(file.get(), text) || fchmod(file.get(), permissions_for(target)) != 0 ||
        fsync(file.get()) != 0 || rename(partial.c_str(), target.c_str()) != 0) {
        const int error = errno;
        if (file) {
            unlink(partial.c_str());
        }
        fail(path, ": cannot be written on ", host_name(), ": ", errno_text(error), ".");
    }
}

}  // namespace ib_rma::tuning
