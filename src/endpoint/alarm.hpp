#pragma once

#include <sys/timerfd.h>

#include <atomic>
#include <cerrno>
#include <mutex>

#include "base/clock.hpp"
#include "base/error.hpp"
#include "memory/file_descriptor.hpp"

namespace ib_rma {

// A descriptor that becomes readable at a set time. Any thread can put that off without waking the
// one that sleeps on it.
class Alarm {
public:
    Alarm() {
        if (!descriptor_) {
            fail("cannot open a timer on ", host_name(), ": ", errno_text(errno),
                 ". Raise the limit on open files (ulimit -n).");
        }
    }

    int fd() const { return descriptor_.get(); }
    Clock::time_point due() const { return due_.load(std::memory_order_relaxed); }
    bool is_set() const { return due() != kNever; }

    void set(Clock::time_point due, Clock::time_point now) {
        const std::lock_guard lock(mutex_);
        start(due, std::max(due - now, Clock::duration(1)));
    }
    template <class Test>
    void cancel_unless(Test is_needed) {
        const std::lock_guard lock(mutex_);
        if (is_set() && !is_needed()) {
            start(kNever, {});
        }
    }

private:
    static constexpr Clock::time_point kNever = Clock::time_point::max();

    // This also makes the descriptor unreadable again.
    void start(Clock::time_point due, std::chrono::nanoseconds wait) {
        using namespace std::chrono_literals;
        due_.store(due, std::memory_order_relaxed);
        const itimerspec time{{}, {wait / 1s, (wait % 1s).count()}};
        timerfd_settime(fd(), 0, &time, nullptr);
    }

    FileDescriptor descriptor_{timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)};
    std::mutex mutex_;  // innermost
    std::atomic<Clock::time_point> due_{kNever};
};

}  // namespace ib_rma
