// How a VCI's work goes on while the application computes.
//
// Who has the engine. It is the application's, which takes no lock for it. The service thread may
// take it whenever the application is outside the core:
//
//     application                        service thread, under mutex_
//     is_inside_ = true                  is_taken_ = true
//     (compiler barrier)                 membarrier()
//     if (is_taken_) lock mutex_         if (is_inside_) give up
//
// membarrier() puts a full fence into every running thread of the process, so one of the two sees
// the other's store. The application's writes reach the thread by a release store of is_inside_,
// and the thread's come back by the mutex. is_taken_ stays set until the application has locked
// that, so the thread needs one membarrier() for each absence.
//
// When the thread comes. A call that leaves work behind sets an alarm, which later calls put off.
// One that leaves only a long receive asks the adapter for an event instead. A peer that waits for
// anything else sends a nudge. Once it has the engine, the thread sleeps between completion events.
// So it wakes for no program that keeps polling, and for none that has nothing to do.
#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>

#include "endpoint/alarm.hpp"
#include "endpoint/wakeup.hpp"

namespace ib_rma {

class Engine;

class Handover {
public:
    // That of the service thread's own engine only takes note of mail.
    Handover(Engine& engine, const Clock& clock, const Wakeup& wakeup)
        : engine_(engine), clock_(clock), wakeup_(wakeup) {}

    // ---- For whoever has the engine

    // Something is under way that needs polls, and moves with completions.
    void begin_work() {
        ++work_;
        wants_watch_ = true;
    }
    void end_work() { --work_; }
    // Nothing is under way, but a solicited packet would start something.
    void expect_event(size_t bytes) {
        expected_bytes_ = bytes + (events_++ != 0 ? expected_bytes_ : 0);
        has_new_event_ = wants_watch_ = true;
    }
    void end_event() {
        --events_;
        has_new_event_ = true;
    }

    // While this is true the host must not be called.
    bool is_served() const { return is_deferring_; }
    // Calls the host now, or else in the application's next poll. The order is kept.
    template <class Call>
    void tell_host(Call call, size_t kept_bytes = 0) {
        if (is_deferring_) [[unlikely]] {
            defer(call, kept_bytes);
        } else {
            call();
        }
    }
    bool take_mail() {
        return has_mail_.load(std::memory_order_relaxed) && has_mail_.exchange(false);
    }

    // ---- For the application, which holds an EngineGuard

    // Comes every few polls.
    void put_off_alarm() { wants_watch_ |= alarm_.is_set(); }
    // Between these two, it keeps polling.
    void begin_wait() noexcept;
    void end_wait() noexcept;
    // Makes the calls that were put off. True if there were any.
    bool catch_up() { return is_deferring_ && catch_up_slowly(); }
    void abandon() noexcept { deferred_.clear(); }

    // ---- For any thread

    bool is_waiting() const { return waiters_.load(std::memory_order_relaxed) != 0; }
    // Something has come that no completion tells of. The second also wakes the service thread.
    void note_mail() { has_mail_ = true; }
    void request_attention() {
        note_mail();
        wakeup_.signal();
    }
    // Keeps the service thread out, for a reader of counters.
    [[nodiscard]] std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }

    // ---- For the service thread

    // True if it should come again at once.
    bool attend();
    Alarm& alarm() { return alarm_; }
    Engine& engine() const { return engine_; }

private:
    friend class EngineGuard;
    friend class TentativeGuard;

    [[gnu::cold]] void take_back() noexcept;
    [[gnu::cold]] void defer(std::function<void()> call, size_t kept_bytes);
    bool catch_up_slowly();
    void keep_watch() noexcept;
    bool needs_alarm() const;
    void cancel_alarm();
    bool take();
    // Runs a step with the host kept out of it. False if the engine has failed.
    bool without_host(const std::function<void()>& step) noexcept;
    bool serve();

    std::atomic<uint8_t> is_inside_{0};  // a guard saves and restores a bool more slowly
    std::atomic<bool> is_taken_{false};
    bool is_deferring_ = false;
    bool wants_watch_ = false;
    bool has_new_event_ = false;
    uint32_t work_ = 0;
    uint32_t events_ = 0;
    size_t expected_bytes_ = 0;  // since there were none
    std::atomic<uint32_t> waiters_{0};
    std::atomic<bool> has_mail_{false};
    // An event has woken the thread for an application that was polling anyway.
    std::atomic<bool> prefers_alarm_{false};
    Clock::time_point expected_at_;
    Clock::time_point woken_at_;

    Engine& engine_;
    const Clock& clock_;
    const Wakeup& wakeup_;
    Alarm alarm_;
    std::deque<std::function<void()>> deferred_;
    size_t deferred_bytes_ = 0;
    bool has_failed_ = false;

    std::mutex mutex_;  // after the host's lock of the VCI, and before all others
    // The service thread's own.
    bool is_unfinished_ = false;
    bool awaits_completions_ = false;
    Clock::duration retry_after_{};
};

// For the shortest paths, which then call nothing and save no register. Unless it has_engine(), the
// caller must go the way of an EngineGuard.
class TentativeGuard {
public:
    explicit TentativeGuard(Handover& handover)
        : handover_(handover), was_inside_(handover.is_inside_.load(std::memory_order_relaxed)) {
        handover.is_inside_.store(1, std::memory_order_relaxed);
        std::atomic_signal_fence(std::memory_order_seq_cst);
    }
    TentativeGuard(const TentativeGuard&) = delete;
    TentativeGuard& operator=(const TentativeGuard&) = delete;
    ~TentativeGuard() { handover_.is_inside_.store(was_inside_, std::memory_order_release); }

    bool has_engine() const { return !handover_.is_taken_.load(std::memory_order_acquire); }

protected:
    Handover& handover_;
    uint8_t was_inside_;
};

// The application's thread has the engine while this lives. Guards nest, and span no wait.
class EngineGuard : TentativeGuard {
public:
    explicit EngineGuard(Handover& handover) : TentativeGuard(handover) {
        if (!has_engine()) [[unlikely]] {
            handover.take_back();
        }
    }

    // Ends a call that may have left something for the service thread.
    void leave() const {
        leave_unless([] { return false; });
    }
    template <class Test>
    void leave_unless(Test comes_back_at_once) const {
        if (handover_.wants_watch_ && was_inside_ == 0 && !comes_back_at_once()) [[unlikely]] {
            handover_.keep_watch();
        }
    }
};

// It takes milliseconds once the process has a second thread, and so comes first.
void prepare_handovers();
// The same, but false where that would throw.
bool can_hand_over();

}  // namespace ib_rma
