#pragma once

#include <unordered_map>

#include "coll/packet_queue.hpp"
#include "endpoint/engine.hpp"
#include "ib_rma/coll.h"

namespace ib_rma::coll {

struct CollectiveFrame {
    static constexpr FrameType kType = FrameType::kCollective;
    FrameHeader header;  // its word is twice the context, plus 1 if the sender's call has failed
};

// The messages of a VCI's small collectives. Each is one frame, with no request and no tag: those
// of one sender and communicator come in the order in which they are wanted. A busy sender gets a
// ring, but ranks never have to agree on who has one, nor run other algorithms for want of one.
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
    void on_frame(Endpoint& from, const CollectiveFrame& frame);
    bool take_set_aside(Endpoint& from, ib_rma_coll_call& call);

    Engine& engine_;
    std::unordered_map<const Endpoint*, PacketQueue> set_aside_;
    size_t set_aside_count_ = 0;
};

}  // namespace ib_rma::coll
