#pragma once

#include <unordered_map>

#include "coll/packet_queue.hpp"
#include "endpoint/engine.hpp"
#include "ib_rma/coll.h"

namespace ib_rma::coll {

struct CollectiveFrame {
    static constexpr FrameType kType = FrameType::kCollective;
    FrameHeader header;  // its word: the collective, the context, and if the sender has failed
};

// The messages of a VCI's small blocking collectives. Each is one frame, with no request and no
// tag: those of one sender and communicator come in the order in which they are wanted. A busy
// sender gets a ring, but ranks never have to agree on who has one, nor run other algorithms for
// want of one.
class SmallMessages {
public:
    // Up to `most_rings` peers get a ring for the sake of these alone.
    SmallMessages(Engine& engine, uint32_t most_rings) : engine_(engine) {
        engine.rings().allow_unpolled(most_rings);
        engine.handle<CollectiveFrame, &SmallMessages::on_frame>(*this);
    }

    Counters& counters() const { return engine_.counters(); }

    // These move the call's source and destination. If they return false, the caller tries again
    // after a poll. They throw if the peer is lost.
    static bool try_send(Endpoint& to, const ib_rma_coll_call& call);
    bool try_receive(Endpoint& from, ib_rma_coll_call& call, int looks);

private:
    using Origin = std::pair<const Endpoint*, uint32_t>;  // with the collective and context
    using Queues = std::unordered_map<Origin, PacketQueue, boost::hash<Origin>>;
    static constexpr size_t kMostSpares = 32;

    void on_frame(Endpoint& from, const CollectiveFrame& frame);
    bool take_set_aside(Endpoint& from, ib_rma_coll_call& call);

    Engine& engine_;
    Queues set_aside_;                       // none of them is empty
    std::vector<Queues::node_type> spares_;  // so that a message seldom allocates
};

}  // namespace ib_rma::coll
