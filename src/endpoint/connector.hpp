#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <tuple>
#include <unordered_set>
#include <vector>

#include "base/counters.hpp"
#include "endpoint/connection.hpp"
#include "endpoint/handover.hpp"
#include "endpoint/lost_peers.hpp"
#include "endpoint/missing_routes.hpp"
#include "endpoint/wakeup.hpp"

namespace ib_rma {

struct ConnectorConfig {
    int rank = 0;
    std::chrono::seconds connect_timeout{};  // zero waits for ever
    std::chrono::seconds peer_timeout{};
};

// What the connector needs to make an engine's queue pairs, and tells its peers.
struct EngineSpec {
    const Adapter* adapter = nullptr;
    Interface* interface = nullptr;
    uint32_t max_frame = 0;
    uint64_t eager_credit = 0;
};

// The connection manager: makes queue pairs on demand by a handshake over datagrams, for all
// engines of a process, and moves each connection from state to state. Thread-safe.
class Connector {
public:
    // `wakeup` is signalled when next_timer() has come closer.
    Connector(Transport& transport, const Clock& clock, const Wakeup& wakeup,
              const ConnectorConfig& config);

    // Before the address is published.
    void add_engine(uint8_t rail, uint8_t vci, const EngineSpec& spec);
    const ConnectorConfig& config() const { return config_; }
    const Clock& clock() const { return clock_; }
    const ProcessAddress& address() const { return address_; }
    LostPeers& lost_peers() { return lost_peers_; }
    HandoverQueue& handovers() { return handovers_; }

    // Finds the connection, and starts to connect it if its state is unknown.
    Connection& open(const ConnectionName& name);
    // The connection that a completion came from. Traffic shows that its peer can receive.
    Connection& connection_of(uint8_t rail, uint32_t qpn);
    // For its endpoint. A move to unknown destroys the queue pair.
    void move(Connection& connection, PeerState to);
    // At the start of a job, when every rank runs: connects VCI 0 with these peers, and throws if
    // one cannot be reached.
    void meet(std::span<const std::pair<ProcessAddress, int>> peers_and_ranks);

    // Answers and repeats handshakes. True if any arrived.
    bool progress();
    // The same, unless another thread is at it.
    bool try_progress();
    // For the service thread.
    void arm() { port_->arm(); }
    std::optional<Clock::time_point> next_timer();

    // Both ends in words, for error messages.
    std::string describe(const Connection& connection);
    // For a loss that no connection has shown.
    void declare_lost(const ProcessAddress& peer, int rank, std::string_view cause);
    Counters counters();
    // Destroys every queue pair; the connections stay.
    void shut_down();

private:
    using Key = std::tuple<uint64_t, uint8_t, uint8_t, uint8_t>;

    static void set_state(Connection& connection, PeerState to);
    bool progress_locked();
    Connection& find_or_add(const ConnectionName& name);
    void start(Connection& connection);
    void handle(const Handshake& message);
    void accept(Connection& connection, const Handshake& message);
    bool connect(Connection& connection, const Handshake& message);
    void send(Connection& connection, uint8_t flags);
    void give_up(Connection& connection, const std::string& cause);
    std::string silence_of(const Connection& connection, std::chrono::seconds time) const;
    // False if the connection is given up.
    bool keep_waiting(Connection& connection, Clock::time_point now);
    void tell_of_wait(const Connection& connection);
    void run_timers();
    std::string describe_locked(const Connection& connection) const;

    const Clock& clock_;
    const Wakeup& wakeup_;
    ConnectorConfig config_;
    LostPeers lost_peers_;
    HandoverQueue handovers_{wakeup_, clock_};
    std::mutex mutex_;  // after those of a Handover or the Service, and before that of LostPeers
    std::unique_ptr<DatagramPort> port_;
    ProcessAddress address_{};
    std::map<std::pair<uint8_t, uint8_t>, EngineSpec> engines_;  // by rail and VCI
    std::map<Key, Connection> connections_;
    std::map<std::pair<uint8_t, uint32_t>, Connection*> by_qpn_;  // and rail
    std::vector<Connection*> connecting_;
    std::unordered_set<uint64_t> told_of_;  // peers, by key
    MissingRoutes missing_routes_{clock_};
    Counters counters_;
};

}  // namespace ib_rma
