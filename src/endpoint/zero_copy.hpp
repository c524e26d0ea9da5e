#pragma once

#include <memory>

#include "base/layout.hpp"
#include "base/settings.hpp"
#include "memory/registration_cache.hpp"
#include "memory/staging.hpp"

namespace ib_rma {

struct ReleaseRegion {
    RegistrationCache* cache = nullptr;
    void operator()(Region* region) const noexcept { cache->release(region); }
};
using RegionLease = std::unique_ptr<Region, ReleaseRegion>;

// Where the adapter reaches a message: in the program's buffer, or packed in a staging buffer.
class MessageLease {
public:
    MessageLease() = default;
    explicit MessageLease(RegionLease region) : region_(std::move(region)) {}
    explicit MessageLease(StagingPool::Lease staging) : staging_(std::move(staging)) {}

    explicit operator bool() const { return region_ || staging_; }
    void reset() { *this = {}; }

    // Null unless it is staged.
    std::byte* staging() const { return staging_ ? staging_->data() : nullptr; }
    Buffer place_of(const Buffer& message) const {
        return staging_ ? Buffer{address_of(staging()), message.size} : message;
    }
    uint32_t lkey() const { return staging_ ? staging_->lkey() : region_->lkey; }
    uint32_t rkey() const { return staging_ ? staging_->rkey() : region_->rkey; }
    RailKeys local_rail_keys() const { return is_striped() ? region_->rails->local : RailKeys{}; }
    RailKeys remote_rail_keys() const { return is_striped() ? region_->rails->remote : RailKeys{}; }

private:
    bool is_striped() const { return region_ && region_->rails != nullptr; }

    RegionLease region_;
    StagingPool::Lease staging_;
};

// The policy for zero-copy transfers: which buffers the adapter reaches in place, and so are
// registered, and which are better copied through a staging buffer.
class ZeroCopy {
public:
    explicit ZeroCopy(const Settings& settings)
        : enabled_(settings.zero_copy),
          least_block_(settings.gather_min_block),
          most_copied_(settings.uncached_copy_limit) {}
    // Only suits_single_copy() and register_ahead() may come before this.
    void attach(RegistrationCache& cache, const Adapter& adapter) {
        cache_ = &cache;
        staging_ = std::make_unique<StagingPool>(adapter);
    }

    // Within a node: whether the kernel should copy to or from this buffer.
    bool suits_single_copy(const Buffer& buffer) const {
        return enabled_ && (buffer.layout == nullptr ||
                            (least_block_ != 0 && buffer.layout->mean_block() >= least_block_));
    }

    // Empty if the data is better copied, or cannot be pinned.
    RegionLease lease(const Buffer& buffer, Access access) const {
        return suits(buffer) ? acquire(buffer, access, buffer.size <= most_copied_) : RegionLease();
    }

    // Leaves one region in the cache, if there is room, that serves all parts of the buffer.
    void register_ahead(const Buffer& buffer, Access access) const {
        if (cache_ != nullptr && suits(buffer)) {
            acquire(buffer, access, true);
        }
    }

    // For what has no other way to travel.
    RegionLease lease_at_any_cost(const Buffer& buffer, Access access) const {
        return acquire(buffer, access, false);
    }

    // A message that is copied only to spare a registration is staged rather than sent in frames,
    // so that its receiver still needs nothing of a sender that computes. The caller copies.
    MessageLease lease_message(const Buffer& buffer, Access access) const {
        if (!suits(buffer)) {
            return {};
        }
        if (buffer.size <= most_copied_) {
            if (RegionLease region = acquire(buffer, access, true)) [[likely]] {
                return MessageLease(std::move(region));
            }
            if (StagingPool::Lease staging = staging_->take(buffer.size)) {
                return MessageLease(std::move(staging));
            }
        }
        return MessageLease(lease_at_any_cost(buffer, access));
    }

    // For a short message, which is not worth pinning. Empty if the pool is used up.
    MessageLease stage(const Buffer& buffer) const {
        return enabled_ && buffer.size != 0 ? MessageLease(staging_->take(buffer.size))
                                            : MessageLease();
    }

private:
    // A layout is registered whole, gaps and all, so it must not be mostly gaps.
    static constexpr size_t kMostSpread = 8;

    bool suits(const Buffer& buffer) const {
        return suits_single_copy(buffer) &&
               (buffer.layout == nullptr || buffer.span().length / kMostSpread <= buffer.size);
    }

    RegionLease acquire(const Buffer& buffer, Access access, bool only_if_kept) const {
        const Block span = buffer.span();
        return {cache_->acquire(to_pointer(span.address), span.length, access,
                                {buffer.layout != nullptr ? &buffer : nullptr, only_if_kept}),
                {cache_}};
    }

    RegistrationCache* cache_ = nullptr;
    std::unique_ptr<StagingPool> staging_;
    bool enabled_;
    size_t least_block_;
    size_t most_copied_;
};

}  // namespace ib_rma
