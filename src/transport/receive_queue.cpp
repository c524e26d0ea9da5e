#include "transport/receive_queue.hpp"

#include "base/error.hpp"
#include "memory/locked_memory.hpp"

namespace ib_rma {

ReceiveQueue::ReceiveQueue(const Adapter& adapter, uint32_t count, size_t buffer_size)
    : buffer_size_(static_cast<uint32_t>(buffer_size)) {
    add_slab({adapter, count * buffer_size}, count);
}

void ReceiveQueue::start(ibv_srq* srq, ibv_qp* qp) {
    srq_ = srq;
    qp_ = qp;
    post_newest_slab();
}

bool ReceiveQueue::grow(const Adapter& adapter, uint32_t count) {
    PinnedBuffer memory = try_pin(adapter, size_t{count} * buffer_size_);
    if (!memory) {
        return false;
    }
    add_slab(std::move(memory), count);
    post_newest_slab();
    return true;
}

void ReceiveQueue::add_slab(PinnedBuffer memory, uint32_t count) {
    Slab& slab = slabs_.emplace_back(Slab{std::move(memory), std::vector<Slot>(count)});
    uintptr_t address = address_of(slab.memory.data());
    for (Slot& slot : slab.slots) {
        slot.buffer = {address, buffer_size_, slab.memory.lkey()};
        slot.request = {address_of(&slot), nullptr, &slot.buffer, 1};
        slot.owner = this;
        address += buffer_size_;
    }
    size_ += count;
    chain_limit_ = chain_limit_for(size_);
}

void ReceiveQueue::post_newest_slab() {
    for (Slot& slot : slabs_.back().slots) {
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
