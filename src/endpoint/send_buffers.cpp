#include "endpoint/send_buffers.hpp"

#include "base/error.hpp"

namespace ib_rma {

SendBufferPool::SendBufferPool(const Adapter& adapter, size_t buffer_size, uint32_t slab_buffers)
    : adapter_(adapter), buffer_size_(buffer_size), slab_buffers_(slab_buffers) {
    add_slab();
}

void SendBufferPool::add_slab() {
    const PinnedBuffer& slab = slabs_.emplace_back(adapter_, buffer_size_ * slab_buffers_);
    free_.reserve(buffers_.size() + slab_buffers_);
    for (size_t i = 0; i < slab_buffers_; ++i) {
        free_.push_back(&buffers_.emplace_back(*this, slab.data() + i * buffer_size_, slab.lkey()));
    }
}

bool SendBufferPool::grow() {
    if (!can_grow_ || slabs_.size() == kMostSlabs) {
        return false;
    }
    try {
        add_slab();
    } catch (const Error&) {
        can_grow_ = false;  // senders wait for the buffers that exist
    }
    return can_grow_;
}

}  // namespace ib_rma
