// Chooses one collective's algorithm by communicator size and message size.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "coll/algorithms.hpp"

namespace ib_rma::tuning {

// A call goes to the lower side of an axis if it is at most the limit. A split may cut one axis
// only. Branches are in the order: by ranks, then by bytes.
struct Split {
    size_t branches() const { return ranks && bytes ? 4 : 2; }

    std::optional<uint32_t> ranks;
    std::optional<uint64_t> bytes;
};

class Quadtree {
public:
    static constexpr int kMaxDepth = 16;
    static constexpr size_t kMaxNodes = 8192;

    // Node 0 is the root. It starts as a leaf, as do the branches of each split.
    Quadtree() : nodes_(1) {}

    Algorithm choose(int ranks, size_t bytes) const {
        const Node* const nodes = nodes_.data();
        const Node* node = nodes;
        while (node->first_branch != 0) {
            node = nodes + node->first_branch + (bytes > node->bytes ? 1 : 0) +
                   (static_cast<uint32_t>(ranks) > node->ranks ? node->rank_stride : 0);
        }
        return node->algorithm;
    }

    size_t size() const { return nodes_.size(); }
    bool is_leaf(size_t node) const { return nodes_[node].first_branch == 0; }
    Algorithm algorithm(size_t leaf) const { return nodes_[leaf].algorithm; }
    size_t branch(size_t node, size_t index) const { return nodes_[node].first_branch + index; }
    Split split_of(size_t node) const;

    void set_algorithm(size_t leaf, Algorithm algorithm) { nodes_[leaf].algorithm = algorithm; }
    // The caller keeps within kMaxNodes.
    void split(size_t leaf, const Split& split);
    // Takes back the latest split, that of `node`, if its branches are leaves that agree.
    void merge_if_uniform(size_t node);

    // The sizes after which a decision may change, ascending, and then the largest size of all.
    std::vector<uint64_t> rank_limits() const;
    std::vector<uint64_t> byte_limits() const;

    // Equal for trees that decide alike, whatever their shapes.
    uint64_t fingerprint() const;

private:
    struct Node {
        uint64_t bytes = UINT64_MAX;
        uint32_t ranks = UINT32_MAX;
        uint16_t first_branch = 0;
        uint8_t rank_stride = 0;
        Algorithm algorithm{};
    };

    std::vector<Node> nodes_;
};

uint64_t mix(uint64_t hash, uint64_t value);

}  // namespace ib_rma::tuning
