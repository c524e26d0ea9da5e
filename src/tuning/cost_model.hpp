// The latency and bandwidth model behind the built-in decisions. docs/tuning.md states it.
#pragma once

#include "tuning/decision_map.hpp"
#include "tuning/tuning_file.hpp"

namespace ib_rma::tuning {

// Round figures for a 100 Gb/s fabric, in nanoseconds and in bytes per nanosecond (GB/s).
struct CostModel {
    // 0 for an algorithm that is not modelled. It must apply.
    double time(Collective collective, Algorithm algorithm, int ranks, size_t bytes) const;
    DecisionMap map(Collective collective) const;

    double latency = 1500;          // of a small message, matched
    double slot_latency = 1000;     // of a write into a slot
    double gap = 350;               // between messages that one rank sends at once
    double bandwidth = 12;          // of the link
    double memory_bandwidth = 10;   // of a copy or a reduction
    double eager_limit = 8 * 1024;  // in bytes; a larger message costs a rendezvous, and no copy
};

// And for the ranks of one node, where a rendezvous costs a system call.
inline constexpr CostModel kSharedMemoryModel{
    .latency = 400, .slot_latency = 150, .gap = 100, .bandwidth = 10, .memory_bandwidth = 20};

inline Quadtree built_in_tree(Subject subject) {
    return build_tree(
        (subject.within_node ? kSharedMemoryModel : CostModel()).map(subject.collective));
}

}  // namespace ib_rma::tuning
