#pragma once

#include <memory>

#include "base/clock.hpp"
#include "base/counters.hpp"
#include "endpoint/ring.hpp"
#include "endpoint/send_queue.hpp"
#include "transport/shared_memory.hpp"

namespace ib_rma {

struct Ring;

// Of an endpoint's RC queue pair; docs/architecture.md draws them. DC needs none of them.
enum class PeerState : uint8_t { kUnknown, kQueued, kConnecting, kConnected, kClosing, kFailed };

// An endpoint's two eager rings, which RingSet grants and revokes.
struct EndpointRings {
    RingWriter outgoing;
    uint32_t rkey = 0;
    uint16_t candidacy = 0;          // small packets, towards a polled ring
    uint16_t collective_frames = 0;  // towards an unpolled one
    Ring* incoming = nullptr;
    Clock::time_point candidate_since;
};

// An RC queue pair, and how far its handshake and its closing have come.
struct RcState {
    std::unique_ptr<QueuePair> qp;  // null while only the peer's DC target is looked up
    QueuePairAddress remote;        // zeros until it can receive from that
    PortAddress remote_port{};
    bool is_optional = false;      // since DC reaches the peer too
    bool is_half_open = false;     // this end has begun, and the peer may yet have to make room
    bool places_in_order = false;  // asked only if rings can use it

    bool must_answer = false;    // silence means that the ports do not meet
    Clock::duration waited{};    // with no progress, and only while this process ran
    Clock::duration unrouted{};  // the last part of that, with no route to the peer
    Clock::duration pause{};     // between repeats
    Clock::time_point counted_at;
    Clock::time_point repeat_at;

    Clock::time_point active_at;  // or when it began to close
    uint64_t seen_activity = 0;
    bool has_closed = false;  // its close frame is posted
    bool peer_has_closed = false;
};

// The way to a rank of this node.
struct LocalState {
    InboxWriter writer;
    Inbox::RingMemory* ring = nullptr;
    int index = 0;  // in the node
};

// All that an endpoint borrows while it is busy or has an RC queue pair. The idle endpoints of an
// engine share one that is never ready and never changes, so that the data path tests for nothing.
struct Connection {
    Connection(Counters& counters, CompletionBudget& budget, uint32_t depth)
        : counters(counters), sends(budget, depth) {}

    size_t quick_limit = 0;
    uint64_t quick_until = 0;
    Counters& counters;
    SendQueue sends;  // on the RC queue pair, or on the initiator
    EndpointRings rings;
    uint32_t max_inline = 0;
    uint32_t max_quick = 0;
    uint32_t buffers = 0;
    bool is_ready = false;

    // What could not be posted. Nothing in one queue waits for another.
    bool has_backlog = false;  // in any of the three
    Fifo<Operation> in_order;
    Fifo<Operation> answers;
    Fifo<Operation> reads;

    bool is_enlisted = false;
    bool is_stalled = false;  // for want of credit, or of room in an inbox
    bool is_severed = false;
    bool awaits_initiator = false;
    bool wants_probe = false;  // once it has one
    bool wants_promotion = false;
    uint32_t answers_awaited = 0;
    Clock::time_point nudge_at;

    std::unique_ptr<QueuePair> initiator;
    uint64_t turn_ends_at = 0;  // the request after which it passes the initiator on

    PeerState state = PeerState::kUnknown;
    RcState rc;
    LocalState local;

    // What Keepalive last saw.
    uint64_t completed = 0;
    uint32_t stalls = 0;
    uint32_t last_probe = 0;
};

}  // namespace ib_rma
