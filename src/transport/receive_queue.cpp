#include "transport/receive_queue.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace ib_rma {

ReceiveQueue::ReceiveQueue(const Adapter& adapter, uint32_t count, size_t buffer_size)
    : memory_(adapter, count * buffer_size),
      slots_(count),
      chain_limit_(std::clamp(count / 8, 1U, 16U)) {
    uintptr_t address = address_of(memory_.data());
    for (Slot& slot : slots_) {
        slot.buffer = {address, static_cast<uint32_t>(buffer_size), memory_.lkey()};
        slot.request = {address_of(&slot), nullptr, &slot.buffer, 1};
        slot.owner = this;
        address += buffer_size;
    }
}

void ReceiveQueue::start(ibv_srq* srq, ibv_qp* qp) {
    srq_ = srq;
    qp_ = qp;
    for (Slot& slot : slots_) {
        repost(slot);
    }
    if (chained_ != 0) {
        post_chain();
    }
}

void ReceiveQueue::post_chain() {
    ibv_recv_wr* refused = nullptr;
    const int error = srq_ != nullptr ? ibv_post_srq_recv(srq_, chain_, &refused)
                                      : ibv_post_recv(qp_, chain_, &refused);
    chain_ = nullptr;
    chained_ = 0;
    if (error != 0) {
        fail("on ", host_name(), ", the adapter refused receive buffers: ", errno_text(error),
             ". Look for adapter faults in dmesg.");
    }
}

}  // namespace ib_rma
