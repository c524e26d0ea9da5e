#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "match/envelope.hpp"
#include "match/index.hpp"
#include "match/queue.hpp"

namespace ib_rma {

// MPI's two matching queues. The oldest node is tried first, so traffic that arrives in the order
// of its receives is never hashed. A longer search indexes the nodes added since the last one.
class Matcher {
public:
    // Removes and returns the earliest posted receive that the message matches, if any.
    PostedNode* match_arrival(const Envelope& message) {
        if (posted_.empty()) {
            return nullptr;
        }
        PostedNode& oldest = posted_.front();
        if (matches(oldest.envelope, message)) [[likely]] {
            remove_posted(oldest);
            return &oldest;
        }
        return take_later_posted(message);
    }

    // The oldest receive, if the message matches it and it is in no index. It stays queued.
    PostedNode* find_oldest_posted(const Envelope& message) const {
        PostedNode* oldest = posted_.unindexed_front();
        return oldest != nullptr && matches(oldest->envelope, message) ? oldest : nullptr;
    }

    // The earliest message that matches, if any. It stays queued.
    UnexpectedNode* find_unexpected(const Envelope& pattern) {
        if (unexpected_.empty()) [[likely]] {
            return nullptr;
        }
        UnexpectedNode& oldest = unexpected_.front();
        return matches(pattern, oldest.envelope) ? &oldest : find_later_unexpected(pattern);
    }

    void add_posted(PostedNode& node) { posted_.push_back(node); }
    void add_unexpected(UnexpectedNode& node) { unexpected_.push_back(node); }

    // The node must be queued.
    void remove_posted(PostedNode& node) {
        posted_.erase(node);
        if (node.entry != kNoEntry) [[unlikely]] {
            unindex(node);
        }
    }

    void remove_unexpected(UnexpectedNode& node) {
        unexpected_.erase(node);
        if (node.entry != kNoEntry) [[unlikely]] {
            unindex(node);
        }
    }

    // Oldest first. The visitor may remove and free the node that it is given, but no other.
    template <class Visit>
    void for_each_posted(Visit visit) {
        posted_.find_if([&](PostedNode& node) { return visit(node), false; });
    }

    template <class Visit>
    void for_each_unexpected(Visit visit) {
        unexpected_.find_if([&](UnexpectedNode& node) { return visit(node), false; });
    }

    // The oldest that passes.
    template <class Test>
    UnexpectedNode* find_unexpected_if(Test test) {
        return unexpected_.find_if(test);
    }

    size_t posted_size() const { return posted_.size(); }
    size_t unexpected_size() const { return unexpected_.size(); }

    // Nodes and keys examined beyond the oldest node of a queue. Its address does not change.
    const uint64_t& traversed() const { return traversed_; }

private:
    PostedNode* take_later_posted(Envelope message);
    PostedNode* look_up_posted(const Envelope& message);
    UnexpectedNode* find_later_unexpected(Envelope pattern);
    UnexpectedNode* look_up_unexpected(const Envelope& pattern);
    void unindex(PostedNode& node);
    void unindex(UnexpectedNode& node);

    MatchQueue<PostedNode> posted_;
    MatchQueue<UnexpectedNode> unexpected_;
    uint64_t traversed_ = 0;

    // A receive is filed under its pattern.
    MatchIndex<1> posted_index_;
    std::array<uint32_t, kShapes> indexed_posted_{};  // how many of each shape

    // A message is filed under its pattern of each shape that searches have used.
    MatchIndex<kShapes> unexpected_index_;
    unsigned searched_shapes_ = 0;  // a bit for each
};

}  // namespace ib_rma
