#pragma once

#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <thread>
#include <vector>

#include "base/error.hpp"
#include "memory/file_descriptor.hpp"
#include "memory/linux.hpp"
#include "memory/pages.hpp"

namespace ib_rma {

#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434  // NOLINT(readability-identifier-naming)
#endif

inline void must(bool succeeded, const char* call) {
    if (!succeeded) {
        fail(call, ": ", errno_text(errno));
    }
}

inline char* map_anonymous(void* address, size_t size, int flags = 0) {
    void* pages =
        mmap(address, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
    must(pages != MAP_FAILED, "mmap");
    return static_cast<char*>(pages);
}

// A mapping between guard pages, so that it merges with no other.
class Pages {
public:
    explicit Pages(size_t count)
        : size_(count * page_size()),
          data_(map_anonymous(nullptr, size_ + 2 * page_size()) + page_size()) {
        must(mprotect(data_ - page_size(), page_size(), PROT_NONE) == 0, "mprotect");
        must(mprotect(data_ + size_, page_size(), PROT_NONE) == 0, "mprotect");
    }
    Pages(const Pages&) = delete;
    Pages& operator=(const Pages&) = delete;
    ~Pages() { munmap(data_ - page_size(), size_ + 2 * page_size()); }

    char* data() const { return data_; }
    char* page(size_t index) const { return data_ + index * page_size(); }
    size_t size() const { return size_; }

private:
    size_t size_;
    char* data_;
};

// Each leaves new, writable pages at the same addresses.
struct WayToRelease {
    const char* name;
    void (*replace)(char* pages, size_t size);
};

inline void unmap_and_map(char* pages, size_t size) {
    must(munmap(pages, size) == 0, "munmap");
    map_anonymous(pages, size, MAP_FIXED_NOREPLACE);
}

inline void move_pages(char* from, char* to, size_t size, int flags = 0) {
    must(mremap(from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED | flags, to) == to, "mremap");
}

inline const std::vector<WayToRelease> kWaysToRelease{
    {"munmap", unmap_and_map},
    {"raw munmap",
     [](char* pages, size_t size) {
         must(syscall(SYS_munmap, pages, size) == 0, "munmap");
         map_anonymous(pages, size, MAP_FIXED_NOREPLACE);
     }},
    {"munmap in another thread",
     [](char* pages, size_t size) { std::thread(unmap_and_map, pages, size).join(); }},
    {"MAP_FIXED", [](char* pages, size_t size) { map_anonymous(pages, size, MAP_FIXED); }},
    {"mremap away",
     [](char* pages, size_t size) {
         const Pages elsewhere(size / page_size());
         move_pages(pages, elsewhere.data(), size);
         map_anonymous(pages, size, MAP_FIXED_NOREPLACE);
     }},
    {"mremap away, leaving the mapping",
     [](char* pages, size_t size) {
         const Pages elsewhere(size / page_size());
         move_pages(pages, elsewhere.data(), size, MREMAP_DONTUNMAP);
     }},
    {"mremap onto",
     [](char* pages, size_t size) { move_pages(map_anonymous(nullptr, size), pages, size); }},
    {"mremap smaller",
     [](char* pages, size_t size) {
         must(mremap(pages - page_size(), size + page_size(), page_size(), 0) != MAP_FAILED,
              "mremap");
         map_anonymous(pages, size, MAP_FIXED_NOREPLACE);
     }},
    {"MADV_DONTNEED",
     [](char* pages, size_t size) { must(madvise(pages, size, MADV_DONTNEED) == 0, "madvise"); }},
    {"raw MADV_DONTNEED",
     [](char* pages, size_t size) {
         must(syscall(SYS_madvise, pages, size, MADV_DONTNEED) == 0, "madvise");
     }},
};

// Puts a System V segment over the pages by `attach`, and then private pages again. The kernel
// reports neither step, since the segment is not watched.
template <class Attach>
void attach_over(char* pages, size_t size, Attach attach) {
    const int segment = shmget(IPC_PRIVATE, size, 0600);
    const bool attached = attach(segment, pages, SHM_REMAP) == pages;
    shmctl(segment, IPC_RMID, nullptr);
    must(attached && shmdt(pages) == 0, "shmat");
    map_anonymous(pages, size, MAP_FIXED_NOREPLACE);
}

template <class Advise>
bool guard_and_unguard(char* pages, size_t size, Advise advise) {
    return advise(pages, size, MADV_GUARD_INSTALL) >= 0 &&
           advise(pages, size, MADV_GUARD_REMOVE) >= 0;
}

inline long advise_process(char* pages, size_t size, int advice) {
    const FileDescriptor process(static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0)));
    const iovec range{pages, size};
    return syscall(SYS_process_madvise, process.get(), &range, 1, advice, 0);
}

// Those of which the kernel says nothing, as far as this one has them.
inline std::vector<WayToRelease> unreported_ways() {
    std::vector<WayToRelease> ways{
        {"shmat", [](char* pages, size_t size) { attach_over(pages, size, shmat); }},
        {"raw shmat", [](char* pages, size_t size) {
             attach_over(pages, size, [](int segment, char* at, int flags) {
                 return reinterpret_cast<char*>(syscall(SYS_shmat, segment, at, flags));
             });
         }}};
    if (const Pages trial(1); guard_and_unguard(trial.data(), trial.size(), advise_process)) {
        ways.push_back({"MADV_GUARD_INSTALL", [](char* pages, size_t size) {
                            must(guard_and_unguard(pages, size, madvise), "madvise");
                        }});
        ways.push_back({"process_madvise", [](char* pages, size_t size) {
                            must(guard_and_unguard(pages, size, advise_process), "process_madvise");
                        }});
    }
    return ways;
}

inline std::vector<WayToRelease> all_ways() {
    std::vector<WayToRelease> ways = unreported_ways();
    ways.insert(ways.end(), kWaysToRelease.begin(), kWaysToRelease.end());
    return ways;
}

}  // namespace ib_rma
