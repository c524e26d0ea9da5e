#pragma once

#include <algorithm>

#include "base/assert.hpp"
#include "endpoint/completion_budget.hpp"
#include "endpoint/work.hpp"
#include "transport/implementations.hpp"

namespace ib_rma {

// The slots of an endpoint's queue pair: how many are free, which requests are signalled, and who
// waits for them. Requests are numbered from 1, through all the queue pairs of a Connection.
class SendQueue {
public:
    SendQueue(CompletionBudget& budget, uint32_t depth)
        : signal_at_(depth / 4), budget_(budget), depth_(depth) {}

    QueuePair* queue_pair() const { return qp_; }
    // Without a quota it signals every post, as one that is soon given back must.
    void attach(QueuePair* qp, bool may_have_quota) {
        IB_RMA_ASSERT(is_empty() && !has_quota_);
        qp_ = qp;
        may_have_quota_ = may_have_quota;
    }
    void detach() {
        IB_RMA_ASSERT(is_empty());
        qp_ = nullptr;
        if (std::exchange(has_quota_, false)) {
            budget_.return_quota();
        }
    }
    // Its queue pair is gone, and has left no completion.
    void forget_outstanding() {
        budget_.give_back(has_quota_ ? 0 : outstanding());
        completed_ = posted_;
        detach();
    }

    uint64_t posted() const { return posted_; }
    uint64_t signalled() const { return signalled_; }
    uint64_t completed() const { return completed_; }
    bool is_empty() const { return completed_ == posted_; }
    bool awaits_completion() const { return signalled_ > completed_; }
    Fifo<Completion>& waiters() { return waiters_; }

    uint32_t room() {
        if (!has_quota_) [[unlikely]] {
            has_quota_ = may_have_quota_ && budget_.take_quota(posted_);
            if (!has_quota_) {
                return std::min(depth_ - outstanding(), budget_.may_borrow(outstanding()));
            }
            budget_.give_back(outstanding());
        }
        return depth_ - outstanding();
    }
    // The last request that post_inline() or post_signalled() may post.
    uint64_t unsignalled_until() const {
        return has_quota_ ? std::min(signal_at_ - 1, completed_ + depth_) : 0;
    }

    void signal_next() { signal_at_ = posted_ + 1; }
    // These return 0 or an errno value.
    template <class Next>
    int post(uint32_t count, Completion* waiter, Next next) {
        IB_RMA_ASSERT(count - 1 < kMaxChain && outstanding() + count <= depth_);
        posted_ += count;
        // Slots come back only with a completion, so one is asked for long before the queue fills.
        bool signalled = waiter != nullptr || posted_ >= signal_at_;
        if (!has_quota_) [[unlikely]] {
            budget_.borrow(count);
            signalled = true;
        }
        if (signalled) {
            signalled_ = posted_;
            signal_at_ = posted_ + depth_ / 4;
        }
        if (waiter != nullptr) {
            waiter->sequence = posted_;
            waiters_.push_back(*waiter);
        }
        return with_implementation(*qp_, [&](auto& qp) {
            return qp.post(count, static_cast<uint32_t>(posted_), signalled, next);
        });
    }
    int post_signalled(Opcode opcode, Sge local, RemoteAddress remote, Completion& waiter) {
        IB_RMA_ASSERT(posted_ < unsignalled_until());
        const uint64_t sequence = waiter.sequence = signalled_ = ++posted_;
        signal_at_ = sequence + depth_ / 4;
        waiters_.push_back(waiter);
        return with_implementation(*qp_, [&](auto& qp) {
            const Sge own = local;  // verbs takes its address, which would hide its size from mlx5
            return qp.post(1, static_cast<uint32_t>(sequence), true, [&] {
                return WorkRequest{opcode, opcode == Opcode::kWrite, {&own, 1}, remote};
            });
        });
    }
    int post_inline(Opcode opcode, std::span<const std::byte> data, RemoteAddress remote) {
        IB_RMA_ASSERT(posted_ < unsignalled_until());
        ++posted_;
        return with_implementation(*qp_,
                                   [&](auto& qp) { return qp.post_inline(opcode, data, remote); });
    }

    // Frees the slots up to a signalled request that has completed, well or not.
    void retire(uint32_t sequence) {
        const uint32_t count = sequence - static_cast<uint32_t>(completed_);
        IB_RMA_ASSERT(count != 0 && completed_ + count <= signalled_);
        completed_ += count;
        if (!has_quota_) [[unlikely]] {
            budget_.give_back(count);
        }
    }
    // The next waiter whose request has completed, if any.
    Completion* take_completed() {
        return waiters_.empty() || waiters_.front().sequence > completed_ ? nullptr
                                                                          : &take_front(waiters_);
    }

private:
    uint32_t outstanding() const { return static_cast<uint32_t>(posted_ - completed_); }

    QueuePair* qp_ = nullptr;
    uint64_t posted_ = 0;
    uint64_t signalled_ = 0;
    uint64_t completed_ = 0;
    uint64_t signal_at_;
    Fifo<Completion> waiters_;
    CompletionBudget& budget_;
    uint32_t depth_;
    bool has_quota_ = false;
    bool may_have_quota_ = false;
};

}  // namespace ib_rma
