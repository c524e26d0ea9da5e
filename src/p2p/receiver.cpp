#include "p2p/receiver.hpp"

#include <type_traits>

namespace ib_rma {

// The rest of the cost is the allocator's.
static_assert(sizeof(UnexpectedMessage) + 24 <= kEnvelopeCost);

Receiver::Receiver(Engine& engine, const ZeroCopy& zero_copy, const ib_rma_host& host)
    : engine_(engine), host_(host), matcher_(engine.counters()), fetcher_(engine, zero_copy, host) {
    engine.handle<EagerFrame, &Receiver::on_eager>(*this);
    engine.handle<EagerSyncFrame, &Receiver::on_any_eager<EagerSyncFrame>>(*this);
    engine.handle<RequestToSendFrame, &Receiver::on_request_to_send>(*this);
    engine.handle<CancelFrame, &Receiver::on_cancel>(*this);
}

Receiver::~Receiver() {
    matcher_.for_each_unexpected([this](UnexpectedNode& node) {
        matcher_.remove_unexpected(node);
        discard(static_cast<UnexpectedMessage&>(node));
    });
    matcher_.for_each_posted([this](PostedNode& node) { cancel(static_cast<Receive&>(node)); });
}

bool Receiver::post(Receive& receive, Envelope pattern) {
    receive.envelope = masked(pattern);
    if (UnexpectedMessage* message = probe(receive.envelope)) {
        claim(*message);
        deliver(*message, receive);
        return true;
    }
    receive.is_posted = true;
    matcher_.add_posted(receive);
    if (is_long(receive)) {
        engine_.handover().expect_event(receive.buffer.size);
    }
    return false;
}

void Receiver::unpost(Receive& receive) {
    receive.is_posted = false;
    if (is_long(receive)) {
        engine_.handover().end_event();
    }
}

bool Receiver::cancel(Receive& receive) {
    if (!receive.is_posted) {
        return false;
    }
    unpost(receive);
    matcher_.remove_posted(receive);
    receive.release_layout();
    return true;
}

inline Receive* Receiver::match(Endpoint& from, Envelope envelope) {
    auto* receive = static_cast<Receive*>(matcher_.match_arrival(envelope));
    if (receive != nullptr) {
        unpost(*receive);
        ++from.counters().recv_expected;
    }
    return receive;
}

inline void Receiver::deliver_eager(Endpoint& from, Receive& receive, const ib_rma_status& status,
                                    uint64_t sender, const std::byte* data) {
    unpack(data, receive.buffer.first(status.size));
    if (sender != 0) [[unlikely]] {
        send_done(from, sender);
    }
    receive.complete(host_, status, from);
}

// The usual case, in which nothing is searched and few registers need saving.
[[gnu::always_inline]] inline void Receiver::on_eager(Endpoint& from, const EagerFrame& frame) {
    // A message that has been kept meanwhile may be the one that the receive must get.
    if (direct_ != nullptr && has_nothing_for(direct_->pattern.context) &&
        try_deliver(from, frame, *direct_)) {
        direct_ = nullptr;
        ++from.counters().recv_from_queue;
        return;
    }
    auto* receive = static_cast<Receive*>(matcher_.user().find_oldest_posted(envelope_of(frame)));
    const std::span<const std::byte> data = payload_of(frame);
    if (receive == nullptr || receive->kind != Receive::Kind::kPlain ||
        data.size() > receive->buffer.size || engine_.is_served()) [[unlikely]] {
        on_any_eager(from, frame);
        return;
    }
    matcher_.user().remove_posted(*receive);
    receive->is_posted = false;
    ++from.counters().recv_expected;
    const ib_rma_status status{frame.source, frame.tag, data.size()};
    copy_bytes(to_pointer(receive->buffer.address), data.data(), data.size());
    host_.receive_done(receive->storage(), &status, data.size());
}

template <class Frame>
void Receiver::on_any_eager(Endpoint& from, const Frame& frame) {
    const std::span<const std::byte> data = payload_of(frame);
    const ib_rma_status status{frame.source, frame.tag, data.size()};
    uint64_t sender = 0;
    if constexpr (std::is_same_v<Frame, EagerSyncFrame>) {
        sender = frame.sender;
    }
    if (Receive* receive = match(from, envelope_of(frame))) [[likely]] {
        deliver_eager(from, *receive, status, sender, data.data());
    } else {
        keep_eager(from, envelope_of(frame), status, sender, data.data());
    }
}

void Receiver::on_request_to_send(Endpoint& from, const RequestToSendFrame& frame) {
    if ((frame.offer.flags & RendezvousSource::kOutOfCredit) != 0) {
        from.review_throttle();
    }
    const ib_rma_status status{frame.source, frame.tag, frame.size};
    if (Receive* receive = match(from, envelope_of(frame))) {
        fetcher_.fetch(from, *receive, status, frame.sender, frame.offer);
        return;
    }
    UnexpectedMessage& message = keep(from, envelope_of(frame), status, frame.sender);
    message.is_announced = true;
    message.offer = frame.offer;
}

void Receiver::on_cancel(Endpoint& from, const CancelFrame& frame) {
    if (frame.sender == 0) {
        from.reject("the cancellation of no message");
    }
    auto* message = static_cast<UnexpectedMessage*>(
        matcher_.user().find_unexpected_if([&](UnexpectedNode& node) {
            const auto& candidate = static_cast<const UnexpectedMessage&>(node);
            return candidate.sender == frame.sender && candidate.from == &from;
        }));
    if (message == nullptr) {
        return;
    }
    claim(*message);
    discard(*message);
    from.send_answer(
        SendDoneFrame{header_for<SendDoneFrame>(0, SendDoneFrame::kCancelled), frame.sender});
}

UnexpectedMessage& Receiver::keep(Endpoint& from, Envelope envelope, const ib_rma_status& status,
                                  uint64_t sender) {
    UnexpectedMessage& message = *messages_.get();
    message.envelope = envelope;
    message.from = &from;
    message.status = status;
    message.sender = sender;
    message.is_announced = false;
    message.large = nullptr;
    matcher_.add_unexpected(message);
    ++from.counters().recv_unexpected;
    return message;
}

void Receiver::keep_eager(Endpoint& from, Envelope envelope, const ib_rma_status& status,
                          uint64_t sender, const std::byte* data) {
    UnexpectedMessage& message = keep(from, envelope, status, sender);
    from.keep_unexpected(cost_of(status.size));
    if (status.size <= UnexpectedMessage::kSmall) {
        message.small = {};
        copy_bytes(message.small.data(), data, status.size);
        return;
    }
    // From the heap, which reuses freed memory for any size. Pools of each size would each keep
    // their peak, and together outgrow the limit on unexpected data.
    message.large = new std::byte[status.size];
    std::memcpy(message.large, data, status.size);
}

void Receiver::deliver(UnexpectedMessage& claimed, Receive& receive) {
    if (claimed.is_announced) {
        fetcher_.fetch(*claimed.from, receive, claimed.status, claimed.sender, claimed.offer);
    } else {
        deliver_eager(*claimed.from, receive, claimed.status, claimed.sender, claimed.data());
    }
    discard(claimed);
}

void Receiver::discard(UnexpectedMessage& message) {
    if (!message.is_announced) {
        if (message.status.size > UnexpectedMessage::kSmall) {
            delete[] message.large;
        }
        message.from->drop_unexpected(cost_of(message.status.size));
    }
    messages_.put(&message);
}

}  // namespace ib_rma
