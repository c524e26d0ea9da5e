#include "endpoint/initiator_pool.hpp"

#include "endpoint/engine.hpp"

namespace ib_rma {

void InitiatorPool::open(uint32_t most) {
    most_ = most;
    if (engine_.has_dc()) {
        grow();
    }
}

bool InitiatorPool::grow() {
    if (count_ == most_) {
        return false;
    }
    try {
        free_.push_back(engine_.interface().create_dc_initiator());
    } catch (const OutOfQueuePairs&) {
        if (count_ == 0) {
            throw;
        }
        most_ = count_;
        return false;
    }
    ++count_;
    ++engine_.counters().dc_initiators;
    return true;
}

void InitiatorPool::lend(Endpoint& endpoint) {
    if (endpoint.connection().awaits_initiator) {
        return;
    }
    if (!free_.empty() || grow()) {
        lend_free(endpoint);
        return;
    }
    endpoint.connection().awaits_initiator = true;
    waiting_.push_back(&endpoint);
    ++engine_.counters().dc_waits;
}

void InitiatorPool::lend_free(Endpoint& endpoint) {
    const ProcessAddress& peer = endpoint.peer();
    try {
        free_.back()->aim(peer.port, peer.dc_target, peer.key);
    } catch (const NoRoute&) {
        engine_.connections().open(endpoint);  // whose handshake keeps trying, and gives up in time
        return;
    } catch (const Error& error) {
        fail("cannot connect ", endpoint.describe(), ": ", error.what());
    }
    engine_.set_owner(free_.back()->address().qpn, &endpoint);
    endpoint.set_initiator(std::move(free_.back()));
    free_.pop_back();
}

void InitiatorPool::give_back(std::unique_ptr<QueuePair> initiator) {
    free_.push_back(std::move(initiator));
    pass_on();
}

void InitiatorPool::destroy(std::unique_ptr<QueuePair> initiator) {
    engine_.set_owner(initiator->address().qpn, nullptr);
    initiator.reset();
    --count_;
    pass_on();
}

void InitiatorPool::pass_on() {
    while (!waiting_.empty() && (!free_.empty() || grow())) {
        Endpoint& next = *waiting_.front();
        waiting_.pop_front();
        if (next.has_failed()) {
            continue;
        }
        next.connection().awaits_initiator = false;
        next.enlist();
        if (next.state() < PeerState::kConnected) {
            lend_free(next);
        }
    }
}

}  // namespace ib_rma
