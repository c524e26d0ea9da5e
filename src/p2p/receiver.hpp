#pragma once

#include <array>

#include "match/split_matcher.hpp"
#include "p2p/fetcher.hpp"

namespace ib_rma {

// A message that came before its receive: its data if it was eager, and else its sender's offer.
struct UnexpectedMessage : UnexpectedNode {
    static constexpr size_t kSmall = 48;

    const std::byte* data() const { return status.size <= kSmall ? small.data() : large; }

    Endpoint* from;
    ib_rma_status status;
    uint64_t sender;  // 0 unless the sender waits for an answer
    bool is_announced;
    union {
        std::array<std::byte, kSmall> small;
        std::byte* large;
        RendezvousSource offer;
    };
};

// The receiving half of tagged messages, for one engine.
class Receiver {
public:
    Receiver(Engine& engine, const ZeroCopy& zero_copy, const ib_rma_host& host);
    Receiver(const Receiver&) = delete;
    Receiver& operator=(const Receiver&) = delete;
    ~Receiver();

    // Gives contexts with one of these bits to the collectives' matcher.
    void match_apart(uint32_t context_bits, size_t queue_limit) {
        matcher_.split(context_bits, queue_limit);
    }

    // True if a message was waiting, in which case the receive may be complete already.
    bool post(Receive& receive, Envelope pattern);
    // The commonest case of that, if it is one: a short, contiguous buffer and no message at all.
    bool post_plain(ib_rma_receive* storage, const ib_rma_buffer& buffer, Envelope pattern) {
        if (buffer.layout != nullptr || buffer.size >= kLeastOverlapped ||
            !has_nothing_for(pattern.context)) [[unlikely]] {
            return false;
        }
        Receive& receive = Receive::start(storage, Buffer{buffer.address, buffer.size});
        receive.envelope = masked(pattern);
        receive.is_posted = true;
        matcher_.user().add_posted(receive);
        return true;
    }
    bool cancel(Receive& receive);
    // For a blocking receive, with no request: takes the eager message that it would get, if that
    // has arrived. Now and then it declines anyway, so that the caller polls.
    bool take_arrived(Endpoint& from, const Buffer& buffer, Envelope pattern,
                      ib_rma_status& status) {
        if (matcher_.user().posted_size() != 0 || !has_nothing_for(pattern.context) ||
            ++direct_receives_ % kReceivesPerPoll == 0) {
            return false;
        }
        const DirectReceive receive{buffer.address, buffer.size, masked(pattern), &status};
        if (const FrameHeader* next = RingSet::peek(from, 1)) {
            return take_packet(from, *next, receive);
        }
        const Ring* ring = from.incoming_ring();
        return (ring == nullptr || !ring->is_polled) && take_from_queue(from, receive);
    }
    // The same for a blocking collective with no other receive posted. It looks only at the ring.
    bool take_from_ring(Endpoint& from, const Buffer& buffer, Envelope pattern,
                        ib_rma_status& status, int looks) {
        const Ring* ring = from.incoming_ring();
        if (ring == nullptr || !ring->is_polled || ++direct_receives_ % kReceivesPerPoll == 0 ||
            matcher_.find_unexpected(masked(pattern)) != nullptr) {
            return false;
        }
        const FrameHeader* next = RingSet::peek(from, looks);
        return next != nullptr &&
               take_packet(from, *next, {buffer.address, buffer.size, masked(pattern), &status});
    }
    // `visit` may cancel the receive that it is given.
    template <class Visit>
    void for_each_posted(Visit visit) {
        matcher_.for_each_posted([&](PostedNode& node) { visit(static_cast<Receive&>(node)); });
    }

    template <class Visit>
    void for_each_unexpected(Visit visit) {
        matcher_.for_each_unexpected(
            [&](UnexpectedNode& node) { visit(static_cast<UnexpectedMessage&>(node)); });
    }
    const Fetcher& fetcher() const { return fetcher_; }
    bool is_collective(uint32_t context) const { return !matcher_.is_users({context, 0, 0}); }

