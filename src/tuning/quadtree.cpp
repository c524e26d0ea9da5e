#include "tuning/quadtree.hpp"

#include <algorithm>
#include <climits>
#include <set>
#include <utility>

namespace ib_rma::tuning {

Split Quadtree::split_of(size_t node) const {
    const Node& inner = nodes_[node];
    return {inner.ranks == UINT32_MAX ? std::nullopt : std::optional(inner.ranks),
            inner.bytes == UINT64_MAX ? std::nullopt : std::optional(inner.bytes)};
}

void Quadtree::split(size_t leaf, const Split& split) {
    nodes_[leaf] = {split.bytes.value_or(UINT64_MAX), split.ranks.value_or(UINT32_MAX),
                    static_cast<uint16_t>(size()), static_cast<uint8_t>(split.branches() / 2)};
    nodes_.resize(size() + split.branches());
}

void Quadtree::merge_if_uniform(size_t node) {
    const size_t first = branch(node, 0);
    for (size_t other = first; other < size(); ++other) {
        if (!is_leaf(other) || algorithm(other) != algorithm(first)) {
            return;
        }
    }
    nodes_[node] = nodes_[first];
    nodes_.resize(first);
}

std::vector<uint64_t> Quadtree::rank_limits() const {
    std::set<uint64_t> limits;  // a leaf's are the largest
    for (const Node& node : nodes_) {
        limits.insert(std::min<uint32_t>(node.ranks, INT_MAX));
    }
    return {limits.begin(), limits.end()};
}

std::vector<uint64_t> Quadtree::byte_limits() const {
    std::set<uint64_t> limits;
    for (const Node& node : nodes_) {
        limits.insert(node.bytes);
    }
    return {limits.begin(), limits.end()};
}

// Hashes the decision map as runs: of equal decisions within a row, and of equal rows.
uint64_t Quadtree::fingerprint() const {
    const std::vector<uint64_t> columns = byte_limits();
    const auto hash_runs = [](const auto& limits, const auto& value_at) {
        uint64_t hash = 0;
        std::optional<uint64_t> previous;
        for (auto limit = limits.rbegin(); limit != limits.rend(); ++limit) {
            const uint64_t value = value_at(*limit);
            if (std::exchange(previous, value) != value) {
                hash = mix(mix(hash, *limit), value);
            }
        }
        return hash;
    };
    return hash_runs(rank_limits(), [&](uint64_t ranks) {
        return hash_runs(columns, [&](uint64_t bytes) {
            return static_cast<uint64_t>(choose(static_cast<int>(ranks), bytes));
        });
    });
}

// SplitMix64's finaliser.
uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) + 0x9e3779b97f4a7c15;
    hash = (hash ^ (hash >> 30)) * 0xbf58476d1ce4e5b9;
    hash = (hash ^ (hash >> 27)) * 0x94d049bb133111eb;
    return hash ^ (hash >> 31);
}

}  // namespace ib_rma::tuning
