#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "base/clock.hpp"
#include "endpoint/handshake.hpp"

namespace ib_rma {

// They follow in this order, and closing leads back to unknown; docs/architecture.md draws it.
// Any state can become failed, which is final.
enum class PeerState : uint8_t { kUnknown, kConnecting, kConnected, kClosing, kFailed };

constexpr bool may_follow(PeerState from, PeerState to) {
    return to == PeerState::kFailed || (from == PeerState::kClosing && to == PeerState::kUnknown) ||
           static_cast<int>(to) == static_cast<int>(from) + 1;
}

// The two engines that a connection joins.
struct ConnectionName {
    ProcessAddress peer{};
    int rank = 0;      // for messages
    uint8_t rail = 0;  // 0 is the adapter that the addresses name
    uint8_t vci = 0;
    uint8_t remote_vci = 0;
};

// What an endpoint shares with the connector, which may make its queue pair on the service thread
// before the endpoint exists. Only the connector writes, under its lock. The endpoint may read the
// name and the state at any time, and the next group while it is connected or closing.
struct Connection : ConnectionName {
    std::atomic<PeerState> state{PeerState::kUnknown};
    std::string failure;  // valid once it has failed

    std::unique_ptr<QueuePair> qp;
    uint32_t remote_max_frame = 0;
    uint64_t remote_eager_credit = 0;
    bool places_in_order = false;  // asked only if rings can use it

    // The connector's own.
    uint32_t generation = 0;  // how many queue pairs came before this one
    std::string host;
    PortAddress remote_port{};
    struct Handshaking {
        uint32_t remote_qpn = 0;
        bool can_receive = false;
        bool must_answer = false;    // silence means that the ports do not meet
        Clock::duration waited{};    // only while this process ran
        Clock::duration unrouted{};  // the last part of that, with no route to the peer
        Clock::time_point counted_at;
        Clock::time_point repeat_at;
    } handshake;
};

}  // namespace ib_rma
