// The time of each algorithm on a grid of sizes, and its compression into a quadtree.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "tuning/quadtree.hpp"

namespace ib_rma::tuning {

// Reductions are measured and modelled as sums of doubles.
constexpr CallShape shape_of(int ranks, size_t bytes) {
    return {ranks, bytes, sizeof(double), false};
}

// MPICH's allreduce can leave ranks with different bits, so no speed earns it a place in a tree.
constexpr bool may_be_chosen(Collective collective, Algorithm algorithm) {
    return collective != Collective::kAllreduce || algorithm != Algorithm::kMpich;
}

// What runs when a tree says `chosen`.
constexpr Algorithm in_effect(Collective collective, Algorithm chosen, const CallShape& call) {
    return applies(collective, chosen, call) && may_be_chosen(collective, chosen)
               ? chosen
               : fallback_for(collective, call);
}

struct Point {
    double& time(Algorithm algorithm) { return times[static_cast<size_t>(algorithm)]; }
    double time(Algorithm algorithm) const { return times[static_cast<size_t>(algorithm)]; }
    Algorithm best(Collective collective) const;
    // The time lost by choosing `chosen`, as a fraction of the best time.
    double penalty(Collective collective, Algorithm chosen) const;

    int ranks = 0;
    size_t bytes = 0;
    std::array<double, kAlgorithmNames.size()> times{};  // nanoseconds; 0 where there is none
};

// Both axes ascend. A size between two of an axis is decided as the larger one is: limits of
// protocols and of slots include their upper end, and 9 ranks need the rounds of 16.
struct Grid {
    static constexpr size_t kLongestAxis = 64;

    bool operator==(const Grid&) const = default;

    std::vector<int> ranks;
    std::vector<size_t> bytes;
};

// Powers of two and the counts just below them, which stand for all that are no power of two.
std::vector<int> usual_ranks(int most);
// Powers of two from 8, but with the largest message that fits a slot.
std::vector<size_t> usual_bytes(size_t most);

struct DecisionMap {
    const Point& at(size_t row, size_t column) const {
        return points[row * grid.bytes.size() + column];
    }

    Collective collective{};
    Grid grid;
    std::vector<Point> points;  // by ranks, then by bytes
};

struct TreeLimits {
    int depth = Quadtree::kMaxDepth;
    // A region is not split if one algorithm is the best at this percentage of its points.
    int accuracy = 100;
};

// A leaf gets the algorithm with the least total penalty. Each level halves both axes if the depth
// lets it reach every point that way, and otherwise cuts them where the tree loses the least.
Quadtree build_tree(const DecisionMap& map, const TreeLimits& limits = {});

}  // namespace ib_rma::tuning