    bool has_nothing_for(uint32_t context) const { return matcher_.has_nothing_for(context); }
    UnexpectedMessage* probe(Envelope pattern) {
        return static_cast<UnexpectedMessage*>(matcher_.find_unexpected(masked(pattern)));
    }
    void claim(UnexpectedMessage& message) { matcher_.remove_unexpected(message); }
    void deliver(UnexpectedMessage& claimed, Receive& receive);

    // The program's last probe, if it found nothing, and the engine's polls by then.
    std::optional<std::pair<Envelope, uint64_t>> failed_probe;

private:
    static constexpr uint32_t kReceivesPerPoll = 16;

    struct DirectReceive {
        uintptr_t address;
        size_t capacity;
        Envelope pattern;
        ib_rma_status* status;
    };

    // A frame that is too short makes the size too large.
    bool try_deliver(Endpoint& from, const EagerFrame& frame, const DirectReceive& receive) const {
        const size_t size = frame.header.length - sizeof(EagerFrame);
        if (size > receive.capacity || !matches(receive.pattern, envelope_of(frame))) {
            return false;
        }
        *receive.status = {frame.source, frame.tag, size};
        copy_bytes(to_pointer(receive.address), &frame + 1, size);
        ++from.counters().recv_expected;
        return true;
    }
    bool take_packet(Endpoint& from, const FrameHeader& next, const DirectReceive& receive) const {
        if (next.type() != static_cast<uint8_t>(EagerFrame::kType) ||
            !try_deliver(from, reinterpret_cast<const EagerFrame&>(next), receive)) {
            return false;
        }
        ++from.counters().recv_from_ring;
        RingSet::consume_message(from, next);
        return true;
    }
    bool take_from_queue(const Endpoint& from, DirectReceive receive) {
        direct_ = &receive;
        try {
            from.is_local() ? engine_.drain_inbox(1) : engine_.poll_completions();
        } catch (...) {
            direct_ = nullptr;
            throw;
        }
        return std::exchange(direct_, nullptr) == nullptr;
    }
    Envelope masked(Envelope envelope) const {
        if (envelope.tag != kAnyTag) {
            envelope.tag &= static_cast<int32_t>(host_.matched_tag_bits);
        }
        return envelope;
    }
    template <class Frame>
    Envelope envelope_of(const Frame& frame) const {
        // Masking a tag also keeps it from being a wildcard.
        return {frame.header.word(), frame.source & INT32_MAX,
                frame.tag & static_cast<int32_t>(host_.matched_tag_bits & INT32_MAX)};
    }

    // Whether its message should wake the service thread, if the application is away.
    static bool is_long(const Receive& receive) {
        return receive.kind == Receive::Kind::kHosts && receive.buffer.size >= kLeastOverlapped;
    }
    void unpost(Receive& receive);
    Receive* match(Endpoint& from, Envelope envelope);
    UnexpectedMessage& keep(Endpoint& from, Envelope envelope, const ib_rma_status& status,
                            uint64_t sender);
    void keep_eager(Endpoint& from, Envelope envelope, const ib_rma_status& status, uint64_t sender,
                    const std::byte* data);
    void deliver_eager(Endpoint& from, Receive& receive, const ib_rma_status& status,
                       uint64_t sender, const std::byte* data);
    void discard(UnexpectedMessage& message);

    void on_eager(Endpoint& from, const EagerFrame& frame);
    template <class Frame>
    [[gnu::noinline]] void on_any_eager(Endpoint& from, const Frame& frame);
    void on_request_to_send(Endpoint& from, const RequestToSendFrame& frame);
    void on_cancel(Endpoint& from, const CancelFrame& frame);

    Engine& engine_;
    const ib_rma_host& host_;
    SplitMatcher matcher_;
    ObjectPool<UnexpectedMessage> messages_;
    Fetcher fetcher_;
    uint32_t direct_receives_ = 0;
    const DirectReceive* direct_ = nullptr;  // during its poll, until it has its message
};

}  // namespace ib_rma
