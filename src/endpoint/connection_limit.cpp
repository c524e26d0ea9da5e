// The part of ConnectionManager that decides who has a queue pair.
#include "endpoint/engine.hpp"

namespace ib_rma {
namespace {

using namespace std::chrono_literals;

// A new connection gets this long to carry what it was made for.
constexpr Clock::duration kLeastIdle = 1ms;
// DC serves a peer nearly as well, so only one that has ceased to be busy makes way for another.
constexpr Clock::duration kLeastIdleWithDc = 1s;
// One that takes longer to close has a stopped peer, so another is closed as well.
constexpr Clock::duration kLongestClosing = 100ms;

}  // namespace

bool ConnectionManager::create_queue_pair(Endpoint& endpoint, bool is_half_open, bool is_optional) {
    std::unique_ptr<QueuePair> qp;
    if (budget_.take(*share_, is_half_open, !is_optional)) {
        try {
            check_reachable(engine_.connector().address().port, endpoint.peer().port);
            qp = engine_.interface().create_queue_pair(endpoint.peer().port);
        } catch (const Error& error) {
            const bool can_close = budget_.take_back(*share_, is_half_open);
            const bool is_shortage = dynamic_cast<const OutOfQueuePairs*>(&error) != nullptr;
            if (engine_.config().rail != 0) {
                give_up(endpoint, error.what());
            } else if (!is_shortage || !(can_close || is_optional)) {
                fail("cannot connect ", endpoint.describe(), ": ", error.what());
            }
        }
    }
    if (!qp) {
        if (is_optional) {
            make_room(1, kLeastIdleWithDc);
        }
        return false;
    }
    RcState& rc = endpoint.activate().rc;
    rc.qp = std::move(qp);
    rc.remote_port = endpoint.peer().port;
    rc.is_optional = is_optional;
    rc.is_half_open = is_half_open;
    half_open_ += is_half_open ? 1 : 0;
    with_queue_pair_.push_back(&endpoint);
    engine_.set_owner(rc.qp->address().qpn, &endpoint);
    engine_.resources.credits->add_connection();
    ++engine_.counters().connections;
    begin_handshake(endpoint);
    return true;
}

void ConnectionManager::end_half_open(RcState& rc) {
    if (std::exchange(rc.is_half_open, false)) {
        --half_open_;
        budget_.end_half_open(*share_);
    }
}

void ConnectionManager::destroy_queue_pair(Endpoint& endpoint) {
    Connection& connection = endpoint.connection();
    end_half_open(connection.rc);
    engine_.set_owner(connection.rc.qp->address().qpn, nullptr);
    connection.rc = {};
    connection.state = PeerState::kUnknown;
    std::erase(with_queue_pair_, &endpoint);
    std::erase(connecting_, &endpoint);
    engine_.resources.credits->remove_connection();
    budget_.give_back(*share_);
    endpoint.enlist();
    if (is_short_) {
        serve_queues();
    }
}

void ConnectionManager::promote(Endpoint& endpoint) {
    if (half_open_ < budget_.most_half_open() && create_queue_pair(endpoint, true, true)) {
        send(endpoint, true);
    }
}

// These two are false if there is none to serve, or no queue pair for it.
bool ConnectionManager::serve_request() {
    if (requests_.empty()) {
        return false;
    }
    const Request request = requests_.front();
    Endpoint& endpoint = *request.endpoint;
    if (!endpoint.has_failed() && !endpoint.connection().rc.qp &&
        !create_queue_pair(endpoint, false, false) && !endpoint.has_failed()) {
        return false;
    }
    requests_.pop_front();
    endpoint.has_request_queued = false;
    if (endpoint.state() == PeerState::kConnecting && connect(request)) {
        send(endpoint, true);
    }
    return true;
}

bool ConnectionManager::serve_opening() {
    if (opening_.empty()) {
        return false;
    }
    Endpoint& endpoint = *opening_.front();
    if (endpoint.state() == PeerState::kQueued) {
        if (half_open_ < budget_.most_half_open() && create_queue_pair(endpoint, true, false)) {
            send(endpoint, true);
        } else if (!endpoint.has_failed()) {
            return false;
        }
    }
    opening_.pop_front();
    return true;
}

void ConnectionManager::serve_queues() {
    // In turns, so that a rank which everyone wants can still answer.
    for (bool served = true; served;) {
        const bool opens_first = engine_.counters().connections % 2 == 0;
        served =
            opens_first ? serve_opening() || serve_request() : serve_request() || serve_opening();
    }
    const size_t wanted =
        requests_.size() + std::min<size_t>(opening_.size(), budget_.most_half_open() - half_open_);
    if (std::exchange(is_short_, wanted != 0) && wanted == 0) {
        budget_.stop_waiting(*share_);
    }
    if (budget_.is_asked(*share_)) {
        make_room(1, engine_.has_dc() ? kLeastIdleWithDc : kLeastIdle);
    }
    if (is_short_) {
        make_room(std::min(wanted, 1 + with_queue_pair_.size() / 4), kLeastIdle);
    }
}

void ConnectionManager::note_activity(Clock::time_point now) {
    for (const Endpoint* endpoint : with_queue_pair_) {
        RcState& rc = endpoint->connection().rc;
        if (endpoint->state() == PeerState::kConnected &&
            std::exchange(rc.seen_activity, endpoint->activity()) != endpoint->activity()) {
            rc.active_at = std::max(rc.active_at, now);
        }
    }
}

// Closes connections until so many are closing.
void ConnectionManager::make_room(size_t wanted, Clock::duration least_idle) {
    const Clock::time_point now = engine_.clock().now();
    // A busy one is closed too, if there is no other way to reach the peers that wait.
    note_activity(now - kLeastIdle);
    std::vector<Endpoint*> candidates;
    retry_at_ = now + kLongestClosing;
    for (Endpoint* endpoint : with_queue_pair_) {
        const Clock::time_point active_at = endpoint->connection().rc.active_at;
        if (endpoint->state() == PeerState::kClosing) {
            wanted -= wanted != 0 && now - active_at < kLongestClosing ? 1 : 0;
        } else if (endpoint->state() == PeerState::kConnected && now - active_at >= least_idle) {
            candidates.push_back(endpoint);
        } else if (endpoint->state() == PeerState::kConnected) {
            retry_at_ = std::min(retry_at_, active_at + least_idle);
        }
    }
    // A neighbour's is how this rank would notice that it has died.
    const auto worth = [](const Endpoint* endpoint) {
        return std::tuple(!endpoint->is_clear(), bool{endpoint->is_watched_by_peer},
                          endpoint->connection().rc.active_at);
    };
    wanted = std::min(wanted, candidates.size());
    std::ranges::partial_sort(candidates, candidates.begin() + static_cast<ptrdiff_t>(wanted), {},
                              worth);
    for (Endpoint* endpoint : std::span(candidates).first(wanted)) {
        endpoint->close();
    }
}

}  // namespace ib_rma
