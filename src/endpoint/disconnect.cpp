#include "endpoint/disconnect.hpp"

namespace ib_rma {
namespace {

void flush(std::vector<Endpoint*> endpoints, const std::function<void()>& poll) {
    while (!try_flush(endpoints, &Counters::probes)) {
        poll();
    }
}

}  // namespace

// All at once, so that the time limits of dead peers do not add up.
bool try_flush(std::vector<Endpoint*>& endpoints, Endpoint::Counter counter) {
    std::erase_if(endpoints, [counter](Endpoint* endpoint) {
        const EngineGuard guard(endpoint->engine().handover());
        // With no queue pair, nothing else would ever show that the peer has gone.
        if (!endpoint->is_clear() && !endpoint->is_idle()) {
            endpoint->connection().rc.must_answer |= endpoint->has_answered;
        }
        return endpoint->flush(counter);
    });
    return endpoints.empty();
}

void take_all_arrived(Fabric& fabric, const std::function<void()>& poll) {
    for (int vci = 0; vci < fabric.vcis(); ++vci) {
        Engine& engine = fabric.engine(vci);
        const EngineGuard guard(engine.handover());
        engine.handover().catch_up();
        engine.mark_inbox();
        engine.poll_all_arrived();
        while (!engine.drain_inbox_to_mark()) {
            poll();
        }
        engine.drain_rings();
    }
}

std::vector<Endpoint*> endpoints_to_close(Fabric& fabric, const PeerTest& concerns) {
    std::vector<Endpoint*> endpoints;
    for (int vci = 0; vci < fabric.vcis(); ++vci) {
        const EngineGuard guard(fabric.engine(vci).handover());
        for (Endpoint& endpoint : fabric.engine(vci).endpoints()) {
            // Freeing its windows has completed all RMA.
            if (endpoint.remote_vci() != kServiceVci && !endpoint.has_failed() &&
                endpoint.was_used() && concerns(endpoint)) {
                endpoints.push_back(&endpoint);
            }
        }
    }
    return endpoints;
}

void say_goodbye(Fabric& fabric, const PeerTest& concerns, const std::function<void()>& poll) {
    // A peer that has only just made contact is known from its first frame.
    for (int vci = 0; vci < fabric.vcis(); ++vci) {
        const EngineGuard guard(fabric.engine(vci).handover());
        fabric.engine(vci).poll_all_arrived();
        // No probe would tell the ranks of this node that it has left.
        if (vci == 0) {
            fabric.engine(vci).connect_to_node();
        }
    }
    const std::vector<Endpoint*> endpoints = endpoints_to_close(fabric, concerns);
    // A goodbye ends all of a peer's endpoints, so it must overtake nothing on any of them.
    flush(endpoints, poll);
    for (Endpoint* endpoint : endpoints) {
        const EngineGuard guard(endpoint->engine().handover());
        endpoint->send_frame(GoodbyeFrame{});
        endpoint->flush();  // at once, since the peer may close when it has read that
    }
    flush(endpoints, poll);
}

}  // namespace ib_rma
