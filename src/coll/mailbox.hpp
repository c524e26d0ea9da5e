// How the messages of small collectives travel: by RDMA write into slots at the receiver, who looks
// at them only while it waits for that sender. There is no request and no matching.
//
// Slots belong to a pair of processes, whatever communicators they share, so a communicator needs
// no set-up and any number of them need no more memory. A receiver grants slots to a sender that
// has proved busy. Until then, if the pool is empty, if the data looks like an empty slot, or to
// settle the slots (see ring.hpp), a message bypasses the slots as an ordinary frame; sequence
// numbers merge the two streams. So ranks never have to agree on who has slots, and never run
// different algorithms for want of them.
#pragma once

#include <optional>
#include <span>
#include <unordered_map>

#include "coll/packet_queue.hpp"
#include "endpoint/engine.hpp"
#include "memory/pinned_buffer.hpp"

namespace ib_rma {

// Its payload is a message as it would lie in a slot.
using SlotBypassFrame = BareFrame<FrameType::kSlotBypass>;

struct SlotOfferFrame {
    static constexpr FrameType kType = FrameType::kSlotOffer;
    FrameHeader header;
    RingOfferFrame slots;
};

struct SlotAckFrame {
    static constexpr FrameType kType = FrameType::kSlotAck;
    FrameHeader header;  // its word is the number of bytes freed
};

// Both directions between this VCI and one peer. The slots of a direction form a ring, and each is
// as long as its message.
class Mailbox {
public:
    struct Arrival {
        size_t size;  // as sent
        bool failed;
    };

    // `grants_left` is the VCI's pool.
    Mailbox(Endpoint& endpoint, uint32_t& grants_left)
        : endpoint_(endpoint), grants_left_(grants_left) {}

    Endpoint& endpoint() const { return endpoint_; }

    // False if the caller must poll and try again. Otherwise the message has left.
    bool try_send(uint32_t context, bool failed, std::span<const std::byte> data);
    // Takes the context's next message, if it is here, and copies what fits.
    std::optional<Arrival> try_receive(uint32_t context, std::span<std::byte> data);

    void accept(const SlotBypassFrame& frame);
    void accept(const SlotOfferFrame& frame);
    void accept(const SlotAckFrame& frame) { writer_.add_room(frame.header.word()); }

private:
    bool try_write(const FrameHeader& header, std::span<const std::byte> data);
    bool try_bypass(const FrameHeader& header, std::span<const std::byte> data);
    // Wherever the message may be.
    std::optional<Arrival> search(uint32_t context, std::span<std::byte> data);
    void count_received(const FrameHeader& message);
    void leave_slot(const FrameHeader& message);
    template <class Use>
    bool take_next(Use use);
    void set_aside(const FrameHeader& message);
    void grant_slots();
    void acknowledge();

    Endpoint& endpoint_;
    uint32_t& grants_left_;

    RingWriter writer_;
    uint32_t rkey_ = 0;
    bool can_write_ = false;  // the peer has granted slots
    uint16_t sent_ = 0;
    uint32_t refusals_ = 0;  // for want of room, since a slot was last written

    PinnedBuffer slots_;
    RingReader reader_;
    uint16_t received_ = 0;
    uint16_t after_bypassed_ = 0;  // the number that follows the last bypassed message's
    uint32_t owed_ = 0;            // bytes emptied, of which the peer has not been told
    PacketQueue bypassed_;
    PacketQueue set_aside_;  // of other communicators, on which other threads work
};

// The mailboxes of one VCI, made on first use.
class Mailboxes {
public:
    Mailboxes(Engine& engine, uint32_t most_with_slots);
    Mailboxes(const Mailboxes&) = delete;
    Mailboxes& operator=(const Mailboxes&) = delete;
    ~Mailboxes() = default;

    Mailbox& of(Endpoint& endpoint) {
        if (recent_ == nullptr || &recent_->endpoint() != &endpoint) {
            recent_ = &all_.try_emplace(&endpoint, endpoint, grants_left_).first->second;
        }
        return *recent_;
    }

private:
    template <class Frame>
    void on_frame(Endpoint& from, const Frame& frame) {
        of(from).accept(frame);
    }

    uint32_t grants_left_;
    std::unordered_map<const Endpoint*, Mailbox> all_;
    Mailbox* recent_ = nullptr;
};

}  // namespace ib_rma
