#include "p2p/fetcher.hpp"

#include <algorithm>

namespace ib_rma {
namespace {

// Below this, a second system call costs more than half of the copy.
constexpr size_t kLeastHalved = size_t{32} << 10;

}  // namespace

Fetcher::Fetcher(Engine& engine, const ZeroCopy& zero_copy, const ib_rma_host& host)
    : zero_copy_(zero_copy), host_(host) {
    engine.handle<DataFrame, &Fetcher::on_data>(*this);
    engine.handle<HalfCopiedFrame, &Fetcher::on_half_copied>(*this);
    engine.keepalive().on_broken.emplace_back([this](Endpoint& broken) {
        handles_.for_each([&](Incoming& message) {
            if (&message.from() == &broken) {
                message.failed();
            }
        });
    });
    engine.keepalive().on_review.emplace_back(
        [this] { handles_.for_each([](Incoming& message) { message.from().watch(); }); });
}

Fetcher::~Fetcher() {
    handles_.for_each([](Incoming& message) { message.dropped(); });
}

void Fetcher::fetch(Endpoint& from, Receive& receive, const ib_rma_status& status, uint64_t sender,
                    const RendezvousSource& offer) {
    if (status.size == 0 || receive.buffer.size == 0) {
        send_done(from, sender, offer.flags);
        receive.complete(host_, status, from);
        return;
    }
    if (from.has_failed()) [[unlikely]] {
        receive.fail(host_, status, from);
        return;
    }
    Incoming& message = *pool_.get(*this, from, receive, status, sender, offer);
    if (!(from.is_local() ? message.start_copying() : message.start_reading())) {
        message.request_frames();
    }
}

Fetcher::Incoming& Fetcher::awaiting(Endpoint& from, uint64_t handle) {
    Incoming* message = handles_.find(handle);
    if (message == nullptr) {
        from.reject("data that no receive awaits");
    }
    return *message;
}

bool Fetcher::Incoming::copy(size_t offset, size_t size) const {
    return from_.engine().node()->read(from_.connection().local.index,
                                       {wanted_.address + offset, size, wanted_.layout},
                                       offer_.address + offset);
}

bool Fetcher::Incoming::start_copying() {
    const SharedMemory& node = *from_.engine().node();
    const int index = from_.connection().local.index;
    if ((offer_.flags & RendezvousSource::kReadable) == 0 || !node.may_copy(index) ||
        !fetcher_.zero_copy_.suits_single_copy(wanted_)) {
        return false;
    }
    // In an exchange the sender has a message of its own to copy.
    const bool is_halved = from_.engine().resources.local_offers == 0 &&
                           wanted_.size >= kLeastHalved && wanted_.layout == nullptr &&
                           index != node.own_index() && from_.is_clear();
    if (!is_halved) {
        return copy(0, wanted_.size) && (end_copying(), true);
    }
    const size_t half = round_up(wanted_.address + wanted_.size / 2, 4096) - wanted_.address;
    std::atomic<uint64_t>& open_half = from_.engine().inbox().open_half;
    open_half.store(++fetcher_.tickets_, std::memory_order_release);
    handle_ = fetcher_.handles_.add(*this);
    from_.send_answer(CopyHalfFrame{header_for<CopyHalfFrame>(), sender_, handle_,
                                    fetcher_.tickets_, wanted_.address, half, wanted_.size - half});
    has_own_half_ = copy(0, half);
    own_half_ = half;
    if (open_half.exchange(0) != 0) {
        half_copied(from_, false);
    }
    return true;
}

void Fetcher::Incoming::half_copied(Endpoint& from, bool by_sender) {
    const size_t half = std::exchange(own_half_, 0);
    if (&from != &from_ || half == 0) {
        from.reject("data that was not asked for");
    }
    has_own_half_ && (by_sender || copy(half, wanted_.size - half)) ? end_copying()
                                                                    : request_frames();
}

void Fetcher::Incoming::end_copying() {
    ++from_.counters().shm_single_copy;
    send_done(from_, sender_, offer_.flags);
    finish();
}

bool Fetcher::Incoming::start_reading() {
    if ((offer_.flags & RendezvousSource::kReadable) == 0) {
        return false;
    }
    if (offer_.run_count > status_.size) {
        reject_offer("a datatype with more blocks than bytes");
    }
    // Truncated that far, the data is cheaper to copy than its layout is to keep.
    if (offer_.run_count > wanted_.size) {
        return false;
    }
    region_ = (offer_.flags & RendezvousSource::kOutOfCredit) != 0
                  ? fetcher_.zero_copy_.stage(wanted_)
                  : fetcher_.zero_copy_.lease_message(wanted_, Access::kLocalWrite);
    if (!region_) {
        return false;
    }
    if (offer_.run_count == 0) {
        read_data();
        return true;
    }
    runs_.resize(offer_.run_count);
    const Buffer runs{address_of(runs_.data()), runs_.size() * sizeof(Run)};
    runs_region_ = fetcher_.zero_copy_.lease_at_any_cost(runs, Access::kLocalWrite);
    if (!runs_region_) {
        region_.reset();
        return false;
    }
    start(from_, Opcode::kRead, {Cursor(runs), runs_region_->lkey},
          {Cursor({offer_.runs.address, runs.size}), offer_.runs_rkey});
    return true;
}

void Fetcher::Incoming::read_data() {
    ++from_.counters().rendezvous_read;
    const Buffer place = region_.place_of(wanted_);
    if (place.layout != nullptr || !runs_.empty()) {
        ++from_.counters().rendezvous_gather;
    }
    const bool is_contiguous = runs_.empty();
    start_striped(
        from_, Opcode::kRead, {Cursor(place), region_.lkey()},
        {Cursor(offer_.address, wanted_.size, runs_, is_contiguous ? 0 : offer_.runs.extent),
         offer_.rkey},
        region_.local_rail_keys(), is_contiguous ? offer_.rail_keys : RailKeys{});
}

void Fetcher::Incoming::finished() {
    if (runs_region_) {
        runs_region_.reset();
        // The adapter checks where the runs point; an empty one would never end.
        if (std::ranges::any_of(runs_, [](const Run& run) { return run.length == 0; })) {
            reject_offer("a datatype with an empty block");
        }
        read_data();
        return;
    }
    send_done(from_, sender_, offer_.flags);
    if (const std::byte* packed = region_.staging()) {
        ++from_.counters().rendezvous_staged;
        unpack(packed, wanted_);
    }
    finish();
}

void Fetcher::Incoming::request_frames() {
    ++from_.counters().rendezvous_pipeline;
    if (handle_ == 0) {
        handle_ = fetcher_.handles_.add(*this);
    }
    unfilled_ = Cursor(wanted_);
    is_awaiting_ = true;
    from_.expect_answer();
    from_.send_answer(
        ClearToSendFrame{header_for<ClearToSendFrame>(), sender_, handle_, wanted_.size},
        Endpoint::Route::kSolicited);
}

void Fetcher::Incoming::take(Endpoint& from, std::span<const std::byte> data) {
    if (&from != &from_ || data.size() > unfilled_.remaining()) {
        from.reject("data that was not asked for");
    }
    unfilled_.scatter(data.data(), data.size());
    if (unfilled_.remaining() == 0) {
        finish();
    }
}

void Fetcher::Incoming::finish() {
    const ib_rma_host& host = fetcher_.host_;
    Receive& receive = receive_;
    const ib_rma_status status = status_;
    const Endpoint& from = from_;
    release();
    receive.complete(host, status, from);
}

void Fetcher::Incoming::failed() {
    const ib_rma_host& host = fetcher_.host_;
    Receive& receive = receive_;
    const ib_rma_status status = status_;
    const Endpoint& from = from_;
    release();
    receive.fail(host, status, from);
}

void Fetcher::Incoming::dropped() noexcept {
    receive_.release_layout();
    release();
}

// Neither a queue nor a handle refers to the message here, so nothing else would release it.
void Fetcher::Incoming::reject_offer(const char* what) {
    const Endpoint& from = from_;
    dropped();
    from.reject(what);
}

void Fetcher::Incoming::release() noexcept {
    if (handle_ != 0) {
        fetcher_.handles_.remove(handle_);
    }
    if (is_awaiting_) {
        from_.end_answer();
    }
    from_.engine().handover().end_work();
    --fetcher_.under_way_;
    fetcher_.pool_.put(this);
}

}  // namespace ib_rma
