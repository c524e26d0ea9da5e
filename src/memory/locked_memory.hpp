// The one policy for a low `ulimit -l`.
//
// What a process cannot do without is pinned by PinnedBuffer's constructor, whose error gives the
// remedy. All else stays within a share of the limit, is pinned by try_pin(), and is done without
// if that fails.
#pragma once

#include <algorithm>

#include "memory/pinned_buffer.hpp"
#include "verbs/memlock.hpp"

namespace ib_rma {

struct LockedMemoryShares {
    explicit LockedMemoryShares(size_t limit = memlock_limit())
        : cache(limit / 2),
          windows(limit - std::min(limit, std::max(kLeastReserve, limit / 4))),
          pool(limit / 16),
          queues(limit / 4) {}

    // For buffers, and for the queues of connections yet to be made.
    static constexpr size_t kLeastReserve = size_t{5} << 20;

    size_t cache;    // with MPI_Alloc_mem; it gives way when a registration fails
    size_t windows;  // all together; others are served by the target's processor
    size_t pool;     // each pool of large buffers that grows on demand
    size_t queues;   // the send queues of all connections
};

// Empty if it cannot be pinned.
inline PinnedBuffer try_pin(const Adapter& adapter, size_t size,
                            Access access = Access::kLocalWrite) try {
    return {adapter, size, access};
} catch (const Error&) {
    return {};
}

}  // namespace ib_rma
