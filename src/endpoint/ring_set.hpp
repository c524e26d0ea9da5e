#pragma once

#include <memory>
#include <vector>

#include "endpoint/endpoint.hpp"
#include "memory/pinned_buffer.hpp"

namespace ib_rma {

struct Ring {
    RingReader reader;
    Endpoint* sender = nullptr;
    size_t alarm = 0;  // reclaimable bytes at which the sender is due credit
    PinnedBuffer memory;
    bool revoked = false;
    uint64_t reviewed_position = 0;
    Clock::time_point active_at;
};

// The rings that an engine receives through. Polling each costs time, so there are few: busy
// senders get one, and idle ones give theirs back.
class RingSet {
public:
    RingSet(const Adapter& adapter, const Clock& clock, uint32_t most, size_t size)
        : adapter_(adapter), clock_(clock), most_(most), size_(size) {}

    const std::vector<std::unique_ptr<Ring>>& active() const { return active_; }

    // A packet that would fit a ring came through the receive queue.
    void note_small_packet(Endpoint& sender) {
        if (++sender.rings.candidacy >= kPromotionPackets) [[unlikely]] {
            consider(sender);
        }
    }
    void demote_idle(Clock::duration idle_for);
    // Once its sender no longer writes into it.
    void take_back(Endpoint& sender);

    // The peer's moves.
    void on_offer(Endpoint& endpoint, const RingOfferFrame& offer);
    void on_revoke(Endpoint& endpoint, const RingRevokeFrame& frame);
    void on_release(Endpoint& endpoint, const RingReleaseFrame& frame);

private:
    static constexpr uint32_t kPromotionPackets = 32;

    void consider(Endpoint& sender);
    std::unique_ptr<Ring> take_ring();

    const Adapter& adapter_;
    const Clock& clock_;
    uint32_t most_;
    size_t size_;
    std::vector<std::unique_ptr<Ring>> active_;
    std::vector<std::unique_ptr<Ring>> spare_;
};

}  // namespace ib_rma
