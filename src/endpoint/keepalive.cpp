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
// A peer that has said goodbye may still be sending that on other queue pairs.
constexpr std::chrono::milliseconds kTimeToLeave{250};

// What the request with this sequence number was doing, in words.
const char* operation_at(Endpoint& endpoint, uint64_t sequence) {
    const auto is_it = [&](uint64_t other) { return static_cast<uint32_t>(other - sequence) == 0; };
    if (sequence != 0 && is_it(endpoint.connection().last_probe)) {
        return "a check that the awaited peer is alive";
    }
    for (const Completion& waiter : endpoint.connection().sends.waiters()) {
        if (is_it(waiter.sequence)) {
            return waiter.operation();
        }
    }
    return endpoint.remote_vci() == kServiceVci ? "a one-sided operation" : "a send";
}

bool counts_rnr_as_retry(const Engine& engine) {
    return engine.has_adapter() && engine.adapter().limits().counts_rnr_as_retry;
}

bool may_stall(const Endpoint* endpoint) {
    const SendQueue& sends = endpoint->connection().sends;
    return !endpoint->has_failed() && sends.awaits_completion() &&
           sends.queue_pair()->retries_for_ever();
}

}  // namespace

void Keepalive::attend() {
    if (engine_.connector().lost_peers().count() != noticed_ || !unsettled_.empty()) [[unlikely]] {
        settle();
    }
    const uint8_t last_second = second();
    const Clock::time_point now = now_ = engine_.clock().coarse_now();
    if (second() != last_second) [[unlikely]] {
        engine_.connections().note_activity(now);
    }
    if (!failed_.empty()) [[unlikely]] {
        release_failed();
    }
    if (now >= review_at_) [[unlikely]] {
        const Clock::duration interval = engine_.config().probe_interval;
        const bool is_first = review_at_ == Clock::time_point();
        review_at_ = interval.count() != 0 ? now + interval : Clock::time_point::max();
        if (!is_first) {
            review();
        }
    }
    if (now >= check_stalls_at_) [[unlikely]] {
        check_stalls();
    }
}

bool Keepalive::needs_timer() {
    return !failed_.empty() || (counts_rnr_as_retry(engine_) &&
                                std::ranges::any_of(engine_.connections().connected(), may_stall));
}

void Keepalive::check_stalls() {
    if (engine_.has_adapter() && !counts_rnr_as_retry(engine_)) {
        check_stalls_at_ = Clock::time_point::max();
        return;
    }
    check_stalls_at_ = now_ + kStallInterval;
    if (std::ranges::any_of(engine_.connections().connected(), may_stall)) {
        engine_.poll_all_arrived();
        for (Endpoint* endpoint : engine_.connections().connected()) {
            if (may_stall(endpoint)) {
                check_stall(*endpoint);
            }
        }
    }
}

void Keepalive::check_stall(Endpoint& endpoint) {
    Connection& seen = endpoint.connection();
    SendQueue& sends = seen.sends;
    seen.stalls =
        std::exchange(seen.completed, sends.completed()) == sends.completed() ? seen.stalls + 1 : 0;
    if (seen.stalls <= kQuietStalls) {
        return;
    }
    ++engine_.counters().roll_calls;
    if (sends.queue_pair()->probe_on_keepalive_qp()) {
        return;
    }
    if (!endpoint.is_closed_at_both_ends()) {
        lost_peers().add(
            {endpoint.peer(), endpoint.rank(),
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
    engine_.review_inbox();
    const uint64_t arrivals = engine_.arrivals();
    is_idle_ = std::exchange(reviewed_arrivals_, arrivals) == arrivals;
    contacts_left_ = is_idle_ ? kContactsPerReview : 1;
    watches_left_ = std::min(engine_.endpoints().size(), kWatchesPerReview);
    ++reviews_;
    for (const auto& listener : on_review) {
        listener();
    }
}

void Keepalive::watch(const ProcessAddress& peer, int rank, uint8_t remote_vci) {
    if (Endpoint* known = engine_.endpoints().find(peer.key, remote_vci)) {
        known->watch();
    } else if (loss_of(peer.key) == nullptr && may_make_contact()) {
        // Its first probe, or the handshake for that, leaves now.
        engine_.connect(peer, rank, remote_vci).probe();
    }
}

void Keepalive::watch_all() {
    for (; watches_left_ != 0; --watches_left_) {
        // One for RMA outlives its windows, and gets no goodbye. Those in use are the RMA layer's.
        Endpoint& next = engine_.endpoints()[next_watched_++ % engine_.endpoints().size()];
        if (next.remote_vci() != kServiceVci && (!next.is_idle() || next.was_used())) {
            next.watch();
        }
    }
}

LostPeers& Keepalive::lost_peers() {
    return engine_.config().rail != 0 ? own_ : engine_.connector().lost_peers();
}

const std::string& Keepalive::reason_of(uint64_t key) {
    const LostPeer* loss = lost_peers().find(key);
    return (loss != nullptr ? loss : engine_.connector().lost_peers().find(key))->reason;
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
    engine_.connector().lost_peers().add({from.peer(), from.rank(),
                                          concat("the connection from ", from.describe(),
                                                 " is closed: that rank has called MPI_Finalize."),
                                          true});
}

void Keepalive::break_off(Endpoint& endpoint, std::string reason) {
    fail(endpoint, lost_peers().add({endpoint.peer(), endpoint.rank(), std::move(reason), false}));
}

void Keepalive::release_failed() {
    for (size_t index = 0; index < failed_.size();) {
        const auto [endpoint, due] = failed_[index];
        if (now_ < due) {
            ++index;
            continue;
        }
        failed_.erase(failed_.begin() + static_cast<ptrdiff_t>(index));
        Connection& connection = endpoint->connection();
        if (connection.initiator) {
            engine_.initiators().destroy(std::move(connection.initiator));
        }
        if (connection.rc.qp) {
            connection.rc.qp->disconnect();
            engine_.connections().destroy_queue_pair(*endpoint);
        }
        engine_.poll_all_arrived();  // what they have left, before its entries go to others
        endpoint->release_failed();
    }
}

void Keepalive::fail(Endpoint& endpoint, const LostPeer& cause) {
    if (!endpoint.is_idle()) {
        failed_.emplace_back(&endpoint, cause.has_left ? engine_.clock().coarse_now() + kTimeToLeave
                                                       : Clock::time_point());
    }
    engine_.fail(endpoint, cause.has_left);
    for (const auto& listener : on_broken) {
        listener(endpoint);
    }
}

void Keepalive::settle() {
    LostPeers& lost_peers = engine_.connector().lost_peers();
    while (noticed_ != lost_peers.count()) {
        unsettled_.push_back(&lost_peers.at(noticed_++));
        engine_.mark_inbox();
        engine_.poll_all_arrived();
    }
    if (!engine_.drain_inbox_to_mark()) {
        return;
    }
    for (size_t index = 0; index < unsettled_.size();) {
        const LostPeer& loss = *unsettled_[index];
        bool is_settled = true;
        // A copy, since a listener may add to the table.
        std::vector<Endpoint*> endpoints;
        for (Endpoint& endpoint : engine_.endpoints().with_peer(loss.address.key)) {
            endpoints.push_back(&endpoint);
        }
        for (Endpoint* endpoint : endpoints) {
            if (endpoint->has_failed()) {
                continue;
            }
            SendQueue& sends = endpoint->connection().sends;
            if ((loss.has_left && sends.waiters().empty()) || sends.queue_pair() == nullptr) {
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
