#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/bytes.hpp"
#include "memory/pinned_buffer.hpp"

namespace ib_rma {

// Equal buffers that stay posted to a shared receive queue, or to one queue pair.
class ReceiveQueue {
public:
    // A receive completion's wr_id is the address of its slot.
    struct Slot {
        static Slot& of(uint64_t wr_id) { return *reinterpret_cast<Slot*>(to_pointer(wr_id)); }
        const std::byte* data() const { return to_pointer(buffer.addr); }
        void repost() { owner->repost(*this); }

        ibv_recv_wr request;
        ibv_sge buffer;
        ReceiveQueue* owner;
    };

    ReceiveQueue(const Adapter& adapter, uint32_t count, size_t buffer_size);
    ReceiveQueue(const ReceiveQueue&) = delete;
    ReceiveQueue& operator=(const ReceiveQueue&) = delete;
    ~ReceiveQueue() = default;

    // Posts every buffer. One of the two is null.
    void start(ibv_srq* srq, ibv_qp* qp);

private:
    void repost(Slot& slot) {
        slot.request.next = chain_;
        chain_ = &slot.request;
        if (++chained_ >= chain_limit_) {
            post_chain();
        }
    }
    void post_chain();

    PinnedBuffer memory_;
    std::vector<Slot> slots_;
    ibv_srq* srq_ = nullptr;
    ibv_qp* qp_ = nullptr;
    ibv_recv_wr* chain_ = nullptr;
    uint32_t chained_ = 0;
    uint32_t chain_limit_;  // buffers that share a doorbell
};

}  // namespace ib_rma
