#include "endpoint/keepalive.hpp"

#include "endpoint/engine.hpp"
#include "verbs/words.hpp"

namespace ib_rma {
namespace {

// These bound what one review costs, however many peers are awaited.
constexpr uint32_t kContactsPerReview = 16;
constexpr size_t kWatchesPerReview = 1024;
// A shorter stall is ordinary, and costs no packet.
constexpr uint32_t kQuietStalls = 4;

// What the request with this sequence number was doing, in words.
const char* operation_at(Endpoint& endpoint, uint64_t sequence) {
    const auto is_it = [&](uint64_t other) { return static_cast<uint32_t>(other - sequence) == 0; };
    if (sequence != 0 && is_it(endpoint.watched.last_probe)) {
        return "a check that the awaited peer is alive";
    }
    for (const Completion& waiter : endpoint.sends().waiters()) {
        if (is_it(waiter.sequence)) {
            return waiter.operation();
        }
    }
    return endpoint.connection().remote_vci == kServiceVci ? "a one-sided operation" : "a send";
}

bool may_stall(const std::unique_ptr<Endpoint>& endpoint) {
    return endpoint->sends().awaits_completion() &&
           endpoint->sends().queue_pair()->retries_for_ever();
}

}  // namespace

void Keepalive::attend() {
    const EngineGuard guard(engine_.handover());
    engine_.catch_up();
    if (engine_.connector().lost_peers().count() != noticed_ || !unsettled_.empty()) [[unlikely]] {
        settle();
    }
    const Clock::time_point now = engine_.clock().coarse_now();
    if (now >= review_at_) [[unlikely]] {
        const Clock::duration interval = engine_.config().probe_interval;
        const bool is_first = review_at_ == Clock::time_point();
        review_at_ = interval.count() != 0 ? now + interval : Clock::time_point::max();
        if (!is_first) {
            review();
        }
    }
    if (now >= check_stalls_at_) [[unlikely]] {
        attend_stalls();
    }
}

bool Keepalive::attend_stalls() {
    const Clock::time_point now = engine_.clock().coarse_now();
    if (!engine_.adapter().limits().counts_rnr_as_retry) {
        check_stalls_at_ = Clock::time_point::max();
        return false;
    }
    const bool any_may = std::ranges::any_of(engine_.endpoints(), may_stall);
    if (now >= check_stalls_at_) {
        check_stalls_at_ = now + kStallInterval;
        if (any_may) {
            engine_.poll_all_arrived();
            for (const auto& endpoint : engine_.endpoints()) {
                if (may_stall(endpoint)) {
                    check_stall(*endpoint);
                }
            }
        }
    }
    return any_may;
}

void Keepalive::check_stall(Endpoint& endpoint) {
    SendQueue& sends = endpoint.sends();
    KeepaliveState& seen = endpoint.watched;
    seen.stalls =
        std::exchange(seen.completed, sends.completed()) == sends.completed() ? seen.stalls + 1 : 0;
    if (seen.stalls <= kQuietStalls) {
        return;
    }
    ++engine_.counters().roll_calls;
    if (sends.queue_pair()->probe_on_keepalive_qp()) {
        return;
    }
    if (const Connection& connection = endpoint.connection(); !endpoint.is_closed_at_both_ends()) {
        engine_.connector().lost_peers().add(
            {connection.peer, connection.rank,
             concat(operation_at(endpoint, sends.signalled()), " failed on the connection from ",
                    endpoint.describe(), ": the peer's adapter has not answered for ",
                    engine_.connector().config().peer_timeout.count(),
                    " s (likely cause: the peer has died, or a link is down)."),
             false});
    }
    // Its work fails once the adapter has flushed it.
    endpoint.sever();
}

void Keepalive::review() {
    const uint64_t arrivals = engine_.arrivals();
    is_idle_ = std::exchange(reviewed_arrivals_, arrivals) == arrivals;
    contacts_left_ = is_idle_ ? kContactsPerReview : 1;
    watches_left_ = std::min(engine_.endpoints().size(), kWatchesPerReview);
    ++engine_.state().reviews;
    for (Endpoint* endpoint : engine_.resources.waiting) {
        if (endpoint->connection().state == PeerState::kClosing) {
            endpoint->watch();
        }
    }
    for (const auto& listener : on_review) {
        listener();
    }
}

void Keepalive::watch(const ProcessAddress& peer, int rank, uint8_t remote_vci) {
    if (Endpoint* known = engine_.find(peer, remote_vci)) {
        known->watch();
    } else if (contacts_left_ != 0 && loss_of(peer.key) == nullptr) {
        --contacts_left_;
        engine_.connect(peer, rank, remote_vci).watch();
    }
}

void Keepalive::watch_all() {
    for (; watches_left_ != 0; --watches_left_) {
        // One for RMA outlives its windows, and gets no goodbye. Those in use are the RMA layer's.
        Endpoint& next = *engine_.endpoints()[next_watched_++ % engine_.endpoints().size()];
        if (next.connection().remote_vci != kServiceVci &&
            next.connection().state != PeerState::kUnknown) {
            next.watch();
        }
    }
}

const LostPeer* Keepalive::loss_of(uint64_t key) const {
    const auto found = lost_.find(key);
    return found != lost_.end() ? found->second : nullptr;
}

void Keepalive::on_failure(Endpoint& endpoint, const WorkCompletion& completion) {
    break_off(
        endpoint,
        concat(completion.is_receive ? "a receive" : operation_at(endpoint, completion.sequence),
               " failed on the connection from ", endpoint.describe(), ": ",
               status_text(static_cast<ibv_wc_status>(completion.status)), ".",
               engine_.adapter().is_port_down()
                   ? " This host's own port is down: see its cable and the kernel log."
                   : ""));
}

void Keepalive::on_goodbye(Endpoint& from, const GoodbyeFrame& /*frame*/) {
    engine_.connector().lost_peers().add({from.connection().peer, from.connection().rank,
                                          concat("the connection from ", from.describe(),
                                                 " is closed: that rank has called MPI_Finalize."),
                                          true});
}

void Keepalive::break_off(Endpoint& endpoint, std::string reason) {
    LostPeers& lost_peers = engine_.config().rail != 0 ? own_ : engine_.connector().lost_peers();
    const Connection& connection = endpoint.connection();
    fail(endpoint, lost_peers.add({connection.peer, connection.rank, std::move(reason), false}));
}

void Keepalive::fail(Endpoint& endpoint, const LostPeer& cause) {
    engine_.fail(endpoint, cause);
    for (const auto& listener : on_broken) {
        listener(endpoint);
    }
}

void Keepalive::settle() {
    LostPeers& lost_peers = engine_.connector().lost_peers();
    while (noticed_ != lost_peers.count()) {
        unsettled_.push_back(&lost_peers.at(noticed_++));
        engine_.poll_all_arrived();
    }
    for (size_t index = 0; index < unsettled_.size();) {
        const LostPeer& loss = *unsettled_[index];
        bool is_settled = true;
        for (const auto& endpoint : engine_.endpoints()) {
            if (endpoint->connection().peer.key != loss.address.key || endpoint->has_failed()) {
                continue;
            }
            const PeerState state = endpoint->connection().state;
            if ((loss.has_left && endpoint->sends().waiters().empty()) ||
                (state != PeerState::kConnected && state != PeerState::kClosing)) {
                fail(*endpoint, loss);
            } else {
                // It may still be moving data. The adapter's flush will show that it has stopped.
                endpoint->sever();
                is_settled = false;
            }
        }
        if (!is_settled) {
            ++index;
            continue;
        }
        unsettled_.erase(unsettled_.begin() + static_cast<ptrdiff_t>(index));
        lost_[loss.address.key] = &loss;
        engine_.counters().peers_lost += loss.has_left ? 0 : 1;
        if (on_lost) {
            on_lost(loss);
        }
    }
}

}  // namespace ib_rma
