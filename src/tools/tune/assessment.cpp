#include "tools/tune/assessment.hpp"

#include <numeric>

namespace ib_rma::tuning {

TreeShape::TreeShape(const Quadtree& tree) {
    // Branches come after their split.
    std::vector<int> depths(tree.size());
    for (size_t node = 0; node < tree.size(); ++node) {
        if (tree.is_leaf(node)) {
            ++leaves;
            mean_depth += depths[node];
            depth = std::max(depth, depths[node]);
            continue;
        }
        for (size_t index = 0; index < tree.split_of(node).branches(); ++index) {
            depths[tree.branch(node, index)] = depths[node] + 1;
        }
    }
    mean_depth /= static_cast<double>(leaves);
}

Penalties::Penalties(Collective collective, const Quadtree& tree, std::span<const Point> points) {
    std::vector<double> all;
    for (const Point& point : points) {
        all.push_back(100 * point.penalty(collective, tree.choose(point.ranks, point.bytes)));
    }
    std::ranges::sort(all);
    mean = std::accumulate(all.begin(), all.end(), 0.0) / static_cast<double>(all.size());
    median = (all[(all.size() - 1) / 2] + all[all.size() / 2]) / 2;
    worst = all.back();
}

}  // namespace ib_rma::tuning
