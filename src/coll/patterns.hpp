// The algorithms that the core runs itself. All take any number of ranks from 2.
#pragma once

#include <cstdlib>

#include "coll/schedule.hpp"

namespace ib_rma::coll {

// The rank that is `offset` away, where each rank sends one way and receives from the other. With a
// power of two ranks both ways meet, so that replies carry the rings' credit.
inline int partner_at(const Team& team, int64_t offset) {
    return (team.size() & (team.size() - 1)) == 0 ? team.rank() ^ static_cast<int>(std::abs(offset))
                                                  : team.neighbour(offset);
}

Schedule dissemination_barrier(Team& team);

Schedule knomial_bcast(Team& team);
// `fan_out` is 1 or 2. Not for small messages.
Schedule pipelined_bcast(Team& team, int fan_out);

// These two apply the operation in the order of the ranks where it does not commute, and the second
// gives every rank the same bits.
Schedule binomial_reduce(Team& team);
Schedule recursive_doubling_allreduce(Team& team);
// For contiguous elements of the call's element_size. Each is reduced on one rank only.
Schedule ring_reduce(Team& team);
Schedule ring_allreduce(Team& team);

Schedule bruck_allgather(Team& team);
Schedule bruck_alltoall(Team& team);

// These send from the input itself, and copy the rank's own block meanwhile. Their messages are
// those of MPICH's ring, recursive doubling and scattered algorithms, as binomial_reduce's are of
// its binomial one, so a rank with other buffers may run MPICH's in the same call. The first two
// are for contiguous buffers of matching sizes, and not in place.
Schedule ring_allgather(Team& team);
Schedule recursive_doubling_allgather(Team& team);
Schedule direct_alltoall(Team& team);

}  // namespace ib_rma::coll
