#pragma once

#include "base/clock.hpp"

namespace ib_rma {

class ManualClock final : public Clock {
public:
    time_point now() const override { return now_; }
    time_point coarse_now() const override { return now_; }
    void advance(duration time) { now_ += time; }

private:
    time_point now_{std::chrono::hours(1)};
};

}  // namespace ib_rma
