#pragma once

#include <deque>
#include <mutex>

#include "base/clock.hpp"
#include "base/settings.hpp"
#include "verbs/adapter.hpp"

namespace ib_rma {

class Handover;

struct QueuePairDemand {
    int job_size;
    int ranks_on_node;
    int vcis;
    int further_rails;
    bool has_dc;
    uint32_t max_frame;
};

// How a process divides the queue pairs that it may hold. docs/scale.md has the formula.
struct QueuePairPlan {
    // Throws if the adapter, or the setting, allows too few.
    QueuePairPlan(const Settings& settings, const DeviceLimits& limits,
                  const QueuePairDemand& demand);

    uint32_t total;
    uint32_t connections;  // by RC, of all engines together
    uint32_t initiators;   // of each engine that has DC
};

// The RC connections that a process may have, which its engines share. Thread-safe.
//
// A connection that this end has begun is half open until the peer has found room for it. If all of
// an engine's were, peers could wait for each other in a circle. So each engine keeps a place that
// is free, or holds a connection that can be closed.
class QueuePairBudget {
public:
    static constexpr uint32_t kLeastForEngine = 2;

    struct Share {
        Handover* handover;
        uint32_t least;  // 0 for an engine that has DC
        uint32_t held = 0;
        uint32_t half_open = 0;
        bool is_waiting = false;
        bool is_asked = false;
    };

    explicit QueuePairBudget(const Clock& clock) : clock_(clock) {}
    // Before any share is added.
    void plan(uint32_t connections) { planned_ = total_ = connections; }

    Share& add_share(Handover& handover, bool has_dc);
    // If it fails and the connection is needed, the engine hears when one is given back.
    bool take(Share& share, bool is_half_open, bool is_needed);
    void end_half_open(Share& share);
    void give_back(Share& share);
    // The adapter had none for what take() has allowed. False if closing one cannot help.
    bool take_back(Share& share, bool is_half_open);
    void stop_waiting(Share& share);
    // Whether an engine with fewer wants this one to close a connection.
    bool is_asked(Share& share);
    uint32_t most_half_open() const { return std::clamp(planned_ / 2, 1U, 64U); }

private:
    static uint32_t need_of(const Share& share);
    uint32_t need() const;
    void wake_waiting();

    const Clock& clock_;
    uint32_t planned_ = 0;
    std::mutex mutex_;  // innermost
    uint32_t total_ = 0;
    Clock::time_point restore_at_;
    std::deque<Share> shares_;
};

}  // namespace ib_rma
