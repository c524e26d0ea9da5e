// How an endpoint comes by a queue pair and gives it up. connection.hpp has the states.
//
// To close, each end lets all its requests complete and then sends a close frame, which is the only
// packet that can still be under way. An end that has both sent and received one has lost nothing,
// and the receive completion shows that the peer's writes are in memory. It may now be the only end
// left, so its own frame may fail, which is no fault.
#include "endpoint/engine.hpp"

namespace ib_rma {

class Endpoint::CloseOperation final : public DisposableOperation {
    bool advance(Endpoint& endpoint) override { return endpoint.post_close(); }
};

bool Endpoint::become_ready() {
    const PeerState state = connection_.state.load(std::memory_order_acquire);
    if (state == PeerState::kUnknown) {
        engine_.connector().open(connection_);
    }
    if (state != PeerState::kConnected) {
        return false;
    }
    const EngineConfig& config = engine_.config();
    sends_.attach(connection_.qp.get());
    max_inline_ = connection_.qp->max_inline() & ~(kFrameAlignment - 1);
    max_frame_ = std::min({connection_.remote_max_frame, config.max_frame,
                           engine_.adapter().limits().max_msg_sz & ~uint32_t{kFrameAlignment - 1}});
    eager_limit_ = std::min(config.eager_limit, max_frame_ - kFrameOverhead);
    credit_.available += connection_.generation == 0 ? connection_.remote_eager_credit : 0;
    is_ready_ = true;
    return true;
}

void Endpoint::stop_posting() {
    is_ready_ = false;
    quick_limit_ = 0;
}

void Endpoint::close() {
    const EngineGuard guard(handover());
    IB_RMA_ASSERT(connection_.rail == 0);
    if (close_ == Close::kNone && connection_.state != PeerState::kUnknown) {
        close_ = Close::kQueued;
        enlist();
        submit(*new CloseOperation);
    }
}

bool Endpoint::post_close() {
    if (!sends_.is_empty()) {
        probe();
        return false;
    }
    std::byte* place = reserve(sizeof(CloseFrame));
    if (place == nullptr) {
        return false;
    }
    write_frame(place, CloseFrame{});
    sends_.signal_next();
    commit(Route::kReceiveQueue);
    close_ = Close::kSent;
    stop_posting();
    engine_.connector().move(connection_, PeerState::kClosing);
    return true;
}

void Endpoint::accept(const CloseFrame& /*frame*/) {
    if (std::exchange(peer_has_closed_, true)) {
        reject("a second request to close");
    }
    close();
}

bool Endpoint::stays_waiting() {
    // A probe behind the close frame would go to a queue pair that is gone.
    const auto only_probe_is_left = [this] {
        return sends_.completed() + 1 == sends_.posted() &&
               watched.last_probe == static_cast<uint32_t>(sends_.posted());
    };
    if (is_closed_at_both_ends() && !has_failed()) [[unlikely]] {
        if (sends_.is_empty()) {
            close_ = Close::kNone;
            peer_has_closed_ = is_severed_ = false;
            sends_.return_idle_quota();
            engine_.forget_queue_pair(sends_.queue_pair()->address().qpn);
            sends_.attach(nullptr);
            engine_.connector().move(connection_, PeerState::kUnknown);
            resume();  // which reconnects now, since the service thread may be about to sleep
        } else if (only_probe_is_left()) {
            sever();
        }
    }
    is_waiting_ =
        !backlog_.empty() || follow_ups_ != 0 || (close_ != Close::kNone && !has_failed());
    return is_waiting_;
}

// The peer's adapter answers an empty write by itself, whatever its process is doing.
void Endpoint::probe() {
    const bool can_post = !has_failed() && (sends_.queue_pair() != nullptr || is_ready());
    if (!can_post || sends_.awaits_completion() || sends_.room() == 0) {
        return;
    }
    sends_.signal_next();
    if (const int error = sends_.post(1, nullptr, [] { return WorkRequest{}; })) {
        refuse(error);
    }
    watched.last_probe = static_cast<uint32_t>(sends_.posted());
    ++counters().probes;
    update_quick_limit();
}

// Anything posted is as good as a probe.
uint64_t Endpoint::activity() const {
    return sends_.posted() + queued_received +
           (rings.incoming != nullptr ? rings.incoming->reader.position() : 0);
}

void Endpoint::watch() {
    const EngineGuard guard(handover());
    if (!has_failed() && std::exchange(watched.review, state_.reviews) != state_.reviews) {
        if (activity() == watched.activity) {
            probe();
        }
        watched.activity = activity();
    }
}

bool Endpoint::was_used() const {
    const EngineGuard guard(handover());
    return is_watched_by_peer || activity() != 0 || !backlog_.empty();
}

bool Endpoint::flush() {
    const EngineGuard guard(handover());
    if (!backlog_.empty() || sends_.is_empty()) {
        return backlog_.empty();
    }
    probe();
    return has_failed();
}

void Endpoint::sever() {
    if (!std::exchange(is_severed_, true)) {
        if (is_ready()) {
            engine_.connector().move(connection_, PeerState::kClosing);
        }
        stop_posting();
        sends_.queue_pair()->disconnect();
    }
    probe();
}

void Endpoint::fail(const LostPeer& cause) {
    IB_RMA_ASSERT(!has_failed());
    // One that is not stopped would go on answering the peer's probes.
    if (QueuePair* qp = sends_.queue_pair();
        qp != nullptr && qp->retries_for_ever() && !cause.has_left && !is_severed_) {
        qp->disconnect();
    }
    engine_.connector().move(connection_, PeerState::kFailed);
    failure_ = &cause;
    watched.review = UINT64_MAX;
    stop_posting();
    eager_limit_ = 0;
    credit_.available = 0;
    credit_due_ = false;
    sends_.return_idle_quota();
    while (!sends_.waiters().empty()) {
        take_front(sends_.waiters()).fail(*this);
    }
    while (!backlog_.empty()) {
        pop_backlog().fail(*this);
    }
}

void Endpoint::throw_failure() const {
    throw Error(reason());
}

void Endpoint::abandon() noexcept {
    while (!backlog_.empty()) {
        pop_backlog().abandon();
    }
    sends_.waiters().clear_and_dispose([](Completion* waiter) { waiter->abandon(); });
    is_waiting_ = false;
}

}  // namespace ib_rma
