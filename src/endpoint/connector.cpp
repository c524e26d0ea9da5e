#include "endpoint/connector.hpp"

#include <algorithm>
#include <cstdio>
#include <random>
#include <thread>
#include <utility>

#include "base/assert.hpp"

namespace ib_rma {
namespace {

using namespace std::chrono_literals;

// A repeat waits as long as the connection has so far, within these bounds.
constexpr Clock::duration kSoonestRepeat = 20ms;
constexpr Clock::duration kLatestRepeat = 500ms;
// A longer pause between two repeats means that this process was stopped itself.
constexpr Clock::duration kLongestCountedPause = kLatestRepeat + 100ms;
// Where silence does show a fault, it may last this many peer timeouts.
constexpr int kPeerTimeoutsOfSilence = 3;

uint64_t random_word() {
    std::random_device source;
    return uint64_t{source()} << 32 | source();
}

}  // namespace

Connector::Connector(Transport& transport, const Clock& clock, const Wakeup& wakeup,
                     const ConnectorConfig& config)
    : clock_(clock), wakeup_(wakeup), config_(config), port_(transport.open_datagram_port()) {
    address_.key = random_word() | 1;
    address_.ud_qpn = port_->qpn();
    address_.port = transport.adapter().address();
}

void Connector::add_engine(uint8_t rail, uint8_t vci, const EngineSpec& spec) {
    const std::lock_guard lock(mutex_);
    engines_[{rail, vci}] = spec;
    handovers_.make_room_for_engine();
}

void Connector::set_state(Connection& connection, PeerState to) {
    IB_RMA_ASSERT(may_follow(connection.state, to));
    connection.state = to;
}

void Connector::move(Connection& connection, PeerState to) {
    const std::lock_guard lock(mutex_);
    if (to == PeerState::kUnknown) {
        by_qpn_.erase({connection.rail, connection.qp->address().qpn});
        std::erase(connecting_, &connection);
        connection.qp.reset();
        ++connection.generation;
        ++counters_.connections_closed;
    }
    set_state(connection, to);
}

Connection& Connector::open(const ConnectionName& name) {
    const std::lock_guard lock(mutex_);
    Connection& connection = find_or_add(name);
    if (connection.state == PeerState::kUnknown) {
        start(connection);
        send(connection, Handshake::kWantsReply);
        wakeup_.signal();
    }
    return connection;
}

void Connector::meet(std::span<const std::pair<ProcessAddress, int>> peers_and_ranks) {
    std::vector<Connection*> connections;
    for (const auto& [peer, rank] : peers_and_ranks) {
        connections.push_back(&open({peer, rank}));
        const std::lock_guard lock(mutex_);
        connections.back()->handshake.must_answer = true;
    }
    for (const Connection* connection : connections) {
        std::unique_lock lock(mutex_);
        while (connection->state == PeerState::kConnecting && connection->handshake.must_answer) {
            if (!progress_locked()) {
                lock.unlock();
                std::this_thread::sleep_for(100us);
                lock.lock();
            }
        }
        if (connection->state == PeerState::kFailed) {
            throw Error(connection->failure);
        }
    }
}

Connection& Connector::connection_of(uint8_t rail, uint32_t qpn) {
    const std::lock_guard lock(mutex_);
    const auto found = by_qpn_.find({rail, qpn});
    if (found == by_qpn_.end()) {
        fail("an adapter of ", host_name(), " reported a completion for the unknown queue pair ",
             qpn);
    }
    Connection& connection = *found->second;
    if (connection.handshake.can_receive && connection.state == PeerState::kConnecting) {
        set_state(connection, PeerState::kConnected);
    }
    return connection;
}

Connection& Connector::find_or_add(const ConnectionName& name) {
    const auto [place, is_new] =
        connections_.try_emplace({name.peer.key, name.rail, name.vci, name.remote_vci});
    if (is_new) {
        static_cast<ConnectionName&>(place->second) = name;
        place->second.remote_port = name.peer.port;
    }
    return place->second;
}

void Connector::start(Connection& connection) {
    try {
        check_reachable(address_.port, connection.peer.port);
        connection.qp = engines_.at({connection.rail, connection.vci})
                            .interface->create_queue_pair(connection.peer.port);
    } catch (const Error& error) {
        fail("cannot connect ", describe_locked(connection), ": ", error.what());
    }
    ++counters_.connections;
    by_qpn_[{connection.rail, connection.qp->address().qpn}] = &connection;
    connection.handshake = {};
    // Both ends can do without a further rail, and a process cannot be stopped without itself.
    connection.handshake.must_answer = connection.rail != 0 || connection.peer.key == address_.key;
    connection.handshake.counted_at = clock_.now();
    connecting_.push_back(&connection);
    set_state(connection, PeerState::kConnecting);
}

void Connector::send(Connection& connection, uint8_t flags) {
    const EngineSpec& spec = engines_.at({connection.rail, connection.vci});
    Handshake message{};
    message.magic = Handshake::kMagic;
    message.flags = flags;
    if (flags != Handshake::kRefuses) {
        message.flags |= connection.handshake.can_receive ? Handshake::kCanReceive : 0;
        message.queue_pair = connection.qp->address();
    }
    message.rail = connection.rail;
    message.source_vci = connection.vci;
    message.target_vci = connection.remote_vci;
    message.target_key = connection.peer.key;
    message.source = address_;
    message.source_rank = config_.rank;
    message.generation = connection.generation;
    message.max_frame = spec.max_frame;
    message.eager_credit = spec.eager_credit;
    host_name().copy(message.host.data(), message.host.size() - 1);
    message.port = spec.adapter->address();

    const ProcessAddress& peer = connection.peer;
    bool had_buffer = true;
    if (!missing_routes_.attempt(peer.port, [&] {
            had_buffer = port_->send(peer.port, peer.ud_qpn, std::as_bytes(std::span(&message, 1)));
        })) {
        ++counters_.handshake_unrouted;
    }
    // If no buffer is free, a completion soon wakes the service thread to try again.
    const Clock::duration pause =
        std::clamp(connection.handshake.waited, kSoonestRepeat, kLatestRepeat);
    connection.handshake.repeat_at = clock_.now() + (had_buffer ? pause : 1ms);
}

void Connector::give_up(Connection& connection, const std::string& cause) {
    connection.failure = concat("cannot connect ", describe_locked(connection), ": ", cause);
    set_state(connection, PeerState::kFailed);
    if (connection.rail == 0) {
        lost_peers_.add({connection.peer, connection.rank, connection.failure, false});
    }
}

void Connector::handle(const Handshake& message) {
    if (!engines_.contains({message.rail, message.target_vci})) {
        ++counters_.handshake_ignored;
        return;
    }
    Connection& connection = find_or_add({message.source, message.source_rank, message.rail,
                                          message.target_vci, message.source_vci});
    connection.host = message.host.data();
    if (message.flags == Handshake::kRefuses) {
        if (connection.state == PeerState::kConnecting) {
            give_up(connection, "the peer could not make its end; see its messages.");
        }
        return;
    }
    try {
        accept(connection, message);
    } catch (const Error& error) {
        if (message.rail == 0) {
            throw;
        }
        give_up(connection, error.what());  // both ends can do without a further rail
    }
    if (connection.state == PeerState::kFailed) {
        send(connection, Handshake::kRefuses);
    }
}

void Connector::accept(Connection& connection, const Handshake& message) {
    auto& handshake = connection.handshake;
    // The later generation is repeated until the other end has closed too. That one answers
    // meanwhile, so that it does not count as silent.
    if (message.generation > connection.generation && connection.state == PeerState::kClosing) {
        send(connection, 0);
    } else if (message.generation < connection.generation) {
        handshake.waited = std::min(handshake.waited, kLatestRepeat);
    }
    if (connection.state == PeerState::kFailed || message.generation != connection.generation ||
        (connection.qp && handshake.can_receive &&
         handshake.remote_qpn != message.queue_pair.qpn)) {
        ++counters_.handshake_ignored;
        return;
    }
    if (connection.state == PeerState::kUnknown) {
        start(connection);
    }
    if (!handshake.can_receive && !connect(connection, message)) {
        return;
    }
    if ((message.flags & Handshake::kCanReceive) != 0 &&
        connection.state == PeerState::kConnecting) {
        set_state(connection, PeerState::kConnected);
    }
    if (connection.state == PeerState::kConnecting) {
        send(connection, Handshake::kWantsReply);
    } else if ((message.flags & Handshake::kWantsReply) != 0) {
        send(connection, 0);
    }
}

// False if it must wait for a route. A further rail is not worth that.
bool Connector::connect(Connection& connection, const Handshake& message) {
    const auto make_ready = [&] {
        connection.qp->connect(message.port, message.queue_pair);
        const bool has_rings = connection.rail == 0 && connection.vci != kServiceVci &&
                               connection.remote_vci != kServiceVci;
        connection.places_in_order = has_rings && connection.qp->places_in_order();
        connection.handshake.can_receive = true;
    };
    connection.handshake.remote_qpn = message.queue_pair.qpn;
    connection.remote_max_frame = message.max_frame;
    connection.remote_eager_credit = message.eager_credit;
    connection.remote_port = message.port;
    if (connection.rail != 0) {
        make_ready();
    } else if (!missing_routes_.attempt(message.port, make_ready)) {
        ++counters_.handshake_unrouted;
    }
    return connection.handshake.can_receive;
}

std::string Connector::silence_of(const Connection& connection, std::chrono::seconds time) const {
    const std::string* no_route = missing_routes_.reason_of(connection.peer.port);
    return concat("no answer in ", time.count(),
                  " s. The peer has died or is stopped, or the two ports cannot "
                  "reach each other (try ibv_ud_pingpong between the hosts, and "
                  "name adapters of one network in MPIR_CVAR_CH4_IB_RMA_ADAPTER). "
                  "To wait longer, set MPIR_CVAR_CH4_IB_RMA_CONNECT_TIMEOUT.",
                  no_route != nullptr ? " The last try: " + *no_route + "." : "");
}

void Connector::tell_of_wait(const Connection& connection) {
    if (told_of_.insert(connection.peer.key).second) {
        ++counters_.peers_silent;
        const std::string line =
            concat("ib-rma: rank ", config_.rank, ": still waiting for rank ", connection.rank,
                   " (", to_string(connection.peer.port), "), which has not answered for ",
                   config_.peer_timeout.count(),
                   " s. It may be stopped, as by a debugger. To limit such waits, set "
                   "MPIR_CVAR_CH4_IB_RMA_CONNECT_TIMEOUT.\n");
        static_cast<void>(std::fputs(line.c_str(), stderr));
    }
}

// A stopped process cannot answer, so silence alone shows nothing. Its host still answers ARP.
bool Connector::keep_waiting(Connection& connection, Clock::time_point now) {
    auto& handshake = connection.handshake;
    const Clock::duration pause =
        std::min(now - std::exchange(handshake.counted_at, now), kLongestCountedPause);
    handshake.waited += pause;
    handshake.unrouted = missing_routes_.reason_of(connection.peer.port) != nullptr
                             ? handshake.unrouted + pause
                             : 0s;

    const bool is_limited = config_.connect_timeout != 0s;
    const std::chrono::seconds limit =
        is_limited ? config_.connect_timeout : kPeerTimeoutsOfSilence * config_.peer_timeout;
    // A peer that has been heard can be reached, and may since have left its start-up.
    if (connection.rail == 0 && handshake.can_receive && handshake.waited > config_.peer_timeout) {
        handshake.must_answer = false;
    }
    if (lost_peers_.contains(connection.peer.key)) {
        give_up(connection, "the peer is lost.");
    } else if ((is_limited || handshake.must_answer ? handshake.waited : handshake.unrouted) >
               limit) {
        give_up(connection, silence_of(connection, limit));
    } else if (handshake.waited > config_.peer_timeout && !handshake.must_answer &&
               handshake.unrouted == 0s) {
        tell_of_wait(connection);
    }
    return connection.state == PeerState::kConnecting;
}

void Connector::run_timers() {
    std::erase_if(connecting_, [](const Connection* connection) {
        return connection->state != PeerState::kConnecting;
    });
    const Clock::time_point now = clock_.now();
    for (Connection* connection : connecting_) {
        if (now >= connection->handshake.repeat_at && keep_waiting(*connection, now)) {
            ++counters_.handshake_retries;
            send(*connection, Handshake::kWantsReply);
        }
    }
}

bool Connector::progress_locked() {
    bool arrived = false;
    for (auto packet = port_->receive(); !packet.empty(); packet = port_->receive()) {
        arrived = true;
        if (const auto message = parse_handshake(packet, address_.key)) {
            handle(*message);
        } else {
            ++counters_.handshake_ignored;
        }
    }
    if (!connecting_.empty()) {
        run_timers();
    }
    return arrived;
}

bool Connector::progress() {
    const std::lock_guard lock(mutex_);
    return progress_locked();
}

bool Connector::try_progress() {
    const std::unique_lock lock(mutex_, std::try_to_lock);
    return lock && progress_locked();
}

std::optional<Clock::time_point> Connector::next_timer() {
    const std::lock_guard lock(mutex_);
    const auto repeat_at = [](const Connection* each) { return each->handshake.repeat_at; };
    return connecting_.empty()
               ? std::nullopt
               : std::optional(repeat_at(std::ranges::min(connecting_, {}, repeat_at)));
}

std::string Connector::describe_locked(const Connection& connection) const {
    return concat("rank ", config_.rank, " on ", host_name(), ", ",
                  engines_.at({connection.rail, connection.vci}).adapter->describe(), ", to rank ",
                  connection.rank, connection.host.empty() ? "" : " on ", connection.host, " (",
                  to_string(connection.remote_port), ")");
}

std::string Connector::describe(const Connection& connection) {
    const std::lock_guard lock(mutex_);
    return describe_locked(connection);
}

void Connector::declare_lost(const ProcessAddress& peer, int rank, std::string_view cause) {
    const std::lock_guard lock(mutex_);
    // Only a handshake tells the peer's host.
    const auto known = connections_.lower_bound({peer.key, 0, 0, 0});
    Connection stranger;
    stranger.rank = rank;
    stranger.remote_port = peer.port;
    const bool has_met = known != connections_.end() && known->second.peer.key == peer.key;
    lost_peers_.add(
        {peer, rank,
         concat("the connection from ", describe_locked(has_met ? known->second : stranger),
                " is lost: ", cause),
         false});
}

Counters Connector::counters() {
    const std::lock_guard lock(mutex_);
    return counters_;
}

void Connector::shut_down() {
    const std::lock_guard lock(mutex_);
    connecting_.clear();
    by_qpn_.clear();
    for (auto& [name, connection] : connections_) {
        connection.qp.reset();
    }
}

}  // namespace ib_rma
