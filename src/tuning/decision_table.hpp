// A quadtree's decisions, laid out for speed. The tree's limits cut each axis into spans, and the
// table has a cell for each pair of spans. A look-up searches both axes at once, and its time does
// not grow with the tree's depth.
#pragma once

#include <bit>

#include "tuning/quadtree.hpp"

namespace ib_rma::tuning {

class Axis {
public:
    // They ascend, and the last is the largest value there is.
    explicit Axis(std::vector<uint64_t> limits);

    // The index of the first limit that `value` does not exceed.
    size_t span_of(uint64_t value) const {
        const size_t bucket = bucket_of(value);
        size_t span = first_in_bucket_[bucket];
        if (first_step_ <= 1) [[likely]] {
            return span + static_cast<size_t>(value > first_limit_[bucket]);
        }
        for (size_t step = first_step_; step != 0; step /= 2) {
            span += step * static_cast<size_t>(value > limits_[span + step - 1]);
        }
        return span;
    }

private:
    // Buckets split each power of two equally, as the leading bits of a double do. That of
    // 2 * value + 1 is taken, since 0 has no exponent.
    size_t bucket_of(uint64_t value) const {
        const auto odd = static_cast<int64_t>(2 * std::min(value, ceiling_) + 1);
        const auto real = static_cast<double>(odd);
        return (std::bit_cast<uint64_t>(real) - std::bit_cast<uint64_t>(1.0)) >> shift_;
    }
    size_t fill_buckets(int bits);

    std::vector<uint64_t> limits_;
    std::vector<uint16_t> first_in_bucket_;
    std::vector<uint64_t> first_limit_;  // of each bucket, so that no load waits for another
    uint64_t ceiling_;                   // larger values share its bucket
    int shift_ = 0;
    size_t first_step_ = 0;  // of a binary search that is long enough for the fullest bucket
};

class DecisionTable {
public:
    explicit DecisionTable(const Quadtree& tree);

    Algorithm choose(int ranks, size_t bytes) const {
        return cells_[ranks_.span_of(static_cast<uint32_t>(ranks)) * row_length_ +
                      bytes_.span_of(bytes)];
    }

private:
    Axis ranks_;
    Axis bytes_;
    size_t row_length_;
    std::vector<Algorithm> cells_;  // some kilobytes; 4 MiB for the most tangled tree allowed
};

}  // namespace ib_rma::tuning
