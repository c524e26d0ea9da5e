#pragma once

#include <pthread.h>

#include <atomic>
#include <csignal>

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
    static bool program_has_threads() { return other_threads() != 1; }

    static void none_survived_fork() { count_ = 0; }

private:
    friend class DriverThreads;
    friend class ProgramThread;

    static unsigned other_threads() {
        const unsigned ours = count_.load(std::memory_order_acquire);
        return __atomic_load_n(process_threads_, __ATOMIC_ACQUIRE) - ours;
    }

    static inline std::atomic<unsigned> count_{0};
    static const unsigned* const process_threads_;
};

// A library thread counts as one of the program's while this lives, and so may use the cache.
class ProgramThread {
public:
    ProgramThread() { --LibraryThread::count_; }
    ProgramThread(const ProgramThread&) = delete;
    ProgramThread& operator=(const ProgramThread&) = delete;
    ~ProgramThread() { ++LibraryThread::count_; }
};

// Counts as the library's the threads that a driver started while its adapters were opened. They
// last until those close. That is known only if the program had no thread that could start others.
class DriverThreads {
public:
    explicit DriverThreads(bool program_had_threads)
        : threads_(program_had_threads ? 0 : LibraryThread::other_threads() - 1) {
        LibraryThread::count_ += threads_;
    }
    DriverThreads(const DriverThreads&) = delete;
    DriverThreads& operator=(const DriverThreads&) = delete;
    ~DriverThreads() { LibraryThread::count_ -= threads_; }

private:
    unsigned threads_;
};

// A thread that starts in this scope takes none of the program's signals.
class SignalsBlocked {
public:
    SignalsBlocked() {
        sigset_t all;
        sigfillset(&all);
        // A fault in the program's buffer must still reach its handler.
        for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) {
            sigdelset(&all, fault);
        }
        pthread_sigmask(SIG_SETMASK, &all, &before_);
    }
    SignalsBlocked(const SignalsBlocked&) = delete;
    SignalsBlocked& operator=(const SignalsBlocked&) = delete;
    ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

private:
    sigset_t before_{};
};

}  // namespace ib_rma
