#include "endpoint/connector.hpp"

#include <algorithm>
#include <cstdio>
#include <thread>
#include <utility>

#include "base/error.hpp"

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

Connector::Connector(const Adapter& adapter, ibv_comp_channel* channel, const Wakeup& wakeup,
                     const ConnectorConfig& config)
    : adapter_(adapter),
      wakeup_(wakeup),
      config_(config),
      random_(random_word()),
      port_(adapter, channel) {
    address_.key = random_word() | 1;
    address_.ud_qpn = port_.qpn();
    address_.port = adapter.address();
}

void Connector::add_vci(uint8_t rail, uint8_t vci, const VciSpec& spec) {
    const std::lock_guard lock(mutex_);
    vcis_[{rail, vci}] = spec;
}

Connection& Connector::open(const ProcessAddress& peer, int rank, uint8_t rail, uint8_t vci,
                            uint8_t remote_vci) {
    const std::lock_guard lock(mutex_);
    const size_t connections = connections_.size();
    Connection& connection = find_or_create(peer, rank, rail, vci, remote_vci);
    if (connections_.size() != connections) {
        send(connection);
        wakeup_.signal();
    }
    return connection;
}

void Connector::meet(std::span<const std::pair<ProcessAddress, int>> peers_and_ranks) {
    std::vector<Connection*> connections;
    for (const auto& [peer, rank] : peers_and_ranks) {
        Connection& connection = open(peer, rank, 0, 0, 0);
        const std::lock_guard lock(mutex_);
        connection.must_answer = true;
        connections.push_back(&connection);
    }
    for (const Connection* connection : connections) {
        std::unique_lock lock(mutex_);
        while (connection->state == Connection::State::kOpening && connection->must_answer) {
            if (!progress_locked()) {
                lock.unlock();
                std::this_thread::sleep_for(100us);
                lock.lock();
            }
        }
        if (connection->state == Connection::State::kFailed) {
            throw Error(connection->failure);
        }
    }
}

Connection& Connector::connection_of(uint32_t qpn) {
    const std::lock_guard lock(mutex_);
    const auto found = by_qpn_.find(qpn);
    if (found == by_qpn_.end()) {
        fail(adapter_.describe(), " reported a completion for the unknown queue pair ", qpn);
    }
    Connection& connection = *found->second;
    if (connection.connected && connection.state == Connection::State::kOpening) {
        connection.state = Connection::State::kReady;
    }
    return connection;
}

Connection& Connector::find_or_create(const ProcessAddress& peer, int rank, uint8_t rail,
                                      uint8_t vci, uint8_t remote_vci) {
    const ConnectionName name{peer.key, rail, vci, remote_vci};
    if (const auto found = connections_.find(name); found != connections_.end()) {
        return *found->second;
    }
    const VciSpec& spec = vcis_.at({rail, vci});
    auto connection = std::make_unique<Connection>();
    connection->peer = peer;
    connection->rank = rank;
    connection->remote_port = peer.port;
    connection->rail = rail;
    connection->vci = vci;
    connection->remote_vci = remote_vci;
    // Both ends can do without a further rail, and a process cannot be stopped without itself.
    connection->must_answer = rail != 0 || peer.key == address_.key;
    connection->psn = random_() & 0xffffff;
    connection->counted_at = Clock::system().now();
    try {
        check_reachable(address_.port, peer.port);
        auto [qp, granted] = spec.adapter->create_rc_qp(spec.queue_pair, Access::kAll);
        connection->qp = std::move(qp);
        connection->granted = granted;
        if (spec.adapter->limits().is_soft_roce && rail == 0) {
            connection->keepalive = std::make_unique<Keepalive>(*spec.adapter);
        }
        if (spec.queue_pair.srq == nullptr && spec.queue_pair.recv_depth != 0) {
            connection->own_receives = std::make_unique<ReceiveQueue>(
                adapter_, spec.queue_pair.recv_depth, spec.max_frame);
            connection->own_receives->start(nullptr, connection->qp.get());
        }
    } catch (const Error& error) {
        fail("cannot connect ", describe_locked(*connection), ": ", error.what());
    }
    ++counters_.connections;
    if (rail == 0) {
        by_qpn_[connection->qp->qp_num] = connection.get();
    }
    opening_.push_back(connection.get());
    return *(connections_[name] = std::move(connection));
}

