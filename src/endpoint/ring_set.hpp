#pragma once

#include <memory>
#include <vector>

#include "endpoint/endpoint.hpp"
#include "memory/pinned_buffer.hpp"

namespace ib_rma {

// The receiving end of a ring.
struct Ring {
    RingReader reader;
    Endpoint* sender = nullptr;
    size_t alarm = 0;  // reclaimable bytes at which the sender is due credit
    PinnedBuffer memory;
    Inbox::RingMemory* shared = nullptr;  // instead, for a sender of this node
    bool is_polled = false;
    bool revoked = false;
    int64_t packets = 0;  // since the last review, less those that need no polled ring
    Clock::time_point active_at;
};

// The rings that an engine receives through. Polling each costs time, so few are polled: busy
// senders get one, and idle ones give theirs back. An unpolled ring costs only memory, and stays
// as long as its RC queue pair.
class RingSet {
public:
    using Rings = std::vector<std::unique_ptr<Ring>>;

    RingSet(const Clock& clock, uint32_t most_polled, size_t size)
        : clock_(clock), most_polled_(most_polled), size_(size) {}
    void attach(const Adapter& adapter) { adapter_ = &adapter; }
    void attach(Inbox& inbox);
    void allow_unpolled(uint32_t most) { most_unpolled_ = most; }

    const Rings& polled() const { return polled_; }
    const Rings& unpolled() const { return unpolled_; }

    // A packet that a polled ring would have served better came through the receive queue.
    void note_small_packet(Endpoint& sender) {
        if (++sender.connection().rings.candidacy >= kPromotionPackets) [[unlikely]] {
            promote(sender);
        }
    }
    // A collective's frame went to its handler. Such frames earn an unpolled ring, and so keep a
    // polled one only if there is none to be had.
    void note_collective(Endpoint& sender) {
        if (unpolled_.size() >= most_unpolled_ || sender.state() != PeerState::kConnected) {
            return;
        }
        if (sender.connection().rings.incoming != nullptr) [[likely]] {
            --sender.connection().rings.incoming->packets;
        } else if (++sender.connection().rings.collective_frames >= kFramesForUnpolled) {
            grant_unpolled(sender);
        }
    }
    // For a call that waits for this sender: the next packet in its ring, if one comes within so
    // many looks. One that the call wants may then be consumed with no handler.
    static const FrameHeader* peek(const Endpoint& sender, int looks) {
        for (const Ring* ring = sender.connection().rings.incoming; ring != nullptr && looks != 0;
             --looks) {
            if (const FrameHeader* packet = ring->reader.peek(sender.queued_received)) {
                return packet;
            }
        }
        return nullptr;
    }
    static void consume_message(Endpoint& sender, const FrameHeader& packet) {
        ++sender.counters().ring_received;
        consume(sender, packet, 1);
    }
    void consume_collective(Endpoint& sender, const FrameHeader& packet) const {
        consume(sender, packet,
                sender.connection().rings.incoming->is_polled && unpolled_.size() >= most_unpolled_
                    ? 1
                    : 0);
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
    static constexpr uint32_t kFramesForUnpolled = 8;

    // The packet counts for `worth` towards keeping the ring polled.
    static void consume(Endpoint& sender, const FrameHeader& packet, int64_t worth) {
        Ring& ring = *sender.connection().rings.incoming;
        ring.reader.consume(packet);
        ring.packets += worth;
        if (ring.reader.reclaimable() >= ring.alarm) [[unlikely]] {
            sender.review_credit();
        }
    }
    void promote(Endpoint& sender);
    void grant_unpolled(Endpoint& sender);
    // Null if there is no memory for it.
    std::unique_ptr<Ring> new_ring(Endpoint& sender);
    void offer(std::unique_ptr<Ring> ring, bool is_polled);
    std::unique_ptr<Ring> remove(const Ring& ring);

    const Adapter* adapter_ = nullptr;
    Inbox* inbox_ = nullptr;
    const Clock& clock_;
    size_t most_polled_;
    size_t most_unpolled_ = 0;
    size_t size_;
    Rings polled_;
    Rings unpolled_;
    std::vector<PinnedBuffer> spare_;
    std::vector<Inbox::RingMemory*> spare_shared_;
};

}  // namespace ib_rma
