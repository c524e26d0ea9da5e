// The seam in memory. Nothing moves but by step(), which takes one of the moves that verbs allows,
// chosen by a seed: requests and their completions are late, a write lands in parts and its words
// in any order, writes overtake reads, and datagrams are lost, repeated and reordered. It throws if
// a queue overruns or a queue pair is misused. Keys are left to softhca's tests.
#pragma once

#include <map>
#include <random>
#include <set>

#include "support/manual_clock.hpp"
#include "transport/transport.hpp"

namespace ib_rma {

struct NetworkConfig {
    unsigned datagram_loss = 20;  // in per cent
    bool places_in_order = false;
    bool retries_for_ever = false;  // as Soft-RoCE
    uint32_t max_inline = 64;
    bool has_dc = false;
    uint32_t max_qp = 262144;  // that an adapter reports; a port is refused more than this
    bool is_orderly = false;   // every step moves all that it can, once and in order
};

class SimulatedNetwork {
public:
    SimulatedNetwork(uint32_t seed, const NetworkConfig& config) : config(config), random_(seed) {}

    // Ports are numbered from 0, in the order of these calls.
    std::unique_ptr<Transport> attach(const Adapter& adapter);
    void step();
    // Nothing reaches the port or leaves it any more.
    void cut(int port) { cut_.insert(port); }
    bool is_cut(int port) const { return cut_.contains(port); }
    // RC queue pairs and DC initiators, of all ports.
    size_t queue_pairs() const { return queue_pairs_.size(); }
    // Of any type.
    uint32_t peak_queue_pairs(int port) const { return held_.at(port).peak; }
    // From 0 to count - 1. Unlike the distributions of <random>, the same with every library.
    uint32_t draw(size_t count) {
        return config.is_orderly ? 0 : static_cast<uint32_t>(random_() % count);
    }

    NetworkConfig config;
    ManualClock clock;
    // How often these happened, so that a test can show what it has reached.
    uint64_t overtakings = 0;
    uint64_t lost_acknowledgements = 0;
    uint64_t rnr_events = 0;
    uint64_t packets = 0;  // that have come to a receive queue

private:
    class Port;
    class Queues;
    class Pair;
    class Datagrams;
    struct Datagram {
        uint32_t to;
        std::vector<std::byte> bytes;
    };

    struct Held {
        uint32_t now = 0;
        uint32_t peak = 0;
    };

    uint32_t new_number(int port);
    void move_datagram();

    std::mt19937 random_;
    int ports_ = 0;
    uint32_t numbers_ = 0;
    std::set<int> cut_;
    std::map<uint32_t, Pair*> queue_pairs_;
    std::map<int, Held> held_;  // by port
    std::map<uint32_t, Queues*> dc_targets_;
    std::map<uint32_t, Datagrams*> datagram_ports_;
    std::vector<Datagram> datagrams_;
};

}  // namespace ib_rma
