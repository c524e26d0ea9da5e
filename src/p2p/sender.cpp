#include "p2p/sender.hpp"

#include "p2p/stream.hpp"

namespace ib_rma {

using Route = Endpoint::Route;

static_assert(sizeof(EagerFrame) == 16 && sizeof(EagerSyncFrame) <= kFrameOverhead);

Sender::Sender(Engine& engine, const ZeroCopy& zero_copy, const ib_rma_host& host)
    : zero_copy_(zero_copy), host_(host) {
    engine.handle<ClearToSendFrame, &Sender::on_clear_to_send>(*this);
    engine.handle<CopyHalfFrame, &Sender::on_copy_half>(*this);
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
    if (request == nullptr) {
        return !synchronous && to.takes_eagerly(data.size) && to.is_clear() &&
               send_eagerly(to, to_buffer(data), envelope, nullptr, false);
    }
    Outgoing& message = *pool_.get(*this, to, to_buffer(data), envelope, synchronous, request);
    unindexed_.push_back(message);
    message.submit();
    return true;
}

void Sender::send(Endpoint& to, const Buffer& data, const ib_rma_envelope& envelope,
                  SendListener& listener, bool wakes) {
    if (to.takes_eagerly(data.size) && to.is_clear() &&
        send_eagerly(to, data, envelope, nullptr, wakes)) {
        listener.sent(nullptr);
        return;
    }
    Outgoing& message = *pool_.get(*this, to, data, envelope, false, &listener);
    message.belongs_to_core(wakes);
    message.submit();
}

inline bool Sender::send_eagerly(Endpoint& to, const Buffer& data, const ib_rma_envelope& envelope,
                                 Outgoing* synchronous, bool wakes) {
    std::byte* place = to.reserve(
        data.size + (synchronous != nullptr ? sizeof(EagerSyncFrame) : sizeof(EagerFrame)));
    if (place == nullptr) {
        return false;
    }
    if (synchronous != nullptr) {
        place = write_frame(
            place, EagerSyncFrame{header_for<EagerSyncFrame>(data.size, envelope.context),
                                  envelope.source, envelope.tag, synchronous->take_handle()});
    } else {
        place = write_eager(place, data.size, envelope);
    }
    pack(data, place);
    const bool went_inline = to.commit(wakes ? Route::kReceiveQueue : Route::kAny);
    tally(to, data.size);
    Counters& counters = to.counters();
    ++(to.is_local() ? counters.send_shm
       : went_inline ? counters.send_inline
                     : counters.send_eager);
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

void Sender::Outgoing::submit() {
    if (data_.size > to_.eager_limit() && !to_.is_local()) {
        register_data();
    }
    to_.submit(*this);
}

// The protocol is chosen only here, at the head of the queue, since the receiver may throttle.
bool Sender::Outgoing::advance(Endpoint& to) {
    if (receiver_ != 0) {
        return stream_frames(to, DataFrame{{}, receiver_}, unsent_, Route::kReceiveQueue);
    }
    if (is_withdrawn_) [[unlikely]] {
        return true;
    }
    has_started_ =
        to.takes_eagerly(data_.size)
            ? sender_.send_eagerly(to, data_, envelope_, synchronous_ ? this : nullptr, wakes_)
            : announce();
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
    to_.commit(data_.size >= kLeastOverlapped ? Route::kSolicited
               : wakes_                       ? Route::kReceiveQueue
                                              : Route::kAny);
    tally(to_, data_.size);
    ++(to_.is_local() ? to_.counters().send_shm : to_.counters().send_rendezvous);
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

// A short message is staged, so that the receiver can read it while the sender computes.
RendezvousSource Sender::Outgoing::make_offer() {
    RendezvousSource offer{};
    offer.flags = wakes_ ? RendezvousSource::kWakes : 0;
    if (data_.size <= to_.eager_limit()) {
        offer.flags |= RendezvousSource::kOutOfCredit;
        ++to_.counters().send_no_credit;
        IB_RMA_ASSERT(!data_region_ && !runs_region_);
        data_region_ = to_.is_local() ? MessageLease() : sender_.zero_copy_.stage(data_);
        if (data_region_) {
            pack(data_, data_region_.staging());
        }
    }
    if (is_readable_in_place()) {
        offer.address = data_.address;
        offer.flags |= RendezvousSource::kReadable;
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
        begin_awaiting();
    } else {
        is_withdrawn_ ? abandon() : finish(sender_.host_.send_done);
    }
}

// A receiver that computes is woken by a long message itself, and by a nudge for any other. One
// that cannot read the data will ask for it.
void Sender::Outgoing::begin_awaiting() {
    awaiting_ = true;
    to_.engine().resources.local_offers += to_.is_local() ? 1 : 0;
    if (data_.size < kLeastOverlapped) {
        to_.expect_answer();
    } else if (!is_readable()) {
        to_.engine().handover().expect_event(data_.size);
    }
}

void Sender::Outgoing::end_awaiting() {
    if (!std::exchange(awaiting_, false)) {
        return;
    }
    to_.engine().resources.local_offers -= to_.is_local() ? 1 : 0;
    if (data_.size < kLeastOverlapped) {
        to_.end_answer();
    } else if (!is_readable()) {
        to_.engine().handover().end_event();
    }
}

void Sender::Outgoing::stream(const ClearToSendFrame& frame) {
    if (frame.size > data_.size || frame.receiver == 0) {
        to_.reject("a malformed request for data");
    }
    end_awaiting();
    data_region_.reset();
    runs_region_.reset();
    receiver_ = frame.receiver;
    unsent_ = Cursor(data_.first(frame.size));
    to_.submit(*this);
}

void Sender::Outgoing::copy_half(const CopyHalfFrame& frame) {
    if (!is_readable_in_place() || frame.offset > data_.size ||
        frame.size > data_.size - frame.offset) {
        to_.reject("a malformed request for data");
    }
    const LocalState& local = to_.connection().local;
    SharedMemory& node = *to_.engine().node();
    // The service thread would take the time from a program that computes.
    if (uint64_t ticket = frame.ticket;
        to_.engine().is_served() || !node.may_copy(local.index) ||
        !local.writer.inbox().open_half.compare_exchange_strong(ticket, 0)) {
        return;
    }
    const bool has_copied = node.write(local.index, {data_.address + frame.offset, frame.size},
                                       frame.address + frame.offset);
    to_.counters().shm_halves_written += has_copied ? 1 : 0;
    to_.send_answer(
        HalfCopiedFrame{header_for<HalfCopiedFrame>(0, has_copied ? 1 : 0), frame.receiver},
        Route::kReceiveQueue);
}

void Sender::Outgoing::cancel() {
    IndexHook::unlink();
    if (awaiting_) {
        to_.send_answer(CancelFrame{header_for<CancelFrame>(), handle_});
    } else if (!has_started_) {
        is_withdrawn_ = true;
        data_region_.reset();
        runs_region_.reset();
        to_.engine().tell_host(
            [tell = sender_.host_.send_cancelled, request = request_] { tell(request); });
    }
}

void Sender::Outgoing::answered(const SendDoneFrame& frame) {
    const bool is_cancelled = frame.header.word() == SendDoneFrame::kCancelled;
    if (is_cancelled && (is_cores_ || ListHook::is_linked() || IndexHook::is_linked())) {
        to_.reject("the cancellation of a message that nobody has cancelled");
    }
    finish(is_cancelled ? sender_.host_.send_cancelled : sender_.host_.send_done);
}

void Sender::Outgoing::finish(void (*tell_host)(void* request)) {
    IB_RMA_ASSERT(!is_withdrawn_);
    void* request = request_;
    const bool is_cores = is_cores_;
    Engine& engine = to_.engine();
    abandon();
    is_cores ? static_cast<SendListener*>(request)->sent(nullptr)
             : engine.tell_host([tell_host, request] { tell_host(request); });
}

void Sender::Outgoing::fail(Endpoint& to) {
    if (is_withdrawn_) {
        abandon();
        return;
    }
    const ib_rma_host& host = sender_.host_;
    void* request = request_;
    const bool is_cores = is_cores_;
    abandon();
    if (is_cores) {
        static_cast<SendListener*>(request)->sent(&to);
        return;
    }
    to.engine().tell_host([&host, request, &to] {
        host.send_failed != nullptr ? host.send_failed(request, to.reason().c_str())
                                    : to.throw_failure();
    });
}

void Sender::Outgoing::abandon() noexcept {
    end_awaiting();
    if (handle_ != 0) {
        sender_.handles_.remove(handle_);
    }
    sender_.pool_.put(this);
}

}  // namespace ib_rma
