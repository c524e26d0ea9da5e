// The collectives that ib-rma chooses an algorithm for, and the algorithms of each. The names are
// in users' settings and tuning files, so they never change.
//
// To force an algorithm on one communicator, give all its ranks the info key
// ib_rma_<collective>_algorithm (MPI_Comm_set_info); the value "auto" takes that back. The control
// variable MPIR_CVAR_CH4_IB_RMA_<COLLECTIVE>_ALGORITHM does it for the whole job. Each call adds 1
// to the counter ib_rma_coll_<collective>_<algorithm> of the algorithm that really ran.
//
// Where ranks share nodes, a barrier, broadcast or reduction runs `by_node`. Any other algorithm
// that is forced or tuned is then that of its stage among the nodes, and `ranks` is their number.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace ib_rma {

// A call's size in bytes is 0 for a barrier, and the whole buffer for bcast, reduce, allreduce and
// scan. For the others it is one block, or their mean: what one rank contributes or gets, and for
// alltoall what one rank sends to one other.
enum class Collective : uint8_t {
    kBarrier,
    kBcast,
    kReduce,
    kAllreduce,
    kAllgather,
    kAlltoall,
    kGather,
    kScatter,
    kAllgatherv,
    kReduceScatter,
    kScan,
};

inline constexpr std::array kCollectives{
    Collective::kBarrier,       Collective::kBcast,     Collective::kReduce,
    Collective::kAllreduce,     Collective::kAllgather, Collective::kAlltoall,
    Collective::kGather,        Collective::kScatter,   Collective::kAllgatherv,
    Collective::kReduceScatter, Collective::kScan};

enum class Algorithm : uint8_t {
    kMpich,  // whatever MPICH would choose
    kDissemination,
    kBinomial,
    kScatterDoubling,
    kScatterRing,
    kRabenseifner,
    kRecursiveDoubling,
    kRing,
    kBruck,
    kScattered,  // all sends and receives at once
    kPairwise,
    // The collective's pattern for short data, with SmallMessages, for which "slots" is the
    // settings' word.
    kSlots,
    kSlotsBruck,
    kKnomial,         // of radix kKnomialRadix
    kPipelinedTree,   // pieces of kPipelinePiece bytes down a binary tree
    kPipelinedChain,  // and down a chain
    kHalving,
    kByNode,
};

constexpr bool is_small(Algorithm algorithm) {
    return algorithm == Algorithm::kSlots || algorithm == Algorithm::kSlotsBruck;
}

inline constexpr size_t kSlotPayload = 2040;  // the largest small message
inline constexpr int kMostDirectRanks = 16;   // for which alltoall writes to every rank
inline constexpr size_t kLongestShortBlock = size_t{8} << 10;
// That a leader of an alltoall by node may have to hold, twice.
inline constexpr size_t kMostLeadersBytes = size_t{4} << 20;
inline constexpr int kKnomialRadix = 4;
inline constexpr size_t kPipelinePiece = size_t{128} << 10;

constexpr std::string_view name_of(Collective collective) {
    constexpr std::array<std::string_view, kCollectives.size()> kNames{
        "barrier", "bcast",   "reduce",     "allreduce",      "allgather", "alltoall",
        "gather",  "scatter", "allgatherv", "reduce_scatter", "scan"};
    return kNames[static_cast<size_t>(collective)];
}

inline constexpr std::array<std::string_view, 18> kAlgorithmNames{
    "mpich",        "dissemination", "binomial",           "scatter_doubling",
    "scatter_ring", "rabenseifner",  "recursive_doubling", "ring",
    "bruck",        "scattered",     "pairwise",           "slots",
    "slots_bruck",  "knomial",       "pipelined_tree",     "pipelined_chain",
    "halving",      "by_node"};

constexpr std::string_view name_of(Algorithm algorithm) {
    return kAlgorithmNames[static_cast<size_t>(algorithm)];
}

namespace algorithm_lists {
using enum Algorithm;
inline constexpr std::array kBarrier{kMpich, kSlots, kDissemination, kByNode};
inline constexpr std::array kBcast{kMpich,           kSlots,         kBinomial,
                                   kKnomial,         kPipelinedTree, kPipelinedChain,
                                   kScatterDoubling, kScatterRing,   kByNode};
inline constexpr std::array kReduce{kMpich, kSlots, kBinomial, kRabenseifner, kRing, kByNode};
inline constexpr std::array kAllreduce{kMpich,        kSlots, kRecursiveDoubling,
                                       kRabenseifner, kRing,  kByNode};
inline constexpr std::array kAllgather{kMpich, kSlots, kBruck, kRecursiveDoubling, kRing, kByNode};
inline constexpr std::array kAlltoall{kMpich,     kSlots,    kSlotsBruck, kBruck,
                                      kScattered, kPairwise, kByNode};
inline constexpr std::array kGather{kMpich, kSlots, kBinomial, kScattered};
inline constexpr std::array kAllgatherv{kMpich, kSlots, kBruck, kRing};
inline constexpr std::array kReduceScatter{kMpich, kSlots, kHalving, kPairwise};
inline constexpr std::array kScan{kMpich, kSlots, kRecursiveDoubling};
inline constexpr std::array<std::span<const Algorithm>, kCollectives.size()> kAll{
    kBarrier, kBcast,  kReduce,     kAllreduce,     kAllgather, kAlltoall,
    kGather,  kGather, kAllgatherv, kReduceScatter, kScan};
}  // namespace algorithm_lists

