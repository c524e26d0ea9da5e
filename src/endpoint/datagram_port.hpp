#pragma once

#include <cstddef>
#include <span>
#include <unordered_map>
#include <vector>

#include "endpoint/handshake.hpp"
#include "endpoint/receive_queue.hpp"

namespace ib_rma {

// The UD queue pair that carries handshakes. Not thread-safe.
class DatagramPort {
public:
    DatagramPort(const Adapter& adapter, ibv_comp_channel* channel);

    uint32_t qpn() const { return qp_->qp_num; }
    ibv_cq* cq() const { return cq_.get(); }

    // False if every send buffer is in use.
    bool send(const ProcessAddress& peer, const Handshake& message);
    // The next packet, valid until the next call, or nothing.
    std::span<const std::byte> receive();

private:
    const Adapter& adapter_;
    CompletionQueue cq_;
    ReceiveQueue receives_;
    PinnedBuffer send_memory_;
    std::unordered_map<uint64_t, AddressHandle> routes_;  // by the peer's key
    QueuePair qp_;
    std::vector<uint32_t> free_sends_;
    ReceiveQueue::Slot* lent_ = nullptr;
};

}  // namespace ib_rma
