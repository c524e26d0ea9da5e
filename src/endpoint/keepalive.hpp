#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "endpoint/endpoint.hpp"
#include "endpoint/lost_peers.hpp"

namespace ib_rma {

// Finds out which of an engine's peers are gone, and tells the layers above.
//
// An adapter notices a dead peer only when it has something to deliver. So at each review the
// layers watch() the endpoints that they await, and those that have been silent get a probe.
// Whatever shows a loss (a failed completion, a handshake, a goodbye, the launcher) adds the peer
// to the process's LostPeers, from which every engine then fails its endpoints.
class Keepalive {
public:
    // How often it looks at queue pairs that retry for ever.
    static constexpr std::chrono::milliseconds kStallInterval{250};

    explicit Keepalive(Engine& engine) : engine_(engine) {}

    // Listeners run inside a poll.
    // An endpoint has failed, and its queued work with it. A listener that cannot go on throws.
    std::vector<std::function<void(Endpoint&)>> on_broken;
    // All endpoints with the peer have, and whatever it sent has been delivered.
    std::function<void(const LostPeer&)> on_lost;
    std::vector<std::function<void()>> on_review;

    // Comes every few polls.
    void attend();
    // For the service engine, which has no such polls: whether that should come again in
    // kStallInterval.
    bool needs_timer();
    // These two count round.
    uint8_t reviews() const { return reviews_; }
    uint8_t second() const { return static_cast<uint8_t>(now_.time_since_epoch().count() >> 30); }
    // Each review may cost only so many handshakes.
    bool may_make_contact() { return contacts_left_ != 0 && (--contacts_left_, true); }
    // Whether nothing arrived between the last two reviews.
    bool is_idle() const { return is_idle_; }
    // Only an idle engine makes an endpoint just to watch a peer.
    void watch(const ProcessAddress& peer, int rank, uint8_t remote_vci);
    // For a wait that names no peer.
    void watch_all();
    // Null until on_lost has come.
    const LostPeer* loss_of(uint64_t key) const;
    // Of a peer whose endpoint has failed.
    const std::string& reason_of(uint64_t key);

    void on_failure(Endpoint& endpoint, const WorkCompletion& completion);
    void on_goodbye(Endpoint& from, const GoodbyeFrame& frame);
    void break_off(Endpoint& endpoint, std::string reason);

private:
    void review();
    void check_stalls();
    void release_failed();
    LostPeers& lost_peers();
    void check_stall(Endpoint& endpoint);
    void settle();
    void fail(Endpoint& endpoint, const LostPeer& cause);

    Engine& engine_;
    Clock::time_point now_;
    uint8_t reviews_ = 0;
    Clock::time_point review_at_;
    Clock::time_point check_stalls_at_;
    uint64_t reviewed_arrivals_ = 0;
    bool is_idle_ = false;
    uint32_t contacts_left_ = 0;
    size_t watches_left_ = 0;
    size_t next_watched_ = 0;
    size_t noticed_ = 0;
    std::vector<const LostPeer*> unsettled_;
    std::vector<std::pair<Endpoint*, Clock::time_point>> failed_;  // and when to release it
    std::unordered_map<uint64_t, const LostPeer*> lost_;
    LostPeers own_;  // of a rail, whose failure is not its peer's
};

}  // namespace ib_rma
