#include "endpoint/send_buffers.hpp"

#include "memory/locked_memory.hpp"

namespace ib_rma {

SendBufferPool::SendBufferPool(const Adapter& adapter, size_t buffer_size, uint32_t slab_buffers)
    : adapter_(adapter), buffer_size_(buffer_size), slab_buffers_(slab_buffers) {
    add_slab({adapter, buffer_size * slab_buffers});
}

void SendBufferPool::add_slab(PinnedBuffer memory) {
    const PinnedBuffer& slab = slabs_.emplace_back(std::move(memory));
    free_.reserve(buffers_.size() + slab_buffers_);
    for (size_t i = 0; i < slab_buffers_; ++i) {
        free_.push_back(&buffers_.emplace_back(*this, slab.data() + i * buffer_size_, slab.lkey()));
    }
}

bool SendBufferPool::grow() {
    if (!can_grow_ || slabs_.size() == kMostSlabs) {
        return false;
    }
    PinnedBuffer memory = try_pin(adapter_, buffer_size_ * slab_buffers_);
    can_grow_ = static_cast<bool>(memory);  // or else senders wait for the buffers that exist
    if (can_grow_) {
        add_slab(std::move(memory));
    }
    return can_grow_;
}

}  // namespace ib_rma
