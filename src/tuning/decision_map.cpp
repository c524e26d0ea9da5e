#include "tuning/decision_map.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_map>

namespace ib_rma::tuning {
namespace {

// Indices from `first` up to but not including `end`.
struct Range {
    size_t size() const { return end - first; }
    size_t middle() const { return first + (size() + 1) / 2; }
    // The last place to cut at. That of a single index leaves it whole.
    size_t last_cut() const { return std::max(first + 1, end - 1); }
    Range side(size_t cut, size_t index) const {
        return index == 0 ? Range{first, cut} : Range{cut, end};
    }

    size_t first;
    size_t end;
};

// The first row and column of the upper sides.
struct Cut {
    size_t row;
    size_t column;
};

struct Region {
    size_t points() const { return rows.size() * columns.size(); }
    Cut middle() const { return {rows.middle(), columns.middle()}; }
    int halvings() const {
        return static_cast<int>(std::bit_width(std::max(rows.size(), columns.size()) - 1));
    }
    // In the order of a split's branches.
    void for_each_part(Cut cut, auto action) const {
        for (size_t index = 0; index < 4; ++index) {
            const Region part{rows.side(cut.row, index / 2), columns.side(cut.column, index % 2)};
            if (part.points() != 0) {
                action(part);
            }
        }
    }

    Range rows;
    Range columns;
};

class Builder {
public:
    Builder(const DecisionMap& map, const TreeLimits& limits) : map_(map), limits_(limits) {
        for (const Algorithm algorithm : algorithms_of(map.collective)) {
            if (may_be_chosen(map.collective, algorithm)) {
                Candidate& candidate = candidates_.emplace_back(Candidate{algorithm, {}});
                for (const Point& point : map.points) {
                    const bool direct =
                        applies(map.collective, algorithm, shape_of(point.ranks, point.bytes));
                    candidate.penalties.push_back(point.penalty(map.collective, algorithm) +
                                                  (direct ? 0 : kFallbackPenalty));
                }
            }
        }
    }

    Quadtree build() {
        grow(0, limits_.depth, {{0, map_.grid.ranks.size()}, {0, map_.grid.bytes.size()}});
        return std::move(tree_);
    }

private:
    // Breaks the tie between an algorithm and another that falls back to it.
    static constexpr double kFallbackPenalty = 1e-12;
    // The search for the best cuts takes the cube of this. Larger regions are halved first.
    static constexpr size_t kMostPointsSearched = 400;

    struct Candidate {
        Algorithm algorithm;
        std::vector<double> penalties;
    };
    struct Score {
        Algorithm algorithm{};
        double penalty = 0;
        size_t wins = 0;
    };

    // The best tree for a region.
    struct Plan {
        double penalty = 0;
        Cut cut{};
    };

    Score best_in(const Region& region) const {
        const auto [rows, columns] = region;
        Score best{{}, INFINITY};
        for (const Candidate& candidate : candidates_) {
            Score score{candidate.algorithm};
            for (size_t row = rows.first; row < rows.end; ++row) {
                for (size_t column = columns.first; column < columns.end; ++column) {
                    const double penalty =
                        candidate.penalties[row * map_.grid.bytes.size() + column];
                    score.penalty += penalty;
                    score.wins += penalty <= kFallbackPenalty ? 1 : 0;
                }
            }
            best = score.penalty < best.penalty ? score : best;
        }
        return best;
    }

    bool is_final(const Region& region, int levels, const Score& best) const {
        return levels == 0 || region.points() == 1 ||
               best.wins * 100 >= region.points() * limits_.accuracy;
    }

    Plan plan(const Region& region, int levels) {
        const auto [rows, columns] = region;
        uint64_t key = levels;
        for (const size_t index : {rows.first, rows.end, columns.first, columns.end}) {
            key = key * (Grid::kLongestAxis + 1) + index;
        }
        const auto known = plans_.find(key);
        return known != plans_.end() ? known->second : plans_[key] = search(region, levels);
    }

    Plan search(const Region& region, int levels) {
        const Score whole = best_in(region);
        if (is_final(region, levels, whole)) {
            return {whole.penalty};
        }
        const auto cut_at = [&](Cut cut) {
            Plan result{0, cut};
            region.for_each_part(
                cut, [&](const Region& part) { result.penalty += plan(part, levels - 1).penalty; });
            return result;
        };
        const auto [rows, columns] = region;
        Plan best = cut_at(region.middle());
        for (size_t row = rows.first + 1; row <= rows.last_cut() && best.penalty > 0; ++row) {
            for (size_t column = columns.first + 1; column <= columns.last_cut(); ++column) {
                const Plan other = cut_at({row, column});
                best = other.penalty < best.penalty - kFallbackPenalty / 2 ? other : best;
            }
        }
        return best;
    }

    void grow(size_t node, int levels, const Region& region) {
        const Score best = best_in(region);
        if (is_final(region, levels, best)) {
            tree_.set_algorithm(node, best.algorithm);
            return;
        }
        const bool halves = levels >= region.halvings() || region.points() > kMostPointsSearched;
        const Cut cut = halves ? region.middle() : plan(region, levels).cut;
        Split split;
        if (region.rows.size() > 1) {
            split.ranks = map_.grid.ranks[cut.row - 1];
        }
        if (region.columns.size() > 1) {
            split.bytes = map_.grid.bytes[cut.column - 1];
        }
        tree_.split(node, split);
        size_t branch = tree_.branch(node, 0);
        region.for_each_part(cut, [&](const Region& part) { grow(branch++, levels - 1, part); });
        tree_.merge_if_uniform(node);
    }

    const DecisionMap& map_;
    TreeLimits limits_;
    std::vector<Candidate> candidates_;
    std::unordered_map<uint64_t, Plan> plans_;
    Quadtree tree_;
};

static_assert(Grid::kLongestAxis * Grid::kLongestAxis * 2 <= Quadtree::kMaxNodes);

}  // namespace

Algorithm Point::best(Collective collective) const {
    Algorithm best{};
    double least = INFINITY;
    for (const Algorithm algorithm : algorithms_of(collective)) {
        if (time(algorithm) > 0 && time(algorithm) < least &&
            may_be_chosen(collective, algorithm)) {
            best = algorithm;
            least = time(algorithm);
        }
    }
    return best;
}

double Point::penalty(Collective collective, Algorithm chosen) const {
    // An algorithm without a time has to look worse than any that has one.
    constexpr double kUnknownFactor = 10;
    double taken = time(in_effect(collective, chosen, shape_of(ranks, bytes)));
    if (taken <= 0) {
        taken = kUnknownFactor * std::ranges::max(times);
    }
    return taken / time(best(collective)) - 1;
}

std::vector<int> usual_ranks(int most) {
    std::vector<int> counts{2};
    for (int64_t power = 4; counts.back() < most; power *= 2) {
        for (const int64_t count : {power - 1, power}) {
            if (counts.back() < most) {
                counts.push_back(static_cast<int>(std::min<int64_t>(count, most)));
            }
        }
    }
    return counts;
}

std::vector<size_t> usual_bytes(size_t most) {
    std::vector<size_t> sizes;
    for (size_t power = sizeof(double); power <= most; power *= 2) {
        sizes.push_back(power == std::bit_ceil(kSlotPayload) ? kSlotPayload : power);
    }
    return sizes;
}

Quadtree build_tree(const DecisionMap& map, const TreeLimits& limits) {
    return Builder(map, limits).build();
}

}  // namespace ib_rma::tuning
