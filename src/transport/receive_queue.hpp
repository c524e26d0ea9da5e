#pragma once

#include <algorithm>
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
    // Posts so many more. False if they cannot be pinned.
    bool grow(const Adapter& adapter, uint32_t count);
    // Its queue pair has gone, so nothing is posted again.
    void stop() { chain_limit_ = UINT32_MAX; }

    uint32_t size() const { return size_; }
    // How many of so many are surely posted, when all have been given back.
    static uint32_t posted_of(uint32_t size) { return size - (chain_limit_for(size) - 1); }
    // Of a queue that has not grown.
    bool has_slot(uint64_t wr_id) const {
        return wr_id - address_of(slabs_.front().slots.data()) < size_ * sizeof(Slot);
    }

private:
    struct Slab {
        PinnedBuffer memory;
        std::vector<Slot> slots;
    };

    static uint32_t chain_limit_for(uint32_t size) { return std::clamp(size / 8, 1U, 16U); }
    void add_slab(PinnedBuffer memory, uint32_t count);
    void post_newest_slab();
    void repost(Slot& slot) {
        slot.request.next = chain_;
        chain_ = &slot.request;
        if (++chained_ >= chain_limit_) {
            post_chain();
        }
    }
    void post_chain();

    std::vector<Slab> slabs_;
    uint32_t buffer_size_;
    uint32_t size_ = 0;
    ibv_srq* srq_ = nullptr;
    ibv_qp* qp_ = nullptr;
    ibv_recv_wr* chain_ = nullptr;
    uint32_t chained_ = 0;
    uint32_t chain_limit_ = 1;  // buffers that share a doorbell
};

}  // namespace ib_rma
