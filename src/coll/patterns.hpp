// The algorithms. Each serves blocking, non-blocking and persistent calls of 2 or more ranks.
#pragma once

#include <cstdlib>

#include "coll/algorithms.hpp"
#include "coll/schedule.hpp"

namespace ib_rma::coll {

using Pattern = Schedule (*)(Team&);

// Of any algorithm but `mpich`.
Pattern pattern_of(Collective collective, Algorithm algorithm);

// The rank that is `offset` away, where each rank sends one way and receives from the other. With a
// power of two ranks both ways meet, so that replies carry the rings' credit.
inline int partner_at(const Team& team, int64_t offset) {
    return (team.size() & (team.size() - 1)) == 0 ? team.rank() ^ static_cast<int>(std::abs(offset))
                                                  : team.neighbour(offset);
}

Schedule dissemination_barrier(Team& team);

template <int Radix>
Schedule knomial_bcast(Team& team);
// `fan_out` is 1 or 2. Not for small messages.
Schedule pipelined_bcast(Team& team, int fan_out);
Schedule scatter_ring_bcast(Team& team);
Schedule scatter_doubling_bcast(Team& team);

// These three apply the operation in the order of the ranks where it does not commute, and the
// second gives every rank the same bits.
Schedule binomial_reduce(Team& team);
Schedule recursive_doubling_allreduce(Team& team);
Schedule recursive_doubling_scan(Team& team);
// For elements of the call's element_size, each of which is reduced on one rank only. The ring
// needs them contiguous.
Schedule ring_reduce(Team& team);
Schedule ring_allreduce(Team& team);
Schedule rabenseifner_reduce(Team& team);
Schedule rabenseifner_allreduce(Team& team);
// For an operation that commutes.
Schedule halving_reduce_scatter(Team& team);
Schedule pairwise_reduce_scatter(Team& team);

Schedule bruck_allgather(Team& team);
Schedule recursive_doubling_allgather(Team& team);
Schedule bruck_alltoall(Team& team);
Schedule direct_alltoall(Team& team);
// These copy two blocks at most, whatever the datatypes, and in place too.
Schedule ring_allgather(Team& team);
Schedule pairwise_alltoall(Team& team);

Schedule binomial_gather(Team& team);
Schedule binomial_scatter(Team& team);
Schedule direct_gather(Team& team);
Schedule direct_scatter(Team& team);

// These have the team's lists of blocks.
Schedule bruck_allgatherv(Team& team);
Schedule ring_allgatherv(Team& team);
Schedule exchange_blocks(Team& team);

// In stages: within each node, and among the nodes.
Schedule barrier_by_node(Team& team);
Schedule bcast_by_node(Team& team);
Schedule reduce_by_node(Team& team);  // and allreduce
Schedule allgather_by_node(Team& team);
Schedule alltoall_by_node(Team& team);

}  // namespace ib_rma::coll
