#include "softhca/fabric.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <cstdlib>
#include <new>
#include <sstream>

#include "softhca/report.hpp"

namespace softhca {
namespace {

constexpr uint64_t kFabricSize = kSlots * kWindowSize;
constexpr int kOutOfTheWayFd = 100;  // shells and launchers assign low numbers freely

Fabric::Address address_from_environment() {
    const char* text = std::getenv(kFabricVariable);
    std::istringstream fields(text != nullptr ? text : "");
    Fabric::Address address{};
    char colon = 0;
    fields >> address.launcher >> colon >> address.fd >> colon >> address.inode;
    require(!fields.fail(), ENODEV,
            "SOFTHCA_FABRIC names no fabric; start the job as 'softhca COMMAND'");
    return address;
}

bool is_fabric(const struct stat& status, const Fabric::Address& address) {
    return status.st_ino == address.inode && static_cast<uint64_t>(status.st_size) == kFabricSize;
}

// The descriptor is inherited, unless a process in between closed it; then the launcher has it.
int open_fabric(const Fabric::Address& address) {
    struct stat status {};
    const std::string path =
        "/proc/" + std::to_string(address.launcher) + "/fd/" + std::to_string(address.fd);
    int fd = -1;
    if (fstat(address.fd, &status) == 0 && is_fabric(status, address)) {
        fd = fcntl(address.fd, F_DUPFD_CLOEXEC, 0);
    } else if (stat(path.c_str(), &status) == 0 && is_fabric(status, address)) {
        fd = open(path.c_str(), O_RDWR | O_CLOEXEC);
    } else {
        throw Refusal(ENODEV, "the fabric is neither inherited nor at " + path +
                                  "; all processes must descend from one running softhca command");
    }
    if (fd < 0) {
        throw system_failure("cannot open the fabric");
    }
    return fd;
}

}  // namespace

std::string create_fabric() {
    rlimit file_size{};
    getrlimit(RLIMIT_FSIZE, &file_size);
    require(file_size.rlim_cur >= kFabricSize, EFBIG,
            "the fabric is a huge, sparse file in memory; set 'ulimit -f unlimited'");
    const Descriptor file(memfd_create("softhca", MFD_CLOEXEC));
    struct stat status {};
    if (file.get() < 0 || ftruncate(file.get(), kFabricSize) != 0 ||
        fstat(file.get(), &status) != 0) {
        throw system_failure("cannot create the fabric");
    }
    Window first(file.get(), 0);
    new (&first.at<Directory>(0)) Directory;

    int inherited = fcntl(file.get(), F_DUPFD, kOutOfTheWayFd);
    if (inherited < 0) {
        inherited = dup(file.get());
    }
    if (inherited < 0) {
        throw system_failure("cannot keep the fabric open");
    }
    return std::to_string(getpid()) + ":" + std::to_string(inherited) + ":" +
           std::to_string(status.st_ino);
}

Window::~Window() {
    for (char* chunk : chunks_) {
        if (chunk != nullptr) {
            munmap(chunk, kChunkSize);
        }
    }
}

void Window::wipe() const {
    fallocate(fd_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, start_, kWindowSize);
}

char* Window::map(size_t index) {
    void* mapping = mmap(nullptr, kChunkSize, PROT_READ | PROT_WRITE, MAP_SHARED, fd_,
                         start_ + static_cast<off_t>(index * kChunkSize));
    if (mapping == MAP_FAILED) {
        // This can happen in the middle of a transfer, where verbs has no way to say so.
        report("%s; check 'ulimit -v' and vm.max_map_count",
               system_failure("cannot map the fabric").what());
        std::abort();
    }
    madvise(mapping, kChunkSize, MADV_DONTDUMP);
    char* earlier = nullptr;
    if (chunks_[index].compare_exchange_strong(earlier, static_cast<char*>(mapping))) {
        return static_cast<char*>(mapping);
    }
    munmap(mapping, kChunkSize);
    return earlier;
}

Fabric::Fabric() : address_(address_from_environment()), file_(open_fabric(address_)) {
    directory_ = &window(0).at<Directory>(0);
    require(directory_->version == kLayoutVersion, ENODEV,
            "the launcher and the library are from different builds of softhca");
}

Window& Fabric::window(uint32_t number) {
    const std::lock_guard lock(windows_mutex_);
    if (!windows_[number]) {
        windows_[number] = std::make_unique<Window>(file_.get(), number);
    }
    return *windows_[number];
}

}  // namespace softhca
