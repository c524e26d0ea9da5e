#pragma once

#include <optional>
#include <queue>
#include <vector>

#include "endpoint/endpoint.hpp"

namespace ib_rma {

// A peer that computes learns of nothing that arrives, unless it has asked for an event. So an
// endpoint that needs a poll there, and has heard nothing for a while, sends a datagram, which
// wakes the peer's service thread. Waits that end soon cost no packet and no wake-up.
class Nudges {
public:
    explicit Nudges(Engine& engine) : engine_(engine) {}

    // Until Endpoint::awaits_peer() is false.
    void expect(Endpoint& endpoint) {
        if (!endpoint.has_nudge_queued) {
            add(endpoint);
        }
    }
    void attend() {
        if (!queue_.empty()) [[unlikely]] {
            send_due();
        }
    }
    std::optional<Clock::time_point> next_timer() const {
        return queue_.empty() ? std::nullopt : std::optional(queue_.top().due);
    }

private:
    struct Entry {
        bool operator<(const Entry& other) const { return due > other.due; }

        Clock::time_point due;
        Clock::duration pause;
        Endpoint* endpoint;
        uint64_t arrivals;
    };

    void add(Endpoint& endpoint);
    void send_due();

    Engine& engine_;
    std::priority_queue<Entry> queue_;
};

}  // namespace ib_rma
