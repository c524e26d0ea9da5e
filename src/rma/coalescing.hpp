// How the operations of a long run share a doorbell, and yet none waits for the application.
#pragma once

#include <algorithm>
#include <atomic>

#include "endpoint/endpoint.hpp"

namespace ib_rma::rma {

// Work that takes more operations while it lies in its endpoint's backlog. The next poll posts it
// from there, or the service thread if none comes. The application claims it for each addition,
// and never keeps a claim during a wait. A new one is claimed.
class AppendableOperation : public Operation {
public:
    bool is_offered() const { return is_offered_; }
    // These two fail once it is being posted.
    bool claim_offered() { return change(State::kOpen, State::kClaimed); }
    bool claim() { return is(State::kClaimed) || claim_offered(); }
    void release() { state_.store(State::kOpen, std::memory_order_release); }

    // Instead of the first release.
    void offer(Endpoint& endpoint) {
        is_offered_ = true;
        endpoint.submit(*this);
        release();
    }
    // It takes no more.
    void post(Endpoint& endpoint) {
        state_.store(State::kSealed, std::memory_order_release);
        is_offered_ ? endpoint.post_backlog() : endpoint.submit(*this);
    }

protected:
    ~AppendableOperation() = default;

    // For advance(), which must post nothing if this fails.
    bool seal() { return is(State::kSealed) || change(State::kOpen, State::kSealed); }

private:
    enum class State : uint8_t { kOpen, kClaimed, kSealed };

    bool is(State state) const { return state_.load(std::memory_order_acquire) == state; }
    bool change(State from, State to) {
        return state_.compare_exchange_strong(from, to, std::memory_order_acquire);
    }

    std::atomic<State> state_{State::kClaimed};
    bool is_offered_ = false;
};

// Decides which operations of a run, from one flush to the next, are posted in their own call.
class CoalescingPolicy {
public:
    // Whether the next operation is sure to be posted in its own call.
    bool is_direct() const { return run_ < direct_; }
    // For an operation that was appended to others, or posted since is_direct().
    void count() { ++run_; }
    // For one that has not. True if it should be offered, for more to be appended.
    bool coalesces() {
        if (run_ != 0 && run_ == offered_) {
            // None was appended to the last: the program pauses between them.
            direct_ = run_ + std::min(run_, kLongestRespite);
        }
        if (++run_ <= direct_) {
            return false;
        }
        offered_ = run_;
        return true;
    }
    void end_run() {
        if (run_ != 0) {
            direct_ = run_ > kShortRun ? 1 : kShortRun;
            run_ = offered_ = 0;
        }
    }

private:
    // An offer may have to wake the service thread, which costs more than so many doorbells.
    static constexpr uint64_t kShortRun = 16;
    static constexpr uint64_t kLongestRespite = 1024;

    uint64_t run_ = 0;
    uint64_t direct_ = kShortRun;
    uint64_t offered_ = 0;
};

}  // namespace ib_rma::rma