constexpr std::span<const Algorithm> algorithms_of(Collective collective) {
    return algorithm_lists::kAll[static_cast<size_t>(collective)];
}

constexpr std::optional<Collective> find_collective(std::string_view name) {
    for (const Collective collective : kCollectives) {
        if (name_of(collective) == name) {
            return collective;
        }
    }
    return std::nullopt;
}

constexpr std::optional<Algorithm> find_algorithm(Collective collective, std::string_view name) {
    for (const Algorithm algorithm : algorithms_of(collective)) {
        if (name_of(algorithm) == name) {
            return algorithm;
        }
    }
    return std::nullopt;
}

// What all ranks of a call know alike, so that they agree on whether an algorithm applies.
struct CallShape {
    int ranks = 2;
    size_t bytes = 0;
    // Of a reduction by a predefined operation; 0 for any other, whose buffer cannot be split.
    size_t element_size = 1;
    bool in_place = false;  // of an alltoall
    bool has_gaps = false;  // the type of a reduction that can be split
    bool commutes = true;   // a reduction
    // Where some nodes, but not just one, have several of the ranks.
    int nodes = 0;
    int most_on_node = 1;
    int fewest_on_node = 1;
    bool is_in_node_order = true;
    size_t longest_block = 0;  // of an allgatherv
};

// `algorithm` must be one of the collective's.
constexpr bool applies(Collective collective, Algorithm algorithm, const CallShape& call) {
    const auto ranks = static_cast<size_t>(call.ranks);
    const auto half_fits_slot = [&] {
        return call.bytes <= kSlotPayload && call.bytes * (ranks / 2) <= kSlotPayload;
    };
    const auto splits = [&] {
        return call.element_size != 0 && call.bytes >= ranks * call.element_size;
    };
    switch (algorithm) {
        case Algorithm::kSlots:
            switch (collective) {
                case Collective::kAlltoall:
                    return call.ranks <= kMostDirectRanks && call.bytes <= kSlotPayload;
                case Collective::kAllgather:
                case Collective::kGather:
                case Collective::kScatter:
                    return half_fits_slot();
                case Collective::kAllgatherv:
                case Collective::kReduceScatter:
                    return call.bytes <= kSlotPayload / ranks && call.commutes;
                default:
                    return call.bytes <= kSlotPayload;
            }
        case Algorithm::kByNode:
            if (call.nodes != 0 && collective == Collective::kAlltoall) {
                const size_t most = call.most_on_node;
                const size_t nodes_each = (call.nodes - 1) / call.fewest_on_node + 1;
                return call.bytes <= kMostLeadersBytes / (most * most * nodes_each);
            }
            return call.nodes != 0 && (call.commutes || call.is_in_node_order);
        case Algorithm::kHalving:
        case Algorithm::kPairwise:
            return call.commutes;
        case Algorithm::kSlotsBruck:
            return half_fits_slot();
        case Algorithm::kScatterDoubling:
            return std::has_single_bit(ranks);
        case Algorithm::kRecursiveDoubling:
            return collective != Collective::kAllgather || std::has_single_bit(ranks);
        case Algorithm::kRabenseifner:
            return splits();
        case Algorithm::kRing:
            return collective == Collective::kAllgather || collective == Collective::kAllgatherv ||
                   (splits() && !call.has_gaps);
        case Algorithm::kScattered:
            // In place, an alltoall would take a copy of the whole buffer.
            return collective != Collective::kAlltoall || !call.in_place;
        default:
            return true;
    }
}

// Where MPICH's alltoall sends fewer messages than one to each rank.
constexpr bool mpich_uses_bruck(int ranks, size_t bytes) {
    return ranks > 8 && bytes <= 256;
}

// What runs in place of an algorithm that does not apply: few messages for a short call, and few
// bytes for a long one.
constexpr Algorithm fallback_for(Collective collective, const CallShape& call) {
    using enum Algorithm;
    const auto first_of = [&](Algorithm wanted, Algorithm general) {
        return applies(collective, wanted, call) ? wanted : general;
    };
    if (collective == Collective::kAlltoall && mpich_uses_bruck(call.ranks, call.bytes)) {
        return first_of(kSlotsBruck, kBruck);
    }
    if (applies(collective, kSlots, call)) {
        return kSlots;
    }
    switch (collective) {
        case Collective::kBcast:
            return call.bytes <= kPipelinePiece ? kBinomial : kPipelinedTree;
        case Collective::kReduce:
            return first_of(kRabenseifner, kBinomial);
        case Collective::kAllreduce:
            return first_of(kRabenseifner, kRecursiveDoubling);
        case Collective::kAllgather:
        case Collective::kAllgatherv:
            return call.bytes <= kLongestShortBlock ? kBruck : kRing;
        case Collective::kGather:
        case Collective::kScatter:
            return call.bytes <= kLongestShortBlock ? kBinomial : kScattered;
        case Collective::kReduceScatter:
            return first_of(call.bytes <= kLongestShortBlock ? kHalving : kPairwise, kMpich);
        case Collective::kScan:
            return kRecursiveDoubling;
        default:
            return call.bytes <= kLongestShortBlock ? first_of(kScattered, kPairwise) : kPairwise;
    }
}

}  // namespace ib_rma