Handshake Connector::message_for(const ProcessAddress& peer, uint8_t rail, uint8_t vci,
                                 uint8_t remote_vci) const {
    const VciSpec& spec = vcis_.at({rail, vci});
    Handshake message{};
    message.magic = Handshake::kMagic;
    message.rail = rail;
    message.source_vci = vci;
    message.target_vci = remote_vci;
    message.target_key = peer.key;
    message.source = address_;
    message.source_rank = config_.rank;
    message.max_frame = spec.max_frame;
    message.eager_credit = spec.eager_credit;
    host_name().copy(message.host.data(), message.host.size() - 1);
    message.port = spec.adapter->address();
    return message;
}

void Connector::send(Connection& connection, bool wants_reply) {
    Handshake message =
        message_for(connection.peer, connection.rail, connection.vci, connection.remote_vci);
    message.flags = (connection.connected ? Handshake::kCanReceive : 0) |
                    (wants_reply ? Handshake::kWantsReply : 0);
    message.qpn = connection.qp->qp_num;
    message.psn = connection.psn;
    message.keepalive_qpn = connection.keepalive ? connection.keepalive->qpn() : 0;

    bool had_buffer = true;
    if (!missing_routes_.attempt(connection.peer.port,
                                 [&] { had_buffer = port_.send(connection.peer, message); })) {
        ++counters_.handshake_unrouted;
    }
    const Clock::time_point now = Clock::system().now();
    // If no buffer is free, a completion soon wakes the service thread to try again.
    connection.repeat_at =
        now + (had_buffer ? std::clamp(connection.waited, kSoonestRepeat, kLatestRepeat)
                          : Clock::duration(1ms));
}

void Connector::give_up(Connection& connection, const std::string& cause) {
    connection.failure = concat("cannot connect ", describe_locked(connection), ": ", cause);
    connection.state = Connection::State::kFailed;
    if (connection.rail == 0) {
        lost_peers_.add({connection.peer, connection.rank, connection.failure, false});
    }
}

void Connector::handle(const Handshake& message) {
    if (!vcis_.contains({message.rail, message.target_vci})) {
        ++counters_.handshake_ignored;
        return;
    }
    const auto opening = [&]() -> Connection* {
        const auto found = connections_.find(
            {message.source.key, message.rail, message.target_vci, message.source_vci});
        return found != connections_.end() && found->second->state == Connection::State::kOpening
                   ? found->second.get()
                   : nullptr;
    };
    if (message.flags == Handshake::kRefuses) {
        if (Connection* connection = opening()) {
            connection->host = message.host.data();
            give_up(*connection, "the peer could not make its end; see its messages.");
        }
        return;
    }
    try {
        accept(message);
    } catch (const Error& error) {
        if (message.rail == 0) {
            throw;
        }
        // Both ends can do without a further rail.
        if (Connection* connection = opening()) {
            give_up(*connection, error.what());
        }
        Handshake refusal =
            message_for(message.source, message.rail, message.target_vci, message.source_vci);
        refusal.flags = Handshake::kRefuses;
        missing_routes_.attempt(message.source.port, [&] { port_.send(message.source, refusal); });
    }
}

// False if it must wait for a route. A further rail is not worth that.
bool Connector::connect(Connection& connection, const Handshake& message) {
    const auto make_ready = [&] {
        ConnectConfig config{.remote = message.port,
                             .remote_qpn = message.qpn,
                             .local_psn = connection.psn,
                             .remote_psn = message.psn,
                             .timeout = timeout_code(config_.peer_timeout)};
        if (connection.keepalive && message.keepalive_qpn != 0) {
            connection.keepalive->connect(config, message.keepalive_qpn);
            // Soft-RoCE counts the packets lost while a peer has no receive buffer as one run of
            // failures.
            connection.retries_for_ever = true;
        }
        if (connection.retries_for_ever) {
            config.retry_count = ConnectConfig::kEndlessOnSoftRoce;
        }
        vcis_.at({connection.rail, connection.vci}).adapter->connect(connection.qp.get(), config);
        // A firmware command on mlx5, whose answer holds for one queue pair once it can send.
        connection.places_in_order =
            connection.rail == 0 && connection.vci != kServiceVci &&
            connection.remote_vci != kServiceVci &&
            ibv_query_qp_data_in_order(connection.qp.get(), IBV_WR_RDMA_WRITE, 0) == 1;
        connection.connected = true;
    };
    connection.host = message.host.data();
    connection.remote_qpn = message.qpn;
    connection.remote_max_frame = message.max_frame;
    connection.remote_eager_credit = message.eager_credit;
    connection.remote_port = message.port;
    if (connection.rail != 0) {
        make_ready();
    } else if (!missing_routes_.attempt(message.port, make_ready)) {
        ++counters_.handshake_unrouted;
    }
    return connection.connected;
}

