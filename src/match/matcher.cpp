#include "match/matcher.hpp"

#include <bit>
#include <type_traits>

namespace ib_rma {
namespace {

static_assert(std::is_trivial_v<PostedNode> && std::is_trivial_v<UnexpectedNode>);
static_assert(sizeof(PostedNode) <= 32 && sizeof(UnexpectedNode) <= 32);

// Up to this length, walking a queue costs less than hashing it.
constexpr size_t kShortQueue = 8;

template <class Node, class Predicate>
Node* walk(MatchQueue<Node>& queue, uint64_t& traversed, Predicate wanted) {
    uint64_t examined = 0;
    Node* found = queue.find_if([&](const Node& node) {
        ++examined;
        return wanted(node.envelope);
    });
    traversed += examined - 1;
    return found;
}

template <class Visit>
void for_each_shape(unsigned shapes, Visit visit) {
    for (; shapes != 0; shapes &= shapes - 1) {
        visit(static_cast<Shape>(std::countr_zero(shapes)));
    }
}

}  // namespace

PostedNode* Matcher::take_later_posted(Envelope message) {
    PostedNode* node =
        posted_.size() <= kShortQueue
            ? walk(posted_, traversed_,
                   [&](const Envelope& pattern) { return matches(pattern, message); })
            : look_up_posted(message);
    if (node != nullptr) {
        remove_posted(*node);
    }
    return node;
}

[[gnu::flatten, gnu::noinline]] PostedNode* Matcher::look_up_posted(const Envelope& message) {
    posted_.for_each_unindexed([this](PostedNode& node) {
        posted_index_.admit(node);
        posted_index_.file(node, 0, node.envelope);
        ++indexed_posted_[shape_of(node.envelope)];
    });

    const MatchIndex<1>::Entry* earliest = nullptr;
#pragma GCC unroll 4
    for (Shape shape = 0; shape < kShapes; ++shape) {
        if (indexed_posted_[shape] == 0) {
            continue;
        }
        ++traversed_;
        const auto* entry = posted_index_.oldest(pattern_for(message, shape));
        if (entry != nullptr && (earliest == nullptr || entry->sequence < earliest->sequence)) {
            earliest = entry;
        }
    }
    return earliest == nullptr ? nullptr : static_cast<PostedNode*>(earliest->node);
}

[[gnu::flatten]] void Matcher::unindex(PostedNode& node) {
    posted_index_.unfile(node, 0, node.envelope);
    posted_index_.dismiss(node);
    --indexed_posted_[shape_of(node.envelope)];
}

UnexpectedNode* Matcher::find_later_unexpected(Envelope pattern) {
    if (unexpected_.size() > kShortQueue) {
        return look_up_unexpected(pattern);
    }
    return walk(unexpected_, traversed_,
                [&](const Envelope& message) { return matches(pattern, message); });
}

[[gnu::flatten, gnu::noinline]] UnexpectedNode* Matcher::look_up_unexpected(
    const Envelope& pattern) {
    const auto file = [this](const UnexpectedNode& node, Shape shape) {
        unexpected_index_.file(node, shape, pattern_for(node.envelope, shape));
    };

    const Shape wanted = shape_of(pattern);
    if ((searched_shapes_ & 1U << wanted) == 0) {
        searched_shapes_ |= 1U << wanted;
        unexpected_.find_if([&](const UnexpectedNode& node) {
            if (node.entry == kNoEntry) {
                return true;
            }
            file(node, wanted);
            return false;
        });
    }
    unexpected_.for_each_unindexed([&](UnexpectedNode& node) {
        unexpected_index_.admit(node);
        for_each_shape(searched_shapes_, [&](Shape shape) { file(node, shape); });
    });

    ++traversed_;
    const auto* entry = unexpected_index_.oldest(pattern);
    return entry == nullptr ? nullptr : static_cast<UnexpectedNode*>(entry->node);
}

[[gnu::flatten]] void Matcher::unindex(UnexpectedNode& node) {
    for_each_shape(searched_shapes_, [&](Shape shape) {
        unexpected_index_.unfile(node, shape, pattern_for(node.envelope, shape));
    });
    unexpected_index_.dismiss(node);
    if (unexpected_index_.empty()) {
        searched_shapes_ = 0;
    }
}

}  // namespace ib_rma
