// How work that could not be posted leaves while the application computes.
//
// An engine belongs to the application. When a call leaves it with a backlog, it is lent to the
// service thread, and the next call takes it back. Both steps lock the mutex that the service
// thread holds while it works, so each thread sees all that the other wrote. Only the application
// writes is_lent_, so while there is no backlog it takes no lock and needs no atomic operation.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "base/clock.hpp"
#include "endpoint/wakeup.hpp"

namespace ib_rma {

class HandoverQueue;
class Engine;

class Handover {
public:
    // With no queue, the engine is never lent.
    Handover(Engine& engine, HandoverQueue* handovers) : engine_(engine), handovers_(handovers) {}

    bool is_lent() const { return is_lent_; }
    // Keeps the service thread out, for a reader of counters.
    [[nodiscard]] std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }

    uint32_t backlogs = 0;  // endpoints that have one

private:
    friend class HandoverQueue;
    friend class EngineGuard;

    [[gnu::cold]] void lend() noexcept;
    [[gnu::cold]] void take_back() noexcept;
    // On the service thread. Returns when to come again, if at all.
    std::optional<Clock::time_point> attend(Clock::time_point now);

    bool is_lent_ = false;
    uint32_t guards_ = 0;
    Engine& engine_;
    HandoverQueue* handovers_;

    std::mutex mutex_;          // before those of the HandoverQueue and the Connector
    bool is_attended_ = false;  // the service thread will come again unasked
    bool was_lent_ = false;     // since it last came
    uint64_t seen_polls_ = 0;
    Clock::time_point moved_at_;
};

// The application's thread uses the engine while this lives. Guards nest, and span no wait.
class EngineGuard {
public:
    explicit EngineGuard(Handover& handover) : handover_(handover) {
        ++handover.guards_;
        if (handover.is_lent_) [[unlikely]] {
            handover.take_back();
        }
    }
    EngineGuard(const EngineGuard&) = delete;
    EngineGuard& operator=(const EngineGuard&) = delete;
    ~EngineGuard() {
        if (--handover_.guards_ == 0 && handover_.backlogs != 0) [[unlikely]] {
            handover_.lend();
        }
    }

private:
    Handover& handover_;
};

// The service thread's side: it posts the backlogs of lent engines that nobody polls.
class HandoverQueue {
public:
    HandoverQueue(const Wakeup& wakeup, const Clock& clock) : wakeup_(wakeup), clock_(clock) {}

    // Before the service thread starts, so that a request need not allocate.
    void make_room_for_engine();
    void request(Handover& handover) noexcept;

    // These two are the service thread's. A handshake may have made an endpoint ready.
    void attend(bool after_handshake);
    std::optional<Clock::time_point> next_timer() const { return due_; }

private:
    const Wakeup& wakeup_;
    const Clock& clock_;
    std::mutex mutex_;  // innermost
    size_t engines_ = 0;
    std::vector<Handover*> requests_;
    std::atomic<bool> has_requests_{false};
    std::vector<Handover*> attended_;
    std::optional<Clock::time_point> due_;
};

}  // namespace ib_rma
