#pragma once

#include <vector>

#include "transport/verbs_transport.hpp"

namespace ib_rma {

// A UD queue pair.
class VerbsDatagramPort final : public DatagramPort {
public:
    VerbsDatagramPort(const Adapter& adapter, ibv_comp_channel* channel, AddressHandles& routes);

    uint32_t qpn() const override { return qp_->qp_num; }
    void arm() override { cq_.arm(Arming::kAll); }
    bool send(const PortAddress& port, uint32_t qpn, std::span<const std::byte> datagram) override;
    std::span<const std::byte> receive() override;

private:
    const Adapter& adapter_;
    std::atomic<Arming> arming_{Arming::kNone};
    bool has_event_ = false;
    ArmableCq cq_;
    ReceiveQueue receives_;
    PinnedBuffer send_memory_;
    AddressHandles& routes_;
    QueuePairHandle qp_;
    std::vector<uint32_t> free_sends_;
    ReceiveQueue::Slot* lent_ = nullptr;
};

}  // namespace ib_rma
