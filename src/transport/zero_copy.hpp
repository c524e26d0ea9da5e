#pragma once

#include <memory>

#include "base/layout.hpp"
#include "base/settings.hpp"
#include "memory/registration_cache.hpp"

namespace ib_rma {

struct ReleaseRegion {
    RegistrationCache* cache = nullptr;
    void operator()(Region* region) const noexcept { cache->release(region); }
};
using RegionLease = std::unique_ptr<Region, ReleaseRegion>;

// Decides which buffers the adapter reaches in place, and registers them.
class ZeroCopy {
public:
    ZeroCopy(RegistrationCache& cache, const Settings& settings)
        : cache_(cache), enabled_(settings.zero_copy), least_block_(settings.gather_min_block) {}

    // Empty if the data is better copied, or cannot be pinned.
    RegionLease lease(const Buffer& buffer, Access access) const {
        if (!enabled_) {
            return {};
        }
        const Block span = buffer.span();
        if (buffer.layout != nullptr &&
            (least_block_ == 0 || buffer.layout->mean_block() < least_block_ ||
             span.length / kMostSpread > buffer.size)) {
            return {};
        }
        return {cache_.acquire(to_pointer(span.address), span.length, access), {&cache_}};
    }

private:
    // A layout is registered whole, gaps and all, so it must not be mostly gaps.
    static constexpr size_t kMostSpread = 8;

    RegistrationCache& cache_;
    bool enabled_;
    size_t least_block_;
};

}  // namespace ib_rma
