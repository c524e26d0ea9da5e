// The algorithms that the core runs itself. All take any number of ranks from 2.
#pragma once

#include <cstdlib>

#include "base/layout.hpp"
#include "coll/team.hpp"

namespace ib_rma {

// The rank that is `offset` away, where each rank sends one way and receives from the other. With a
// power of two ranks both ways meet, so that replies carry the slots' acknowledgements.
inline int partner_at(const Team& team, int64_t offset) {
    return (team.size() & (team.size() - 1)) == 0 ? team.rank() ^ static_cast<int>(std::abs(offset))
                                                  : team.neighbour(offset);
}

void dissemination_barrier(Team& team);

void knomial_bcast(Team& team, const Buffer& buffer, int root);
// `fan_out` is 1 or 2. Not for mailboxes.
void pipelined_bcast(Team& team, const Buffer& buffer, int root, int fan_out);

// In place, `input` is `output`. These two apply the operation in the order of the ranks where it
// does not commute, and the second gives every rank the same bits.
void binomial_reduce(Team& team, const Buffer& input, const Buffer& output, int root);
void recursive_doubling_allreduce(Team& team, const Buffer& input, const Buffer& output);
// For contiguous elements of the call's element_size. Each is reduced on one rank only.
void ring_reduce(Team& team, const Buffer& input, const Buffer& output, int root);
void ring_allreduce(Team& team, const Buffer& input, const Buffer& output);

// `input` is unused if the call is in place.
void bruck_allgather(Team& team, const Buffer& input, const Buffer& output);
void bruck_alltoall(Team& team, const Buffer& input, const Buffer& output);
// For at most kMostDirectRanks.
void direct_alltoall(Team& team, const Buffer& input, const Buffer& output);

// For contiguous buffers of matching sizes, and not in place. They send from the input itself, and
// copy the rank's own block meanwhile. Their messages are those of MPICH's algorithms of the same
// names, as are binomial_reduce's, so a rank with other buffers may run MPICH's in the same call.
void ring_allgather(Team& team, const Buffer& input, const Buffer& output);
void recursive_doubling_allgather(Team& team, const Buffer& input, const Buffer& output);
void scattered_alltoall(Team& team, const Buffer& input, const Buffer& output);

}  // namespace ib_rma
