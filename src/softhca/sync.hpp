#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <limits>

namespace softhca {

using Nanos = int64_t;  // on the monotonic clock
constexpr Nanos kNever = std::numeric_limits<Nanos>::max();
constexpr Nanos kMicrosecond = 1000;
constexpr Nanos kMillisecond = 1000 * kMicrosecond;

Nanos now();

// A mutex in shared memory. Waiters sleep, and the kernel frees it when its holder dies, so what it
// guards must be valid after every store.
class RobustMutex {
public:
    RobustMutex();
    RobustMutex(const RobustMutex&) = delete;
    RobustMutex& operator=(const RobustMutex&) = delete;

    void lock() { acquired(pthread_mutex_lock(&mutex_)); }
    bool try_lock() { return acquired(pthread_mutex_trylock(&mutex_)); }
    void unlock() { pthread_mutex_unlock(&mutex_); }

private:
    bool acquired(int result);

    pthread_mutex_t mutex_{};
};

// Wakes one sleeping thread from any process.
class Doorbell {
public:
    uint32_t rings() const { return rings_.load(); }
    void ring();
    // Returns at the deadline, or once rings() differs from `seen`.
    void wait(uint32_t seen, Nanos deadline);

private:
    std::atomic<uint32_t> rings_{0};
};

}  // namespace softhca
