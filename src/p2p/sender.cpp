#include "p2p/sender.hpp"

#include "p2p/stream.hpp"

namespace ib_rma {

static_assert(sizeof(EagerFrame) == 16 && sizeof(EagerSyncFrame) <= kFrameOverhead);

Sender::Sender(Engine& engine, const ZeroCopy& zero_copy, const ib_rma_host& host)
    : zero_copy_(zero_copy), host_(host) {
    engine.handle<ClearToSendFrame, &Sender::on_clear_to_send>(*this);
    engine.handle<SendDoneFrame, &Sender::on_send_done>(*this);
    engine.keepalive().on_broken.emplace_back([this](Endpoint& broken) {
        handles_.for_each([&](Outgoing& message) {
            if (message.awaited() == &broken) {
                message.fail(broken);
            }
        });
    });
    engine.keepalive().on_review.emplace_back(
        [this] { for_each_awaited(std::mem_fn(&Endpoint::watch)); });
}

Sender::~Sender() {
    handles_.for_each([](Outgoing& message) { message.abandon(); });
}

bool Sender::send(Endpoint& to, const ib_rma_buffer& data, const ib_rma_envelope& envelope,
                  bool synchronous, void* request) {
    const EngineGuard guard(to.handover());
    if (request == nullptr) {
        return !synchronous && may_go_eagerly(to, data.size) && to.is_clear() &&
               send_eagerly(to, to_buffer(data), envelope, nullptr);
    }
    Outgoing& message = *pool_.get(*this, to, to_buffer(data), envelope, synchronous, request);
    if (data.size > (to.is_ready() ? to.eager_limit() : to.engine().config().eager_limit)) {
        message.register_data();
    }
    unindexed_.push_back(message);
    to.submit(message);
    return true;
}

inline bool Sender::send_eagerly(Endpoint& to, const Buffer& data, const ib_rma_envelope& envelope,
                                 Outgoing* synchronous) {
    std::byte* place = to.reserve(
        data.size + (synchronous != nullptr ? sizeof(EagerSyncFrame) : sizeof(EagerFrame)));
    if (place == nullptr) {
        return false;
    }
    if (synchronous != nullptr) {
        to.spend_credit(credit_for(data.size));
        place = write_frame(
            place, EagerSyncFrame{header_for<EagerSyncFrame>(data.size, envelope.context),
                                  envelope.source, envelope.tag, synchronous->take_handle()});
    } else {
        place = write_eager(to, place, data.size, envelope);
    }
    pack(data, place);
    ++(to.commit() ? to.counters().send_inline : to.counters().send_eager);
    return true;
}

void Sender::cancel(const void* request) {
    unindexed_.clear_and_dispose([this](Outgoing* message) { by_request_.insert(*message); });
    if (const auto found = by_request_.find(request); found != by_request_.end()) {
        found->cancel();
    }
}

Sender::Outgoing& Sender::awaited(Endpoint& from, uint64_t handle) {
    Outgoing* message = handles_.find(handle);
    if (message == nullptr || message->awaited() != &from) {
        from.reject("an answer to a message that awaits none");
    }
    return *message;
}

// The protocol is chosen only here, at the head of the queue, when limit and credit are known.
bool Sender::Outgoing::advance(Endpoint& to) {
    if (receiver_ != 0) {
        return stream_frames(to, DataFrame{{}, receiver_}, unsent_);
    }
    if (is_withdrawn_) [[unlikely]] {
        return true;
    }
    has_started_ = to.is_ready() &&
                   (may_go_eagerly(to, data_.size)
                        ? sender_.send_eagerly(to, data_, envelope_, synchronous_ ? this : nullptr)
                        : announce());
    return has_started_;
}

bool Sender::Outgoing::announce() {
    std::byte* place = to_.reserve(sizeof(RequestToSendFrame));
    if (place == nullptr) {
        return false;
    }
    write_frame(place, RequestToSendFrame{header_for<RequestToSendFrame>(0, envelope_.context),
                                          envelope_.source, envelope_.tag, take_handle(),
                                          data_.size, make_offer()});
    to_.commit();
    ++to_.counters().send_rendezvous;
    return true;
}

void Sender::Outgoing::register_data() {
    data_region_ = sender_.zero_copy_.lease_message(data_, Access::kRemoteRead);
    if (std::byte* packed = data_region_.staging()) {
        ++to_.counters().rendezvous_staged;
        pack(data_, packed);
    } else if (data_region_ && layout_) {
        const std::span<const Run> runs = layout_->runs();
        runs_region_ = sender_.zero_copy_.lease_at_any_cost(
            {address_of(runs.data()), runs.size_bytes()}, Access::kRemoteRead);
        if (!runs_region_) {
            data_region_.reset();
        }
    }
}

// The service thread may run this. It stages then too, so that the receiver can read the data while
// the sender computes: the staging pool has a lock, and pins its own memory without the cache.
RendezvousSource Sender::Outgoing::make_offer() {
    RendezvousSource offer{};
    if (data_.size <= to_.eager_limit()) {
        offer.flags = RendezvousSource::kOutOfCredit;
        ++to_.counters().send_no_credit;
        IB_RMA_ASSERT(!data_region_ && !runs_region_);
        data_region_ = sender_.zero_copy_.stage(data_);
        if (data_region_) {
            pack(data_, data_region_.staging());
        }
    }
    if (!data_region_) {
        return offer;
    }
    if (runs_region_) {
        const std::span<const Run> runs = layout_->runs();
        offer.runs = {address_of(runs.data()), layout_->extent()};
        offer.runs_rkey = runs_region_->rkey;
        offer.run_count = static_cast<uint32_t>(runs.size());
    } else {
        offer.rail_keys = data_region_.remote_rail_keys();
    }
    offer.address = data_region_.place_of(data_).address;
    offer.rkey = data_region_.rkey();
    offer.flags |= RendezvousSource::kReadable;
    return offer;
}

void Sender::Outgoing::posted() {
    if (handle_ != 0 && receiver_ == 0) {
        awaiting_ = true;
    } else if (!to_.engine().put_off(*this)) {
        is_withdrawn_ ? abandon() : finish(sender_.host_.send_done);
    }
}

void Sender::Outgoing::stream(const ClearToSendFrame& frame) {
    if (frame.size > data_.size || frame.receiver == 0) {
        to_.reject("a malformed request for data");
    }
    awaiting_ = false;
    data_region_.reset();
    runs_region_.reset();
    receiver_ = frame.receiver;
    unsent_ = Cursor(data_.first(frame.size));
    to_.submit(*this);
}

void Sender::Outgoing::cancel() {
    const EngineGuard guard(to_.handover());
    IndexHook::unlink();
    if (awaiting_) {
        to_.send_frame(CancelFrame{header_for<CancelFrame>(), handle_});
    } else if (!has_started_) {
        is_withdrawn_ = true;
        data_region_.reset();
        runs_region_.reset();
        sender_.host_.send_cancelled(request_);
    }
}

void Sender::Outgoing::answered(const SendDoneFrame& frame) {
    const bool is_cancelled = frame.header.word() == SendDoneFrame::kCancelled;
    if (is_cancelled && (ListHook::is_linked() || IndexHook::is_linked())) {
        to_.reject("the cancellation of a message that nobody has cancelled");
    }
    finish(is_cancelled ? sender_.host_.send_cancelled : sender_.host_.send_done);
}

void Sender::Outgoing::finish(void (*tell_host)(void* request)) {
    IB_RMA_ASSERT(!is_withdrawn_);
    void* request = request_;
    abandon();
    tell_host(request);
}

void Sender::Outgoing::fail(Endpoint& to) {
    if (is_withdrawn_) {
        abandon();
        return;
    }
    const ib_rma_host& host = sender_.host_;
    void* request = request_;
    abandon();
    host.send_failed != nullptr ? host.send_failed(request, to.reason().c_str())
                                : to.throw_failure();
}

void Sender::Outgoing::abandon() noexcept {
    if (handle_ != 0) {
        sender_.handles_.remove(handle_);
    }
    sender_.pool_.put(this);
}

}  // namespace ib_rma
