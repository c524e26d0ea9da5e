#pragma once

#include <map>
#include <mutex>
#include <unordered_map>
#include <unordered_set>

#include "base/counters.hpp"
#include "endpoint/lost_peers.hpp"
#include "endpoint/missing_routes.hpp"
#include "endpoint/queue_pair_budget.hpp"
#include "endpoint/wakeup.hpp"

namespace ib_rma {

class ConnectionManager;

struct ConnectorConfig {
    int rank = 0;
    std::chrono::seconds connect_timeout{};  // zero waits for ever
    std::chrono::seconds peer_timeout{};
    uint32_t max_frame = kLeastMaxFrame;
    bool takes_eager = true;
};

// What the engines of a process share for making contact: its address, its datagram port, its
// budget of queue pairs and the peers that it has lost. Thread-safe.
class Connector {
public:
    // `wakeup` is the service thread's.
    Connector(const Clock& clock, const Wakeup& wakeup, const ConnectorConfig& config);
    // Until then its address has only a key. No other thread may use it meanwhile.
    void attach(Transport& transport, uint32_t connections);

    // Before the address is published.
    void add_engine(uint8_t rail, uint8_t vci, ConnectionManager& manager, uint32_t dc_target);
    const ConnectorConfig& config() const { return config_; }
    const Clock& clock() const { return clock_; }
    const Wakeup& wakeup() const { return wakeup_; }
    const ProcessAddress& address() const { return address_; }
    LostPeers& lost_peers() { return lost_peers_; }
    QueuePairBudget& budget() { return budget_; }

    // Gives the datagrams that have arrived to their engines. True if there were any.
    bool progress();
    // The same, unless another thread is at it.
    bool try_progress();
    // For the service thread.
    void arm() {
        if (port_) {
            port_->arm();
        }
    }
    // Fills in what all of a process's have in common. False if there is no buffer for it now.
    bool send(const ProcessAddress& peer, Handshake message);

    // Runs a step that may throw NoRoute, unless it is too soon. True if the step succeeded.
    template <class Step>
    bool attempt_route(const PortAddress& port, const Step& step) {
        const std::lock_guard lock(mutex_);
        const bool succeeded = missing_routes_.attempt(port, step);
        counters_.handshake_unrouted += succeeded ? 0 : 1;
        return succeeded;
    }
    // Empty unless the last search for a route failed.
    std::string why_no_route(const PortAddress& port);

    // Both ends in words, for error messages.
    std::string describe(const Adapter& adapter, const ProcessAddress& peer, int rank,
                         const PortAddress& port);
    // Says once for each peer that it has not answered.
    void tell_of_wait(const ProcessAddress& peer, int rank);
    // For a loss that no connection has shown.
    void declare_lost(const ProcessAddress& peer, int rank, std::string_view cause);
    Counters counters();

private:
    bool progress_locked();

    const Adapter* adapter_ = nullptr;
    const Clock& clock_;
    const Wakeup& wakeup_;
    ConnectorConfig config_;
    LostPeers lost_peers_{&wakeup_};
    QueuePairBudget budget_{clock_};
    std::mutex mutex_;  // after those of a Handover or the Service
    std::unique_ptr<DatagramPort> port_;
    ProcessAddress address_{};
    std::map<std::pair<uint8_t, uint8_t>, ConnectionManager*> engines_;  // by rail and VCI
    std::map<PortAddress, std::string> hosts_;                           // that have sent anything
    std::unordered_set<uint64_t> told_of_;                               // peers, by key
    MissingRoutes missing_routes_{clock_};
    Counters counters_;
};

}  // namespace ib_rma
