#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <string>

#include "base/clock.hpp"
#include "endpoint/handshake.hpp"
#include "endpoint/keepalive.hpp"
#include "endpoint/receive_queue.hpp"

namespace ib_rma {

// What the connector needs to make queue pairs for an engine.
struct VciSpec {
    const Adapter* adapter = nullptr;
    QueuePairConfig
        queue_pair;  // without an SRQ, each connection gets recv_depth buffers of its own
    uint32_t max_frame = 0;
    uint64_t eager_credit = 0;
};

// An RC queue pair between an engine here and one at a peer. The connector owns it, and either
// thread may make it. Its engine may read the first group at once, and the second when ready.
struct Connection {
    enum class State { kOpening, kReady, kFailed };

    ProcessAddress peer{};
    int rank = 0;
    uint8_t rail = 0;  // 0 is the adapter that the addresses name
    uint8_t vci = 0;
    uint8_t remote_vci = 0;
    std::unique_ptr<ReceiveQueue> own_receives;
    QueuePair qp;
    std::unique_ptr<Keepalive> keepalive;  // on Soft-RoCE
    ibv_qp_cap granted{};
    std::atomic<State> state{State::kOpening};

    uint32_t remote_max_frame = 0;
    uint64_t remote_eager_credit = 0;
    bool places_in_order =
        false;  // the bytes of a write that arrives; asked only if rings can use it
    bool retries_for_ever = false;  // so that only the keepalive finds its peer lost
    std::string failure;            // valid in state kFailed

    // The connector's own.
    std::string host;
    PortAddress remote_port{};
    uint32_t psn = 0;
    uint32_t remote_qpn = 0;
    bool connected = false;
    // Of its time in state kOpening, that for which this process ran.
    Clock::duration waited{};
    Clock::duration unrouted{};  // the last part of that, with no route to the peer
    Clock::time_point counted_at;
    bool must_answer = false;  // silence means that the ports do not meet
    Clock::time_point repeat_at;
};

}  // namespace ib_rma
