#include "tuning/decision_map.hpp"

#include <algorithm>
#include <cmath>

namespace ib_rma::tuning {
namespace {

// Indices from `first` up to but not including `end`.
struct Range {
    size_t size() const { return end - first; }
    size_t middle() const { return first + (size() + 1) / 2; }
    Range half(size_t index) const {
        return index == 0 ? Range{first, middle()} : Range{middle(), end};
    }

    size_t first;
    size_t end;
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
        grow(0, 0, {0, map_.grid.ranks.size()}, {0, map_.grid.bytes.size()});
        return std::move(tree_);
    }

private:
    // Breaks the tie between an algorithm and another that falls back to it.
    static constexpr double kFallbackPenalty = 1e-12;

    struct Candidate {
        Algorithm algorithm;
        std::vector<double> penalties;
    };
    struct Score {
        Algorithm algorithm{};
        double penalty = 0;
        size_t wins = 0;
    };

    Score best_in(Range rows, Range columns) const {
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

    void grow(size_t node, int depth, Range rows, Range columns) {
        const Score best = best_in(rows, columns);
        const size_t points = rows.size() * columns.size();
        if (depth >= limits_.depth || points == 1 || best.wins * 100 >= points * limits_.accuracy) {
            tree_.set_algorithm(node, best.algorithm);
            return;
        }
        Split split;
        if (rows.size() > 1) {
            split.ranks = map_.grid.ranks[rows.middle() - 1];
        }
        if (columns.size() > 1) {
            split.bytes = map_.grid.bytes[columns.middle() - 1];
        }
        tree_.split(node, split);
        size_t branch = tree_.branch(node, 0);
        for (size_t row_half = 0; row_half < (split.ranks ? 2 : 1); ++row_half) {
            for (size_t column_half = 0; column_half < (split.bytes ? 2 : 1); ++column_half) {
                grow(branch++, depth + 1, rows.half(row_half), columns.half(column_half));
            }
        }
        tree_.merge_if_uniform(node);
    }

    const DecisionMap& map_;
    TreeLimits limits_;
    std::vector<Candidate> candidates_;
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
