#pragma once

#include <atomic>

namespace ib_rma {

// Held by each of this library's own threads from its first line to its last. While the process
// has just one thread besides these, a hit in the registration cache needs no system call.
// Such a thread must not free memory that was given to the cache, and may end only when joined.
class LibraryThread {
public:
    LibraryThread() { ++count_; }
    LibraryThread(const LibraryThread&) = delete;
    LibraryThread& operator=(const LibraryThread&) = delete;
    ~LibraryThread() { --count_; }

    // True also when the C library does not tell.
    static bool program_has_threads() {
        const unsigned ours = count_.load(std::memory_order_acquire);
        return __atomic_load_n(process_threads_, __ATOMIC_ACQUIRE) - ours != 1;
    }

    static void none_survived_fork() { count_ = 0; }

private:
    static inline std::atomic<unsigned> count_{0};
    static const unsigned* const process_threads_;
};

}  // namespace ib_rma
