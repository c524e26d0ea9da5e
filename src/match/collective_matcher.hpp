#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/counters.hpp"
#include "match/queue.hpp"

namespace ib_rma {

// Matches the messages of collectives, apart from the user's (after Ghazimirsaeed, Grant and
// Afsahi). Each kind of collective starts with one pair of queues and is profiled as it runs. One
// whose searches are long gets more, hashed by source, while all together stay under a limit.
class CollectiveMatcher {
public:
    // Each tag below this is one blocking collective. All other tags count as one more kind.
    static constexpr uint32_t kKinds = 32;

    // The paper's cap, k·√P, but enough for a small job with many non-blocking collectives.
    static size_t queue_limit_for(int job_size, int factor);

    explicit CollectiveMatcher(Counters& counters) : counters_(counters) {}

    // How many pairs of queues there may be, beyond the first of each kind. Non-blocking
    // collectives may exceed that in proportion to their entries, until none is left.
    void set_queue_limit(size_t limit) { limit_ = limit; }

    // These do what Matcher's do.
    PostedNode* match_arrival(Envelope message);
    UnexpectedNode* find_unexpected(Envelope pattern);
    void add_posted(PostedNode& node);
    void add_unexpected(UnexpectedNode& node);
    void remove_posted(PostedNode& node);
    void remove_unexpected(UnexpectedNode& node);

    // In no order. The visitor may remove and free the node that it is given, but no other.
    template <class Visit>
    void for_each_posted(Visit visit) {
        const auto each = [&](PostedNode& node) { return visit(node), false; };
        wildcards_.find_if(each);
        for_each_bucket([&](Bucket& bucket) { bucket.posted.find_if(each); });
    }
    template <class Visit>
    void for_each_unexpected(Visit visit) {
        for_each_bucket([&](Bucket& bucket) {
            bucket.unexpected.find_if([&](UnexpectedNode& node) { return visit(node), false; });
        });
    }

    size_t queues_of(int32_t tag) const { return kinds_[index_of(tag)].buckets.size(); }
    size_t added_queues() const { return added_; }
    size_t queue_bytes() const { return (kKinds + added_) * sizeof(Bucket); }

private:
    struct Bucket {
        MatchQueue<PostedNode> posted;
        MatchQueue<UnexpectedNode> unexpected;
    };
    struct Kind {
        Bucket& bucket_of(const Envelope& envelope);

        std::vector<Bucket> buckets = std::vector<Bucket>(1);
        size_t nodes = 0;
        size_t searches = 0;  // since the last review
        size_t traversed = 0;
    };

    static size_t index_of(int32_t tag) { return static_cast<uint32_t>(tag) < kKinds ? tag : 0; }
    Kind& kind_of(const Envelope& envelope) { return kinds_[index_of(envelope.tag)]; }

    template <class Visit>
    void for_each_bucket(Visit visit) {
        for (Kind& kind : kinds_) {
            for (Bucket& bucket : kind.buckets) {
                visit(bucket);
            }
        }
    }
    template <class Node>
    void append(MatchQueue<Node>& queue, Node& node);
    template <class Node>
    Node* search(Kind& kind, MatchQueue<Node> Bucket::*queue, const Envelope& envelope);
    UnexpectedNode* find_for_wildcard(const Envelope& pattern);
    void review(Kind& kind);
    void resize(Kind& kind, size_t count);

    Counters& counters_;
    std::array<Kind, kKinds> kinds_;
    MatchQueue<PostedNode> wildcards_;  // MPICH's collectives post none, but MPI allows it
    uint32_t age_ = 0;                  // a node's `entry` holds its age
    size_t limit_ = 0;
    size_t added_ = 0;
};

}  // namespace ib_rma
