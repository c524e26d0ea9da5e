#pragma once

#include <cstdint>
#include <map>

#include "base/layout.hpp"
#include "memory/release_log.hpp"

namespace ib_rma {

// Ranges whose pages another thread may still be dropping, as by madvise(MADV_DONTNEED).
//
// The kernel reports a discard before it takes the pages, and never says when it has. A page that
// is registered in between goes stale unreported. No program discards a buffer's data while it
// hands that to MPI, but another thread may be at the gaps between its blocks, which are registered
// too.
class Discards {
public:
    void note(const Release& release);

    // Whether one may be under way in the gaps. One that reaches into the data is over.
    bool may_be_in_gaps(const Buffer& buffer);

private:
    std::map<uintptr_t, uintptr_t> unproven_;  // begin to the least end
    bool any_lost_ = false;
};

}  // namespace ib_rma
