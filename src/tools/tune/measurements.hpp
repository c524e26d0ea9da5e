// The raw samples that a tuning file carries beside its trees. The library never reads them.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "tuning/decision_map.hpp"
#include "tuning/tuning_file.hpp"

namespace ib_rma::tuning {

// Nanoseconds by algorithm. By name, so that those of another release survive a rewrite.
using Samples = std::map<std::string, std::vector<uint64_t>, std::less<>>;

// One collective's samples. A point that is not on the grid is held out: no tree is built from it.
struct Series {
    // Nothing, while a point of the grid has no sample. An algorithm's time is its median.
    std::optional<DecisionMap> map(Collective collective) const;
    std::vector<Point> held_out(Collective collective) const;

    Grid grid;
    std::map<std::pair<int, size_t>, Samples> points;  // by ranks and bytes
};

struct Measurements {
    // For each subject whose grid is complete.
    Trees build_trees(const TreeLimits& limits) const;
    std::vector<std::string> unknown_algorithms() const;

    std::string origin;  // where, when and how, in words
    BySubject<Series> series;
};

// Depends on its argument alone, and throws an Error that gives place and cause.
Measurements parse_measurements(std::string_view bytes);
Series series_of(const DecisionMap& map);
// For messages and labels: 8, 2040, 4K, 1M.
std::string size_label(size_t bytes);

}  // namespace ib_rma::tuning
