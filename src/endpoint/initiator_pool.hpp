#pragma once

#include <deque>
#include <memory>
#include <vector>

#include "endpoint/endpoint.hpp"

namespace ib_rma {

// An engine's DC initiators. An endpoint has one to itself for as long as it has requests
// outstanding, which keeps their order and lets a dead peer break only its own.
class InitiatorPool {
public:
    explicit InitiatorPool(Engine& engine) : engine_(engine) {}
    // Makes the first at once, and the others as they are needed.
    void open(uint32_t most);

    // Now if one is free. Otherwise the endpoint waits its turn, and is then enlisted.
    void lend(Endpoint& endpoint);
    void give_back(std::unique_ptr<QueuePair> initiator);
    // One that has failed.
    void destroy(std::unique_ptr<QueuePair> initiator);
    bool is_contended() const { return !waiting_.empty(); }
    void clear() noexcept { free_.clear(); }

private:
    bool grow();
    void pass_on();
    void lend_free(Endpoint& endpoint);

    Engine& engine_;
    uint32_t most_ = 0;
    uint32_t count_ = 0;
    std::vector<std::unique_ptr<QueuePair>> free_;
    std::deque<Endpoint*> waiting_;
};

}  // namespace ib_rma
