#include "memory/staging.hpp"

#include <algorithm>
#include <bit>

#include "memory/locked_memory.hpp"
#include "memory/pages.hpp"

namespace ib_rma {

StagingPool::StagingPool(const Adapter& adapter)
    : adapter_(adapter), most_bytes_(std::min(kMostBytes, LockedMemoryShares().pool)) {}

StagingPool::Lease StagingPool::take(size_t size) {
    size = std::max(std::bit_ceil(size), page_size());
    const std::lock_guard lock(mutex_);
    auto buffer = std::ranges::find(idle_, size, &PinnedBuffer::size);
    if (buffer == idle_.end()) {
        if (taken_bytes_ + size > most_bytes_) {
            return {};
        }
        for (; bytes_ + size > most_bytes_; idle_.pop_back()) {
            bytes_ -= idle_.back().size();
        }
        PinnedBuffer fresh = try_pin(adapter_, size, Access::kRemoteRead | Access::kLocalWrite);
        if (!fresh) {
            return {};
        }
        buffer = idle_.insert(idle_.begin(), std::move(fresh));
        bytes_ += size;
    }
    taken_.splice(taken_.end(), idle_, buffer);
    taken_bytes_ += size;
    return {&*buffer, {this, buffer}};
}

void StagingPool::GiveBack::operator()(const PinnedBuffer* /*same*/) const noexcept {
    const std::lock_guard lock(pool->mutex_);
    pool->taken_bytes_ -= buffer->size();
    pool->idle_.splice(pool->idle_.begin(), pool->taken_, buffer);
}

}  // namespace ib_rma
