#include "tuning/decision_table.hpp"

#include <limits>

namespace ib_rma::tuning {
namespace {

constexpr int kFractionBits = std::numeric_limits<double>::digits - 1;
constexpr int kMostBucketBits = 6;

static_assert(Quadtree::kMaxNodes <= UINT16_MAX);

}  // namespace

Axis::Axis(std::vector<uint64_t> limits)
    : limits_(std::move(limits)),
      ceiling_(limits_.size() > 1 ? std::min<uint64_t>(limits_.rbegin()[1], INT64_MAX / 2) : 0) {
    size_t fullest = fill_buckets(0);
    for (int bits = 1; bits <= kMostBucketBits && fullest > 1; ++bits) {
        fullest = fill_buckets(bits);
    }
    first_step_ = std::bit_floor(fullest);
    for (const size_t first : first_in_bucket_) {
        first_limit_.push_back(limits_[first]);
    }
    // A search may look past its bucket, and past the last limit.
    limits_.resize(limits_.size() + 2 * first_step_, UINT64_MAX);
}

// With 2^bits buckets for each power of two. Returns the most limits in one.
size_t Axis::fill_buckets(int bits) {
    shift_ = kFractionBits - bits;
    first_in_bucket_.assign(bucket_of(ceiling_) + 1, 0);
    size_t fullest = 0;
    size_t next = 0;
    for (size_t bucket = 0; bucket < first_in_bucket_.size(); ++bucket) {
        first_in_bucket_[bucket] = static_cast<uint16_t>(next);
        while (next + 1 < limits_.size() && bucket_of(limits_[next]) == bucket) {
            ++next;
        }
        fullest = std::max(fullest, next - first_in_bucket_[bucket]);
    }
    return fullest;
}

DecisionTable::DecisionTable(const Quadtree& tree)
    : ranks_(tree.rank_limits()), bytes_(tree.byte_limits()) {
    const std::vector<uint64_t> columns = tree.byte_limits();
    row_length_ = columns.size();
    for (const uint64_t ranks : tree.rank_limits()) {
        for (const uint64_t bytes : columns) {
            cells_.push_back(tree.choose(static_cast<int>(ranks), bytes));
        }
    }
}

}  // namespace ib_rma::tuning
