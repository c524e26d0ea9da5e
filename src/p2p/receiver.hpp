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
    bool post(Receive& receive, Envelope pattern) {
        receive.envelope = masked(pattern);
        if (!has_nothing_for(pattern.context) || receive.kind != Receive::Kind::kPlain)
            [[unlikely]] {
            return search_and_post(receive);
        }
        receive.is_posted = true;
        matcher_.user().add_posted(receive);
        return false;
    }
    bool cancel(Receive& receive);
    // Takes the next packet in the sender's ring, if that is the eager message which this receive
    // would get. Now and then it declines anyway, so that the caller polls.
    bool take_from_ring(Endpoint& from, const Buffer& buffer, Envelope pattern,
                        ib_rma_status& status) {
        constexpr uint32_t kReceivesPerPoll = 16;
        const FrameHeader* next = RingSet::peek(from, 1);
        if (next == nullptr || next->type() != static_cast<uint8_t>(EagerFrame::kType) ||
            !has_nothing_for(pattern.context) || matcher_.user().posted_size() != 0 ||
            ++ring_receives_ % kReceivesPerPoll == 0) {
            return false;
        }
        // A frame that is too short makes the size too large.
        const auto& frame = reinterpret_cast<const EagerFrame&>(*next);
        const size_t size = next->length - sizeof(EagerFrame);
        if (size > buffer.size || !matches(masked(pattern), envelope_of(frame))) {
            return false;
        }
        status = {frame.source, frame.tag, size};
        copy_bytes(to_pointer(buffer.address), &frame + 1, size);
        ++from.counters().recv_expected;
        ++from.counters().recv_from_ring;
        RingSet::consume_message(from, *next);
        return true;
    }
    // `visit` may cancel the receive that it is given.
    template <class Visit>
    void for_each_posted(Visit visit) {
        matcher_.for_each_posted([&](PostedNode& node) { visit(static_cast<Receive&>(node)); });
    }

    bool has_nothing_for(uint32_t context) const { return matcher_.has_nothing_for(context); }
    UnexpectedMessage* probe(Envelope pattern) {
        return static_cast<UnexpectedMessage*>(matcher_.find_unexpected(masked(pattern)));
    }
    void claim(UnexpectedMessage& message) { matcher_.remove_unexpected(message); }
    void deliver(UnexpectedMessage& claimed, Receive& receive);

private:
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
    bool search_and_post(Receive& receive);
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
    uint32_t ring_receives_ = 0;
};

}  // namespace ib_rma
