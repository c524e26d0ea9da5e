#include "softhca/sync.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <ctime>

namespace softhca {

constexpr Nanos kSecond = 1000 * kMillisecond;

Nanos now() {
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * kSecond + time.tv_nsec;
}

RobustMutex::RobustMutex() {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&mutex_, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

bool RobustMutex::acquired(int result) {
    if (result == EOWNERDEAD) {
        result = pthread_mutex_consistent(&mutex_);
    }
    return result == 0;
}

void Doorbell::ring() {
    rings_.fetch_add(1);
    syscall(SYS_futex, &rings_, FUTEX_WAKE, 1, nullptr, nullptr, 0);
}

void Doorbell::wait(uint32_t seen, Nanos deadline) {
    const timespec time{deadline / kSecond, deadline % kSecond};
    syscall(SYS_futex, &rings_, FUTEX_WAIT_BITSET, seen, deadline == kNever ? nullptr : &time,
            nullptr, FUTEX_BITSET_MATCH_ANY);
}

}  // namespace softhca
