// What an engine measures only on request, since it costs time.
#pragma once

#include <array>
#include <bit>
#include <functional>
#include <utility>

#include "base/clock.hpp"

namespace ib_rma {

// The messages that a rank has sent, and the bytes of those and of its RMA.
struct SentTally {
    static constexpr size_t kBins = 64;

    // Neighbouring ranks of a large job share a bin.
    static size_t ranks_per_bin(int job_size) { return (job_size + kBins - 1) / kBins; }

    void count(int rank, size_t bytes) {
        ++by_size[bytes != 0 ? std::bit_width(bytes - 1) : 0];
        add_bytes(rank, bytes);
    }
    void add_bytes(int rank, size_t bytes) {
        // A rank of another job may have any number.
        bytes_to[rank / ranks_per_bin(job_size) % kBins] += bytes;
    }

    int job_size = 1;
    uint64_t of_small_collectives = 0;
    std::array<uint64_t, 64> by_size{};  // up to each power of two
    std::array<uint64_t, kBins> bytes_to{};
};

// Takes a sample every few polls, and so sees how long the program waits in vain.
class WaitMeter {
public:
    // `on_timeout` comes once for each wait that lasts so long, unless that is 0.
    WaitMeter(Clock::duration timeout, std::function<void()> on_timeout)
        : timeout_(timeout), on_timeout_(std::move(on_timeout)) {}

    // `progress` changes with whatever is sent or arrives.
    void sample(Clock::time_point now, uint64_t progress, bool is_in_wait) {
        using namespace std::chrono_literals;
        const Clock::duration gap = now - std::exchange(sampled_at_, now);
        const bool was_in_wait = std::exchange(is_in_wait_, is_in_wait);
        if (std::exchange(progress_, progress) != progress || gap > 1s) {
            idle_since_ = now;
            has_told_ = false;
            return;
        }
        // Polls that are far apart are those of a program that computes.
        waited_ += gap < 20us || (is_in_wait && was_in_wait) ? gap : Clock::duration();
        if (timeout_.count() != 0 && now - idle_since_ >= timeout_ &&
            !std::exchange(has_told_, true)) {
            on_timeout_();
        }
    }
    Clock::duration waited() const { return waited_; }

private:
    Clock::duration timeout_;
    std::function<void()> on_timeout_;
    Clock::time_point sampled_at_;
    Clock::time_point idle_since_;
    Clock::duration waited_{};
    uint64_t progress_ = 0;
    bool is_in_wait_ = false;
    bool has_told_ = false;
};

}  // namespace ib_rma
