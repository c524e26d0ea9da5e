#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "memory/pinned_buffer.hpp"

namespace ib_rma {

// Registered buffers that stand in for the program's, where a copy costs less than a registration.
// They are made on demand and kept. Any thread may call.
class StagingPool {
    using Buffers = std::list<PinnedBuffer>;

public:
    struct GiveBack {
        StagingPool* pool;
        Buffers::iterator buffer;
        void operator()(const PinnedBuffer* /*same*/) const noexcept;
    };
    using Lease = std::unique_ptr<const PinnedBuffer, GiveBack>;

    static constexpr size_t kMostBytes = size_t{8} << 20;

    explicit StagingPool(const Adapter& adapter);

    // Empty if those in use leave no room.
    Lease take(size_t size);

private:
    const Adapter& adapter_;
    size_t most_bytes_;
    std::mutex mutex_;  // innermost
    Buffers idle_;      // the last used, and so the warmest, comes first
    Buffers taken_;
    size_t bytes_ = 0;
    size_t taken_bytes_ = 0;
};

}  // namespace ib_rma
