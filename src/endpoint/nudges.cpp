#include "endpoint/nudges.hpp"

#include "endpoint/engine.hpp"

namespace ib_rma {
namespace {

using namespace std::chrono_literals;

constexpr Clock::duration kFirstPause = 400us;
// Later ones are only for a datagram that was lost, and each costs the peer a wake-up.
constexpr int kPauseGrowth = 16;
constexpr Clock::duration kLongestPause = 1s;

}  // namespace

void Nudges::add(Endpoint& endpoint) {
    endpoint.has_nudge_queued = true;
    endpoint.connection().nudge_at = engine_.clock().now() + kFirstPause;
    queue_.push({endpoint.connection().nudge_at, kFirstPause, &endpoint, endpoint.arrivals()});
}

void Nudges::send_due() {
    const Clock::time_point now = engine_.clock().now();
    while (!queue_.empty() && queue_.top().due <= now) {
        Entry entry = queue_.top();
        queue_.pop();
        Endpoint& endpoint = *entry.endpoint;
        // One with a longer pause gives way to that of any new wait.
        const bool is_first = entry.pause == kFirstPause;
        endpoint.has_nudge_queued &= !is_first;
        if (!endpoint.awaits_peer() || (!is_first && endpoint.connection().nudge_at != entry.due)) {
            continue;
        }
        if (std::exchange(entry.arrivals, endpoint.arrivals()) != endpoint.arrivals()) {
            entry.pause = kFirstPause;
        } else {
            // Nothing else would notice the death of a peer that holds up a queue pair or a
            // backlog.
            if (entry.pause == kLongestPause && endpoint.connection().answers_awaited == 0) {
                endpoint.probe();
            }
            if (engine_.connections().nudge(endpoint)) {
                entry.pause = std::min(entry.pause * kPauseGrowth, kLongestPause);
            }
        }
        endpoint.has_nudge_queued = entry.pause == kFirstPause;
        endpoint.connection().nudge_at = entry.due = now + entry.pause;
        queue_.push(entry);
    }
}

}  // namespace ib_rma
