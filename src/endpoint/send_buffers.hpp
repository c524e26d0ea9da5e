#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <vector>

#include "endpoint/work.hpp"
#include "memory/pinned_buffer.hpp"

namespace ib_rma {

class SendBufferPool;

// Registered memory for one packet. As a Completion it goes back to its pool.
class SendBuffer final : public Completion {
public:
    SendBuffer(SendBufferPool& pool, std::byte* data, uint32_t lkey)
        : pool_(pool), data_(data), lkey_(lkey) {}

    std::byte* data() const { return data_; }
    uint32_t lkey() const { return lkey_; }
    void release() noexcept;

private:
    friend class SendBufferPool;
    void completed() override { release(); }
    void abandon() noexcept override { release(); }
    void fail(Endpoint& /*endpoint*/) override { release(); }

    SendBufferPool& pool_;
    std::byte* data_;
    uint32_t lkey_;
    uint32_t* borrowed_ = nullptr;
};

// Grows by slabs while memory can be pinned, since peers that sleep keep the buffers sent to them.
class SendBufferPool {
public:
    SendBufferPool(const Adapter& adapter, size_t buffer_size, uint32_t slab_buffers);
    SendBufferPool(const SendBufferPool&) = delete;
    SendBufferPool& operator=(const SendBufferPool&) = delete;
    ~SendBufferPool() = default;

    // `borrowed` counts what one endpoint holds. Null if that is too many or there is none.
    SendBuffer* take(uint32_t& borrowed) {
        // The last few are for endpoints that hold none, so that no peer can stall another.
        const size_t keep = borrowed == 0 ? 0 : slab_buffers_ / 4;
        if (borrowed >= kMostPerEndpoint || (free_.size() <= keep && !grow())) {
            return nullptr;
        }
        SendBuffer* buffer = free_.back();
        free_.pop_back();
        buffer->borrowed_ = &borrowed;
        ++borrowed;
        return buffer;
    }

private:
    friend class SendBuffer;
    // 256 KiB in flight covers the bandwidth-delay product of a 400 Gb/s link.
    static constexpr uint32_t kMostPerEndpoint = 32;
    static constexpr size_t kMostSlabs = 32;

    void add_slab(PinnedBuffer memory);
    bool grow();

    const Adapter& adapter_;
    size_t buffer_size_;
    uint32_t slab_buffers_;
    bool can_grow_ = true;
    std::vector<PinnedBuffer> slabs_;
    std::deque<SendBuffer> buffers_;
    std::vector<SendBuffer*> free_;
};

inline void SendBuffer::release() noexcept {
    --*borrowed_;
    pool_.free_.push_back(this);  // within its capacity
}

}  // namespace ib_rma
