#pragma once

#include <map>
#include <vector>

#include "transport/verbs_transport.hpp"

namespace ib_rma {

// A UD queue pair, with an address handle for each process that it has sent to.
class VerbsDatagramPort final : public DatagramPort {
public:
    VerbsDatagramPort(const Adapter& adapter, ibv_comp_channel* channel);

    uint32_t qpn() const override { return qp_->qp_num; }
    void arm() override { cq_.arm(); }
    bool send(const PortAddress& port, uint32_t qpn, std::span<const std::byte> datagram) override;
    std::span<const std::byte> receive() override;

private:
    const Adapter& adapter_;
    ArmableCq cq_;
    ReceiveQueue receives_;
    PinnedBuffer send_memory_;
    std::map<std::pair<PortAddress, uint32_t>, AddressHandle> routes_;
    QueuePairHandle qp_;
    std::vector<uint32_t> free_sends_;
    ReceiveQueue::Slot* lent_ = nullptr;
};

}  // namespace ib_rma
