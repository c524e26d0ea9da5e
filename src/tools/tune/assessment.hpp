// How large a tree is, and how much time its choices lose.
#pragma once

#include <span>

#include "tuning/decision_map.hpp"

namespace ib_rma::tuning {

struct TreeShape {
    explicit TreeShape(const Quadtree& tree);

    size_t leaves = 0;
    double mean_depth = 0;  // over the leaves
    int depth = 0;
};

// In percent of the best time at each point. There must be a point.
struct Penalties {
    Penalties(Collective collective, const Quadtree& tree, std::span<const Point> points);

    double mean = 0;
    double median = 0;
    double worst = 0;
};

}  // namespace ib_rma::tuning
