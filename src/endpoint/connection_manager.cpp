// The handshake. connection_limit.cpp has what happens when queue pairs run short.
#include "endpoint/connection_manager.hpp"

#include "endpoint/engine.hpp"

namespace ib_rma {
namespace {

using namespace std::chrono_literals;

// The pause before a repeat doubles, within these bounds.
constexpr Clock::duration kSoonestRepeat = 20ms;
constexpr Clock::duration kLatestRepeat = 500ms;
// A longer pause between two repeats means that this process was stopped itself.
constexpr Clock::duration kLongestCountedPause = kLatestRepeat + 100ms;
// Where silence does show a fault, it may last this many peer timeouts.
constexpr int kPeerTimeoutsOfSilence = 3;
// A peer that is silent for so long holds up no other.
constexpr Clock::duration kLongestTurn = 1s;
constexpr size_t kLongestInbox = 1024;

// Numbers come back into use, but hardly with the same random packet number.
bool is_same(const QueuePairAddress& left, const QueuePairAddress& right) {
    return left.qpn == right.qpn && left.psn == right.psn;
}

bool names_own(const Handshake& message, const RcState& rc) {
    return rc.qp && is_same(message.named, rc.qp->address());
}

}  // namespace

ConnectionManager::ConnectionManager(Engine& engine)
    : engine_(engine), budget_(engine.connector().budget()) {}

void ConnectionManager::attach() {
    share_ = &budget_.add_share(engine_.handover(), engine_.has_dc());
}

void ConnectionManager::post(const Handshake& message) {
    {
        const std::lock_guard lock(mutex_);
        if (message.kind != Kind::kNudge && inbox_.size() < kLongestInbox) {
            inbox_.push_back(message);
        }
    }
    engine_.handover().note_mail();
}

void ConnectionManager::open(Endpoint& endpoint) {
    Connection& connection = endpoint.connection();
    connection.rc.is_optional = false;
    if (connection.state != PeerState::kUnknown) {
        return;
    }
    if (endpoint.peer().dc_target == Endpoint::kUnknownDcTarget) {
        begin_handshake(endpoint);
        send(endpoint, true);
    } else {
        connection.state = PeerState::kQueued;
        opening_.push_back(&endpoint);
        if (!is_short_) {
            serve_queues();
        }
        engine_.counters().connections_queued += connection.state == PeerState::kQueued ? 1 : 0;
    }
    note_busy();
}

void ConnectionManager::demand_answer(Endpoint& endpoint) {
    Connection& connection = endpoint.activate();
    if (connection.state == PeerState::kUnknown && endpoint.reaches_by_dc()) {
        promote(endpoint);
        if (connection.state == PeerState::kUnknown) {
            begin_handshake(endpoint);
            send(endpoint, true);
        }
    } else if (connection.state == PeerState::kUnknown) {
        open(endpoint);
    }
    connection.rc.must_answer = true;
}

void ConnectionManager::begin_handshake(Endpoint& endpoint) {
    Connection& connection = endpoint.activate();
    connection.state = PeerState::kConnecting;
    // Both ends can do without a further rail, and a process cannot be stopped without itself.
    connection.rc.must_answer |=
        engine_.config().rail != 0 || endpoint.peer().key == engine_.connector().address().key;
    connection.rc.counted_at = engine_.clock().now();
    connection.rc.pause = kSoonestRepeat;
    connecting_.push_back(&endpoint);
    note_busy();
}

Handshake ConnectionManager::message_for(const Endpoint& endpoint, Kind kind) const {
    Handshake message{};
    message.kind = kind;
    message.rail = engine_.config().rail;
    message.source_vci = engine_.config().vci;
    message.target_vci = endpoint.remote_vci();
    message.source = engine_.address();
    message.port = engine_.adapter().address();
    return message;
}

void ConnectionManager::answer(const Endpoint& endpoint, Kind kind, const Handshake& question) {
    Handshake message = message_for(endpoint, kind);
    message.queue_pair = question.named;
    message.named = question.queue_pair;
    engine_.connector().send(endpoint.peer(), message);
}

void ConnectionManager::send(Endpoint& endpoint, bool wants_reply) {
    RcState& rc = endpoint.connection().rc;
    Handshake message = message_for(endpoint, rc.qp ? Kind::kConnect : Kind::kLookUp);
    message.wants_reply = wants_reply ? 1 : 0;
    message.is_optional = rc.is_optional ? 1 : 0;
    message.queue_pair = rc.qp ? rc.qp->address() : QueuePairAddress{};
    message.named = rc.remote;
    const bool had_buffer = engine_.connector().send(endpoint.peer(), message);
    rc.repeat_at = engine_.clock().now() + (had_buffer ? rc.pause : 1ms);
}

bool ConnectionManager::nudge(Endpoint& endpoint) {
    if (endpoint.is_local()) {
        endpoint.nudge_local();
        return true;
    }
    // Only the acknowledgement of the close frame is missing. The peer may have gone on.
    if (endpoint.is_closed_at_both_ends()) {
        send(endpoint, false);
        return true;
    }
    const bool was_sent =
        engine_.connector().send(endpoint.peer(), message_for(endpoint, Kind::kNudge));
    engine_.counters().nudges += was_sent ? 1 : 0;
    return was_sent;
}

void ConnectionManager::give_up(Endpoint& endpoint, const std::string& cause) {
    std::erase(connecting_, &endpoint);
    engine_.keepalive().break_off(endpoint,
                                  concat("cannot connect ", endpoint.describe(), ": ", cause));
}

void ConnectionManager::handle(const Handshake& message) {
    Endpoint& endpoint = engine_.accept(message.source, message.source_rank, message.source_vci);
    endpoint.has_answered = true;
    if (endpoint.state() == PeerState::kConnecting && !endpoint.connection().rc.qp &&
        message.kind != Kind::kRefuses) {
        std::erase(connecting_, &endpoint);  // it has what it was looking up
        endpoint.connection().state = PeerState::kUnknown;
        endpoint.connection().rc = {};
        endpoint.enlist();
    }
    RcState& rc = endpoint.connection().rc;
    const bool is_connecting = endpoint.state() == PeerState::kConnecting;
    const bool is_answer = is_connecting && names_own(message, rc);
    if (message.kind == Kind::kRefuses && is_connecting) {
        give_up(endpoint, "the peer could not make its end; see its messages.");
    } else if (message.kind == Kind::kConnect || message.kind == Kind::kLookUp) {
        if (!endpoint.has_failed()) {
            message.kind == Kind::kConnect ? on_connect(endpoint, message)
                                           : answer(endpoint, Kind::kFound, message);
        }
        if (endpoint.has_failed()) {
            answer(endpoint, Kind::kRefuses, message);
        }
    } else if (message.kind == Kind::kWait && is_answer) {
        rc.waited = {};
    } else if (message.kind == Kind::kDeclined && is_answer && rc.remote.qpn == 0) {
        ++engine_.counters().connections_declined;
        endpoint.on_declined();
        destroy_queue_pair(endpoint);
    } else if (message.kind == Kind::kGone && is_answer && is_same(message.queue_pair, rc.remote)) {
        destroy_queue_pair(endpoint);
    } else if (message.kind == Kind::kGone && endpoint.is_closed_at_both_ends() &&
               !endpoint.has_failed() && names_own(message, rc)) {
        endpoint.sever();
    } else if (message.kind != Kind::kFound) {
        ++engine_.counters().handshake_ignored;
    }
}

void ConnectionManager::on_connect(Endpoint& endpoint, const Handshake& message) {
    const bool names_any = message.named.qpn != 0;
    if (names_any && !names_own(message, endpoint.connection().rc)) {
        ++engine_.counters().handshake_ignored;
        answer(endpoint, Kind::kGone, message);
        return;
    }
    const Request request{&endpoint, message.queue_pair, message.port};
    if (!endpoint.connection().rc.qp && message.is_optional == 0) {
        if (!endpoint.has_request_queued) {
            endpoint.has_request_queued = true;
            requests_.push_back(request);
            serve_queues();
        }
        if (endpoint.has_request_queued) {
            answer(endpoint, Kind::kWait, message);
        }
        return;
    }
    if (!endpoint.connection().rc.qp && !create_queue_pair(endpoint, false, true)) {
        answer(endpoint, Kind::kDeclined, message);
        return;
    }
    if (const QueuePairAddress& remote = endpoint.connection().rc.remote;
        remote.qpn != 0 && !is_same(remote, message.queue_pair)) {
        // The peer has gone on to its next queue pair, or this is one that it had before.
        ++engine_.counters().handshake_ignored;
        answer(endpoint, Kind::kWait, message);
        return;
    }
    if (!connect(request)) {
        return;
    }
    if (names_any) {
        confirm(endpoint);
    }
    const bool is_connecting = endpoint.state() == PeerState::kConnecting;
    if (is_connecting || message.wants_reply != 0) {
        send(endpoint, is_connecting);
    }
}

// False if it must wait for a route. A further rail is not worth that, nor any other failure.
bool ConnectionManager::connect(const Request& request) {
    Endpoint& endpoint = *request.endpoint;
    RcState& rc = endpoint.connection().rc;
    if (rc.remote.qpn != 0) {
        return true;
    }
    const EngineConfig& config = engine_.config();
    rc.remote_port = request.port;
    const auto make_ready = [&] {
        rc.qp->connect(request.port, request.queue_pair);
        rc.places_in_order =
            config.rings != 0 && endpoint.remote_vci() != kServiceVci && rc.qp->places_in_order();
        rc.remote = request.queue_pair;
    };
    if (config.rail == 0) {
        if (!engine_.connector().attempt_route(request.port, make_ready)) {
            return false;
        }
    } else {
        try {
            make_ready();
        } catch (const Error& error) {
            give_up(endpoint, error.what());
            return false;
        }
    }
    end_half_open(rc);
    rc.waited = {};
    return true;
}

void ConnectionManager::confirm(Endpoint& endpoint) {
    RcState& rc = endpoint.connection().rc;
    if (endpoint.state() != PeerState::kConnecting || rc.remote.qpn == 0) {
        return;
    }
    std::erase(connecting_, &endpoint);
    // A driver makes one queue pair at a time, for all ranks of its node.
    for (const Endpoint* other : connecting_) {
        if (other->peer().port == endpoint.peer().port) {
            other->connection().rc.waited = {};
        }
    }
    rc.active_at = engine_.clock().now();
    endpoint.on_connected();
}

// A stopped process cannot answer, so silence alone shows nothing. Its host still answers ARP.
bool ConnectionManager::keep_waiting(Endpoint& endpoint, Clock::time_point now) {
    Connector& connector = engine_.connector();
    const ConnectorConfig& config = connector.config();
    RcState& rc = endpoint.connection().rc;
    const Clock::duration pause =
        std::min(now - std::exchange(rc.counted_at, now), kLongestCountedPause);
    const std::string no_route = connector.why_no_route(endpoint.peer().port);
    rc.waited += pause;
    rc.unrouted = no_route.empty() ? 0s : rc.unrouted + pause;

    const bool is_limited = config.connect_timeout != 0s;
    const std::chrono::seconds limit =
        is_limited ? config.connect_timeout : kPeerTimeoutsOfSilence * config.peer_timeout;
    // A peer that has been heard can be reached, and may since have left its start-up.
    if (engine_.config().rail == 0 && rc.remote.qpn != 0 && rc.waited > config.peer_timeout) {
        rc.must_answer = false;
    }
    if (connector.lost_peers().find(endpoint.peer().key) != nullptr) {
        give_up(endpoint, "the peer is lost.");
    } else if (rc.is_optional && !rc.must_answer) {
        return true;  // nothing waits for it
    } else if ((is_limited || rc.must_answer ? rc.waited : rc.unrouted) > limit) {
        give_up(endpoint, concat("no answer in ", limit.count(),
                                 " s. The peer has died or is stopped, or the two ports cannot "
                                 "reach each other (try ibv_ud_pingpong between the hosts, and "
                                 "name adapters of one network in MPIR_CVAR_CH4_IB_RMA_ADAPTER). "
                                 "To wait longer, set MPIR_CVAR_CH4_IB_RMA_CONNECT_TIMEOUT.",
                                 no_route.empty() ? "" : " The last try: " + no_route + "."));
    } else if (rc.waited > config.peer_timeout && !rc.must_answer && rc.unrouted == 0s) {
        connector.tell_of_wait(endpoint.peer(), endpoint.rank());
    }
    return !endpoint.has_failed();
}

// If it still has something to send, it then joins the end of the queue.
void ConnectionManager::make_way(Endpoint& endpoint) {
    RcState& rc = endpoint.connection().rc;
    const std::pair times(rc.waited, rc.unrouted);
    destroy_queue_pair(endpoint);
    std::tie(rc.waited, rc.unrouted) = times;
}

void ConnectionManager::run_timers() {
    std::erase_if(connecting_, std::mem_fn(&Endpoint::has_failed));
    const Clock::time_point now = engine_.clock().now();
    // Backwards, since one that is given up leaves the list.
    for (size_t index = connecting_.size(); index-- != 0;) {
        Endpoint& endpoint = *connecting_[index];
        RcState& rc = endpoint.connection().rc;
        if (now >= rc.repeat_at && keep_waiting(endpoint, now)) {
            if (rc.is_half_open && rc.waited > kLongestTurn && rc.pause == kLatestRepeat &&
                !rc.must_answer && !opening_.empty()) {
                make_way(endpoint);
                continue;
            }
            ++engine_.counters().handshake_retries;
            rc.pause = std::min(2 * rc.pause, kLatestRepeat);
            send(endpoint, true);
        }
    }
}

bool ConnectionManager::progress() {
    if (share_ == nullptr) {
        return false;
    }
    std::vector<Handshake> messages;
    {
        const std::lock_guard lock(mutex_);
        messages.swap(inbox_);
    }
    for (const Handshake& message : messages) {
        handle(message);
    }
    serve_queues();
    run_timers();
    note_busy();
    return !messages.empty();
}

void ConnectionManager::note_busy() {
    const bool is_busy = !connecting_.empty() || !requests_.empty() || !opening_.empty();
    if (std::exchange(is_busy_, is_busy) != is_busy) {
        is_busy ? engine_.handover().begin_work() : engine_.handover().end_work();
    }
}

std::optional<Clock::time_point> ConnectionManager::next_timer() const {
    std::optional<Clock::time_point> next = is_short_ ? std::optional(retry_at_) : std::nullopt;
    for (const Endpoint* endpoint : connecting_) {
        next = earlier(next, endpoint->connection().rc.repeat_at);
    }
    return next;
}

}  // namespace ib_rma
