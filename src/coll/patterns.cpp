#include "coll/patterns.hpp"

namespace ib_rma::coll {
namespace {

// What `slots` runs, and any other algorithm that is the same pattern with tagged messages.
constexpr std::array<Pattern, kCollectives.size()> kShortPatterns{
    dissemination_barrier,  knomial_bcast<kKnomialRadix>,
    binomial_reduce,        recursive_doubling_allreduce,
    bruck_allgather,        direct_alltoall,
    binomial_gather,        binomial_scatter,
    bruck_allgatherv,       halving_reduce_scatter,
    recursive_doubling_scan};

constexpr std::array<Pattern, 6> kPatternsByNode{barrier_by_node,   bcast_by_node,
                                                 reduce_by_node,    reduce_by_node,
                                                 allgather_by_node, alltoall_by_node};

}  // namespace

Pattern pattern_of(Collective collective, Algorithm algorithm) {
    using enum Collective;
    const Pattern usual = kShortPatterns[static_cast<size_t>(collective)];
    if (algorithm == Algorithm::kSlots) [[likely]] {
        return usual;
    }
    switch (algorithm) {
        case Algorithm::kByNode:
            return kPatternsByNode[static_cast<size_t>(collective)];
        case Algorithm::kBinomial:
            return collective == kBcast ? knomial_bcast<2> : usual;
        case Algorithm::kPipelinedTree:
            return [](Team& team) { return pipelined_bcast(team, 2); };
        case Algorithm::kPipelinedChain:
            return [](Team& team) { return pipelined_bcast(team, 1); };
        case Algorithm::kScatterDoubling:
            return scatter_doubling_bcast;
        case Algorithm::kScatterRing:
            return scatter_ring_bcast;
        case Algorithm::kRabenseifner:
            return collective == kReduce ? rabenseifner_reduce : rabenseifner_allreduce;
        case Algorithm::kRecursiveDoubling:
            return collective == kAllgather ? recursive_doubling_allgather : usual;
        case Algorithm::kRing:
            return collective == kAllgather    ? ring_allgather
                   : collective == kAllgatherv ? ring_allgatherv
                   : collective == kReduce     ? ring_reduce
                                               : ring_allreduce;
        case Algorithm::kBruck:
        case Algorithm::kSlotsBruck:
            return collective == kAlltoall ? bruck_alltoall : usual;
        case Algorithm::kScattered:
            return collective == kGather    ? direct_gather
                   : collective == kScatter ? direct_scatter
                                            : usual;
        case Algorithm::kPairwise:
            return collective == kAlltoall ? pairwise_alltoall : pairwise_reduce_scatter;
        default:
            return usual;
    }
}

}  // namespace ib_rma::coll
