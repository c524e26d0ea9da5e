#include "endpoint/handover.hpp"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "endpoint/engine.hpp"
#include "memory/library_thread.hpp"

namespace ib_rma {
namespace {

using namespace std::chrono_literals;

// After so long without a call, the application counts as away. Putting the alarm off is a system
// call, which a program that polls makes twice in this time.
constexpr Clock::duration kAbsence = 200us;
constexpr Clock::duration kLatestRetry = 10ms;
// Long receives that come more seldom are worth an event each.
constexpr Clock::duration kQuietTime = 10ms;
// Beyond this much kept for the host, senders wait for the application.
constexpr size_t kMostDeferredBytes = size_t{8} << 20;
constexpr size_t kLongPoll = size_t{512} << 10;
constexpr int kRoundsPerTurn = 16;

void membarrier(int command) {
    if (syscall(SYS_membarrier, command, 0, 0) != 0) {
        fail("the system call membarrier failed on ", host_name(), ": ", errno_text(errno),
             ". It needs Linux 4.14; in a container, allow it in the seccomp profile.");
    }
}

}  // namespace

void prepare_handovers() {
    membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

bool can_hand_over() {
    return syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0;
}

void Handover::take_back() noexcept {
    const std::lock_guard lock(mutex_);
    if (is_taken_.load(std::memory_order_relaxed)) {
        is_taken_.store(false, std::memory_order_relaxed);
        wants_watch_ = true;
        if (clock_.now() - woken_at_ < kAbsence) {
            prefers_alarm_ = true;
        }
    }
}

void Handover::defer(std::function<void()> call, size_t kept_bytes) {
    deferred_.push_back(std::move(call));
    deferred_bytes_ += kept_bytes;
}

bool Handover::catch_up_slowly() {
    while (!deferred_.empty()) {
        const std::function<void()> call = std::move(deferred_.front());
        deferred_.pop_front();
        call();
    }
    deferred_bytes_ = 0;
    is_deferring_ = false;
    return true;
}

bool Handover::without_host(const std::function<void()>& step) noexcept {
    is_deferring_ = true;
    try {
        if (!has_failed_) {
            step();
        }
    } catch (...) {
        has_failed_ = true;
        deferred_.emplace_back(
            [error = std::current_exception()] { std::rethrow_exception(error); });
    }
    is_deferring_ = !deferred_.empty();
    return !has_failed_;
}

bool Handover::needs_alarm() const {
    return waiters_.load(std::memory_order_relaxed) == 0 &&
           (work_ != 0 ||
            (events_ != 0 && (engine_.arming() == Arming::kNone || engine_.has_unread_in_inbox())));
}

// The thread sets the alarm itself when it finds the application inside, after it has taken note of
// the mail or the event.
void Handover::cancel_alarm() {
    alarm_.cancel_unless([this] { return has_mail_ || needs_alarm(); });
}

void Handover::keep_watch() noexcept {
    wants_watch_ = false;
    const bool is_waiting = waiters_.load(std::memory_order_relaxed) != 0;
    if (!alarm_.is_set() && !needs_alarm()) {
        return;
    }
    const Clock::time_point now = clock_.now();
    const bool was_quiet = now - expected_at_ > kQuietTime;
    if (std::exchange(has_new_event_, false)) {
        expected_at_ = now;
    }
    if (!is_waiting && events_ != 0 && engine_.arming() == Arming::kNone &&
        (!prefers_alarm_ || was_quiet)) {
        prefers_alarm_ = false;
        without_host([this] {
            engine_.arm(Arming::kSolicited);
            engine_.poll_all_arrived();  // which raises no event any more
            engine_.drain_local_rings();
        });
    }
    const Clock::duration left = alarm_.due() - now;
    wants_watch_ = needs_alarm();
    if (wants_watch_ && (left < kAbsence / 2 || left > kAbsence)) {
        alarm_.set(now + kAbsence, now);
    } else if (!wants_watch_ && alarm_.is_set() && (left < kAbsence / 2 || left > kAbsence)) {
        cancel_alarm();
    }
}

void Handover::begin_wait() noexcept {
    waiters_.store(waiters_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
    // Polls see to it otherwise, but one that starts this much could outlast the alarm. For less,
    // setting it again in each step of a program would cost more than the messages.
    if (events_ != 0 && expected_bytes_ >= kLongPoll && alarm_.is_set()) {
        cancel_alarm();
    }
}

void Handover::end_wait() noexcept {
    waiters_.store(waiters_.load(std::memory_order_relaxed) - 1, std::memory_order_relaxed);
    wants_watch_ = (work_ | events_) != 0;
    if (std::exchange(has_new_event_, false)) {
        expected_at_ = clock_.now();
    }
}

bool Handover::take() {
    if (is_taken_.load(std::memory_order_relaxed)) {
        return true;
    }
    if (is_inside_.load(std::memory_order_relaxed) ||
        waiters_.load(std::memory_order_relaxed) != 0) {
        return false;
    }
    is_taken_ = true;
    membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    if (is_inside_.load(std::memory_order_acquire)) {
        is_taken_ = false;
        return false;
    }
    ++engine_.counters().service_takeovers;
    return true;
}

// True if there may be more to do.
bool Handover::serve() {
    for (int round = 0; round < kRoundsPerTurn; ++round) {
        if (deferred_bytes_ > kMostDeferredBytes) {
            engine_.inquiry.answer_if_asked();
            return false;
        }
        if (is_inside_.load(std::memory_order_relaxed)) {
            return true;
        }
        if (engine_.serve()) {
            continue;
        }
        // It is armed before the last look, so that nothing slips in between that and the sleep.
        awaits_completions_ = work_ != 0;
        if (!engine_.arm(work_ != 0     ? Arming::kAll
                         : events_ != 0 ? Arming::kSolicited
                                        : Arming::kNone)) {
            return false;
        }
    }
    return true;
}

bool Handover::attend() {
    const bool has_event = engine_.take_events();
    const bool is_due = alarm_.is_set() && clock_.now() >= alarm_.due();
    if (!has_event && !is_due && !is_unfinished_ && !has_mail_) {
        return false;
    }
    const std::lock_guard lock(mutex_);
    const Clock::time_point now = clock_.now();
    const bool is_back = !is_taken_.load(std::memory_order_relaxed);
    // If it has been back since, the application may well be polling for those completions itself.
    const bool is_stale =
        is_back && !is_due && !has_mail_ && (awaits_completions_ || is_unfinished_);
    awaits_completions_ &= !is_back;
    is_unfinished_ = false;
    if (is_stale || !take()) {
        prefers_alarm_ = prefers_alarm_ || has_event;
        retry_after_ = std::clamp(is_due ? 2 * retry_after_ : kAbsence, kAbsence, kLatestRetry);
        alarm_.set(now + retry_after_, now);
        return false;
    }
    retry_after_ = {};
    if (is_back) {
        woken_at_ = is_due ? Clock::time_point() : now;
        prefers_alarm_ = prefers_alarm_ && !is_due;
    }
    std::optional<Clock::time_point> next;
    const Counters& counters = engine_.counters();
    const uint64_t posted = counters.doorbells + counters.work_requests;
    without_host([&] {
        const ProgramThread meanwhile;
        is_unfinished_ = serve();
        next = deferred_bytes_ > kMostDeferredBytes ? std::nullopt : engine_.next_timer();
    });
    engine_.counters().backlog_served += counters.doorbells + counters.work_requests - posted;
    // The application waits for the mutex, and its call may be one that sets no alarm.
    if (is_unfinished_ && is_inside_.load(std::memory_order_relaxed)) {
        is_unfinished_ = false;
        next = clock_.now() + kAbsence;
    }
    next ? alarm_.set(*next, clock_.now()) : alarm_.cancel_unless([] { return false; });
    return is_unfinished_;
}

}  // namespace ib_rma
