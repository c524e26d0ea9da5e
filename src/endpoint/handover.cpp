#include "endpoint/handover.hpp"

#include <algorithm>

#include "endpoint/engine.hpp"

namespace ib_rma {
namespace {

using namespace std::chrono_literals;

// While the application polls, the service thread looks this often whether it still does.
constexpr Clock::duration kWatchInterval = 500us;
// A backlog that is stuck is tried again after a quarter of the time that it has been, within these
// bounds. A completion event would cost the application's own queue a channel and an interrupt.
constexpr Clock::duration kSoonestRetry = 20us;
constexpr Clock::duration kLatestRetry = 10ms;

}  // namespace

void Handover::lend() noexcept {
    if (handovers_ == nullptr) {
        return;
    }
    const std::lock_guard lock(mutex_);
    is_lent_ = was_lent_ = true;
    if (!std::exchange(is_attended_, true)) {
        seen_polls_ = engine_.polls();
        moved_at_ = engine_.clock().now();
        handovers_->request(*this);
    }
}

void Handover::take_back() noexcept {
    const std::lock_guard lock(mutex_);
    is_lent_ = false;
}

std::optional<Clock::time_point> Handover::attend(Clock::time_point now) {
    const std::lock_guard lock(mutex_);
    // One backlog is often followed by another, and a request costs the application a system call.
    const bool was_lent = std::exchange(was_lent_, false);
    if (!is_lent_ || backlogs == 0) {
        is_attended_ = was_lent;
        return was_lent ? std::optional(now + kWatchInterval) : std::nullopt;
    }
    if (std::exchange(seen_polls_, engine_.polls()) != engine_.polls()) {
        moved_at_ = now;
        return now + kWatchInterval;
    }
    if (engine_.post_backlogs()) {
        return moved_at_ = now;
    }
    return now + std::clamp((now - moved_at_) / 4, kSoonestRetry, kLatestRetry);
}

void HandoverQueue::make_room_for_engine() {
    requests_.reserve(++engines_);
}

void HandoverQueue::request(Handover& handover) noexcept {
    const std::lock_guard lock(mutex_);
    requests_.push_back(&handover);
    has_requests_ = true;
    wakeup_.signal();
}

void HandoverQueue::attend(bool after_handshake) {
    if (has_requests_) {
        const std::lock_guard lock(mutex_);
        attended_.insert(attended_.end(), requests_.begin(), requests_.end());
        requests_.clear();
        has_requests_ = false;
    } else if (!due_ || (!after_handshake && clock_.now() < *due_)) {
        return;
    }
    const Clock::time_point now = clock_.now();
    due_.reset();
    std::erase_if(attended_, [&](Handover* handover) {
        const std::optional<Clock::time_point> next = handover->attend(now);
        if (next) {
            due_ = std::min(due_.value_or(*next), *next);
        }
        return !next;
    });
}

}  // namespace ib_rma