void Connector::accept(const Handshake& message) {
    Connection& connection = find_or_create(message.source, message.source_rank, message.rail,
                                            message.target_vci, message.source_vci);
    if (connection.state == Connection::State::kFailed ||
        (connection.connected && connection.remote_qpn != message.qpn)) {
        ++counters_.handshake_ignored;
        return;
    }
    if (!connection.connected && !connect(connection, message)) {
        return;
    }
    if ((message.flags & Handshake::kCanReceive) != 0) {
        connection.state = Connection::State::kReady;
    }
    const bool is_opening = connection.state == Connection::State::kOpening;
    if ((message.flags & Handshake::kWantsReply) != 0 || is_opening) {
        send(connection, is_opening);
    }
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
    const Clock::duration pause =
        std::min(now - std::exchange(connection.counted_at, now), kLongestCountedPause);
    connection.waited += pause;
    connection.unrouted = missing_routes_.reason_of(connection.peer.port) != nullptr
                              ? connection.unrouted + pause
                              : 0s;

    const bool is_limited = config_.connect_timeout != 0s;
    const std::chrono::seconds limit =
        is_limited ? config_.connect_timeout : kPeerTimeoutsOfSilence * config_.peer_timeout;
    // A peer that has been heard can be reached, and may since have left its start-up.
    if (connection.rail == 0 && connection.connected && connection.waited > config_.peer_timeout) {
        connection.must_answer = false;
    }
    if (lost_peers_.contains(connection.peer.key)) {
        give_up(connection, "the peer is lost.");
    } else if ((is_limited || connection.must_answer ? connection.waited : connection.unrouted) >
               limit) {
        give_up(connection, silence_of(connection, limit));
    } else if (connection.waited > config_.peer_timeout && !connection.must_answer &&
               connection.unrouted == 0s) {
        tell_of_wait(connection);
    }
    return connection.state == Connection::State::kOpening;
}

void Connector::run_timers() {
    std::erase_if(opening_, [](const Connection* connection) {
        return connection->state != Connection::State::kOpening;
    });
    const Clock::time_point now = Clock::system().now();
    for (Connection* connection : opening_) {
        if (now >= connection->repeat_at && keep_waiting(*connection, now)) {
            ++counters_.handshake_retries;
            send(*connection);
        }
    }
}

bool Connector::progress_locked() {
    bool arrived = false;
    for (auto packet = port_.receive(); !packet.empty(); packet = port_.receive()) {
        arrived = true;
        if (const auto message = parse_handshake(packet, address_.key)) {
            handle(*message);
        } else {
            ++counters_.handshake_ignored;
        }
    }
    if (!opening_.empty()) {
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
    if (opening_.empty()) {
        return std::nullopt;
    }
    return (*std::ranges::min_element(opening_, {}, &Connection::repeat_at))->repeat_at;
}

std::string Connector::describe_locked(const Connection& connection) const {
    return concat("rank ", config_.rank, " on ", host_name(), ", ",
                  vcis_.at({connection.rail, connection.vci}).adapter->describe(), ", to rank ",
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
    const bool has_met = known != connections_.end() && known->second->peer.key == peer.key;
    lost_peers_.add(
        {peer, rank,
         concat("the connection from ", describe_locked(has_met ? *known->second : stranger),
                " is lost: ", cause),
         false});
}

Counters Connector::counters() {
    const std::lock_guard lock(mutex_);
    return counters_;
}

void Connector::close() {
    const std::lock_guard lock(mutex_);
    opening_.clear();
    by_qpn_.clear();
    for (auto& [name, connection] : connections_) {
        connection->qp.reset();
        connection->keepalive.reset();
    }
}

}  // namespace ib_rma
