#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "endpoint/endpoint.hpp"
#include "endpoint/lost_peers.hpp"
#include "endpoint/roll_call.hpp"

namespace ib_rma {

// Finds out which of an engine's peers are gone, and tells the layers above.
//
// An adapter notices a dead peer only when it has something to deliver. So at each review the
// layers watch() the endpoints that they await, and those that have been silent get a probe.
class Liveness {
public:
    explicit Liveness(Engine& engine) : engine_(engine), roll_call_(engine) {}

    // Listeners run inside a poll.
    // An endpoint has failed, and its queued work with it. A listener that cannot go on throws.
    std::vector<std::function<void(Endpoint&)>> on_broken;
    // All endpoints with the peer have, and whatever it sent has been delivered.
    std::function<void(const LostPeer&)> on_lost;
    std::vector<std::function<void()>> on_review;

    // Comes every few polls.
    void attend();
    // All that the service engine needs of that. True if it should come again in
    // RollCall::kInterval.
    bool attend_roll_call();
    // Whether nothing arrived between the last two reviews.
    bool is_idle() const { return is_idle_; }
    // Only an idle engine makes an endpoint just to watch a peer.
    void watch(const ProcessAddress& peer, int rank, uint8_t remote_vci);
    // For a wait that names no peer.
    void watch_all();
    // Null until on_lost has come.
    const LostPeer* loss_of(uint64_t key) const;

    void break_off(Endpoint& endpoint, std::string reason);

private:
    void review();
    void settle();
    void fail(Endpoint& endpoint, const LostPeer& cause);

    Engine& engine_;
    RollCall roll_call_;
    int64_t review_at_ = 0;  // in milliseconds
    uint64_t reviewed_arrivals_ = 0;
    bool is_idle_ = false;
    uint32_t contacts_left_ = 0;
    size_t watches_left_ = 0;
    size_t next_watched_ = 0;
    size_t noticed_ = 0;
    std::vector<const LostPeer*> unsettled_;
    std::unordered_map<uint64_t, const LostPeer*> lost_;
    LostPeers own_;  // of a rail, whose failure is not its peer's
};

}  // namespace ib_rma
