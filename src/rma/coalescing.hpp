// How the operations of a long run share a doorbell, and yet none waits for the application.
#pragma once

#include <algorithm>

#include "endpoint/endpoint.hpp"

namespace ib_rma::rma {

// Work that takes more operations while it lies in its endpoint's backlog. The next poll posts it
// from there, or the service thread if none comes.
class AppendableOperation : public Operation {
public:
    bool is_offered() const { return state_ == State::kOffered; }
    // False once it is being posted.
    bool takes_more() const { return state_ != State::kSealed; }

    void offer(Endpoint& endpoint) {
        state_ = State::kOffered;
        was_offered_ = true;
        endpoint.defer(*this);
    }
    bool was_offered() const { return was_offered_; }
    void post(Endpoint& endpoint) {
        seal();
        was_offered_ ? static_cast<void>(endpoint.resume()) : endpoint.submit(*this);
    }

protected:
    ~AppendableOperation() = default;

    void seal() { state_ = State::kSealed; }

private:
    enum class State : uint8_t { kNew, kOffered, kSealed };

    State state_ = State::kNew;
    bool was_offered_ = false;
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
    // An offer may have to set the service thread's alarm, which costs more than so many doorbells.
    static constexpr uint64_t kShortRun = 16;
    static constexpr uint64_t kLongestRespite = 1024;

    uint64_t run_ = 0;
    uint64_t direct_ = kShortRun;
    uint64_t offered_ = 0;
};

}  // namespace ib_rma::rma
