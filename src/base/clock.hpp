#pragma once

#include <algorithm>
#include <chrono>
#include <ctime>
#include <optional>

namespace ib_rma {

// The time that protocols go by. Tests derive one that they can set.
class Clock {
public:
    using duration = std::chrono::steady_clock::duration;      // NOLINT(*-naming): as in std
    using time_point = std::chrono::steady_clock::time_point;  // NOLINT(*-naming)

    virtual ~Clock() = default;
    static const Clock& system() {
        static const Clock* const clock = new Clock;  // threads may outlive static objects
        return *clock;
    }

    virtual time_point now() const { return std::chrono::steady_clock::now(); }
    // Up to a timer tick behind. It takes a few nanoseconds, where now() takes tens.
    virtual time_point coarse_now() const {
        timespec now{};
        clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
        return time_point(std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec));
    }
};

// Of two timers, either of which may not be set.
inline std::optional<Clock::time_point> earlier(std::optional<Clock::time_point> one,
                                                std::optional<Clock::time_point> other) {
    return one && other ? std::min(one, other) : one ? one : other;
}

}  // namespace ib_rma
