#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <span>
#include <tuple>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "base/counters.hpp"
#include "endpoint/connection.hpp"
#include "endpoint/datagram_port.hpp"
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

// Makes RC queue pairs on demand, for all engines of a process. Thread-safe.
class Connector {
public:
    // `wakeup` is signalled when next_timer() has come closer.
    Connector(const Adapter& adapter, ibv_comp_channel* channel, const Wakeup& wakeup,
              const ConnectorConfig& config);

    // Before the address is published.
    void add_vci(uint8_t rail, uint8_t vci, const VciSpec& spec);
    const ConnectorConfig& config() const { return config_; }
    const ProcessAddress& address() const { return address_; }
    ibv_cq* cq() const { return port_.cq(); }
    LostPeers& lost_peers() { return lost_peers_; }
    HandoverQueue& handovers() { return handovers_; }

    // Finds the connection, or starts to make it.
    Connection& open(const ProcessAddress& peer, int rank, uint8_t rail, uint8_t vci,
                     uint8_t remote_vci);
    // The connection that a completion came from. Traffic shows that its peer is ready.
    Connection& connection_of(uint32_t qpn);
    // At the start of a job, when every rank runs: makes the connections of VCI 0 with these peers,
    // and throws if one cannot be reached.
    void meet(std::span<const std::pair<ProcessAddress, int>> peers_and_ranks);

    // Answers and repeats handshakes. True if any arrived.
    bool progress();
    // The same, unless another thread is at it.
    bool try_progress();
    std::optional<Clock::time_point> next_timer();

    // Both ends in words, for error messages.
    std::string describe(const Connection& connection);
    // For a loss that no connection has shown.
    void declare_lost(const ProcessAddress& peer, int rank, std::string_view cause);
    Counters counters();
    // Destroys every queue pair; the connections stay.
    void close();

private:
    using ConnectionName = std::tuple<uint64_t, uint8_t, uint8_t, uint8_t>;

    bool progress_locked();
    Connection& find_or_create(const ProcessAddress& peer, int rank, uint8_t rail, uint8_t vci,
                               uint8_t remote_vci);
    void handle(const Handshake& message);
    void accept(const Handshake& message);
    Handshake message_for(const ProcessAddress& peer, uint8_t rail, uint8_t vci,
                          uint8_t remote_vci) const;
    void send(Connection& connection, bool wants_reply = true);
    bool connect(Connection& connection, const Handshake& message);
    void give_up(Connection& connection, const std::string& cause);
    std::string silence_of(const Connection& connection, std::chrono::seconds time) const;
    // False if the connection is given up.
    bool keep_waiting(Connection& connection, Clock::time_point now);
    void tell_of_wait(const Connection& connection);
    void run_timers();
    std::string describe_locked(const Connection& connection) const;

    const Adapter& adapter_;
    const Wakeup& wakeup_;
    ConnectorConfig config_;
    LostPeers lost_peers_;
    HandoverQueue handovers_{wakeup_};
    std::mutex mutex_;
    std::mt19937_64 random_;
    DatagramPort port_;
    ProcessAddress address_{};
    std::map<std::pair<uint8_t, uint8_t>, VciSpec> vcis_;  // by rail and VCI
    std::map<ConnectionName, std::unique_ptr<Connection>> connections_;
    std::unordered_map<uint32_t, Connection*> by_qpn_;  // of rail 0
    std::vector<Connection*> opening_;
    std::unordered_set<uint64_t> told_of_;  // peers, by key
    MissingRoutes missing_routes_;
    Counters counters_;
};

}  // namespace ib_rma
