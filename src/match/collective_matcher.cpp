#include "match/collective_matcher.hpp"

#include <algorithm>
#include <cmath>

namespace ib_rma {
namespace {

constexpr size_t kLeastQueueLimit = 64;
// A kind is reviewed after so many searches, or sooner once they have examined so many entries.
constexpr size_t kSearchesPerReview = 64;
constexpr size_t kEntriesPerReview = 256;
// Above the first mean search length, a kind asks for the queues that would bring the second.
constexpr size_t kLongSearch = 4;
constexpr size_t kWantedSearch = 2;

bool is_older(const MatchNode& node, const MatchNode& other) {
    return static_cast<int32_t>(node.entry - other.entry) < 0;
}

template <class Node>
void append_keeping_age(MatchQueue<Node>& queue, Node& node) {
    const uint32_t age = node.entry;
    queue.push_back(node);
    node.entry = age;
}

}  // namespace

size_t CollectiveMatcher::queue_limit_for(int job_size, int factor) {
    return std::max(kLeastQueueLimit, static_cast<size_t>(factor * std::sqrt(job_size)));
}

// Multiplying by the golden ratio spreads consecutive sources, or tags, almost evenly.
inline CollectiveMatcher::Bucket& CollectiveMatcher::Kind::bucket_of(const Envelope& envelope) {
    const uint32_t hash = static_cast<uint32_t>(envelope.source) * 0x9e3779b9U +
                          static_cast<uint32_t>(envelope.tag) * 0x6a09e667U +
                          envelope.context * 0xbb67ae85U;
    return buckets[uint64_t{hash} * buckets.size() >> 32];
}

template <class Node>
void CollectiveMatcher::append(MatchQueue<Node>& queue, Node& node) {
    queue.push_back(node);
    node.entry = ++age_;
}

template <class Node>
Node* CollectiveMatcher::search(Kind& kind, MatchQueue<Node> Bucket::*queue,
                                const Envelope& envelope) {
    if (added_ > limit_ && kind.nodes == 0 && kind.buckets.size() > 1) [[unlikely]] {
        resize(kind, 1);
    }
    size_t examined = 0;
    Node* found = (kind.bucket_of(envelope).*queue).find_if([&](const Node& node) {
        ++examined;
        return node.envelope == envelope;
    });
    ++counters_.coll_match_searches;
    counters_.coll_match_traversed += examined;
    kind.traversed += examined;
    if (examined != 0 && (++kind.searches == kSearchesPerReview ||
                          kind.traversed >= kEntriesPerReview)) [[unlikely]] {
        review(kind);
    }
    return found;
}

PostedNode* CollectiveMatcher::match_arrival(Envelope message) {
    PostedNode* node = search(kind_of(message), &Bucket::posted, message);
    if (!wildcards_.empty()) [[unlikely]] {
        PostedNode* wildcard = wildcards_.find_if(
            [&](const PostedNode& candidate) { return matches(candidate.envelope, message); });
        if (wildcard != nullptr && (node == nullptr || is_older(*wildcard, *node))) {
            node = wildcard;
        }
    }
    if (node != nullptr) {
        remove_posted(*node);
    }
    return node;
}

UnexpectedNode* CollectiveMatcher::find_unexpected(Envelope pattern) {
    if (shape_of(pattern) != 0) [[unlikely]] {
        return find_for_wildcard(pattern);
    }
    return search(kind_of(pattern), &Bucket::unexpected, pattern);
}

UnexpectedNode* CollectiveMatcher::find_for_wildcard(const Envelope& pattern) {
    UnexpectedNode* oldest = nullptr;
    for_each_unexpected([&](UnexpectedNode& node) {
        if (matches(pattern, node.envelope) && (oldest == nullptr || is_older(node, *oldest))) {
            oldest = &node;
        }
    });
    return oldest;
}

void CollectiveMatcher::add_posted(PostedNode& node) {
    if (shape_of(node.envelope) != 0) [[unlikely]] {
        append(wildcards_, node);
        return;
    }
    Kind& kind = kind_of(node.envelope);
    append(kind.bucket_of(node.envelope).posted, node);
    ++kind.nodes;
}

void CollectiveMatcher::add_unexpected(UnexpectedNode& node) {
    Kind& kind = kind_of(node.envelope);
    append(kind.bucket_of(node.envelope).unexpected, node);
    ++kind.nodes;
}

void CollectiveMatcher::remove_posted(PostedNode& node) {
    if (shape_of(node.envelope) != 0) [[unlikely]] {
        wildcards_.erase(node);
        return;
    }
    Kind& kind = kind_of(node.envelope);
    kind.bucket_of(node.envelope).posted.erase(node);
    --kind.nodes;
}

void CollectiveMatcher::remove_unexpected(UnexpectedNode& node) {
    Kind& kind = kind_of(node.envelope);
    kind.bucket_of(node.envelope).unexpected.erase(node);
    --kind.nodes;
}

void CollectiveMatcher::review(Kind& kind) {
    const size_t mean = kind.traversed / kind.searches;
    kind.searches = kind.traversed = 0;
    if (mean <= kLongSearch) {
        return;
    }
    const size_t present = kind.buckets.size();
    const size_t wanted = present * mean / kWantedSearch;
    // The ranks bound what one blocking call queues, but nothing bounds the calls of other forms.
    const size_t limit = limit_ + (&kind == kinds_.data() ? kind.nodes / kWantedSearch : 0);
    // Kinds that are idle give theirs up, and earn them again when they next need them.
    for (Kind& other : kinds_) {
        if (added_ + wanted - present > limit && other.nodes == 0 && other.buckets.size() > 1) {
            resize(other, 1);
        }
    }
    const size_t granted = std::min(wanted, present + limit - std::min(added_, limit));
    if (granted > present + present / 2) {
        resize(kind, granted);
        ++counters_.coll_match_resizes;
    }
}

// Nodes with one envelope share a queue before and after, so they stay in order.
void CollectiveMatcher::resize(Kind& kind, size_t count) {
    std::vector<Bucket> old(count);
    old.swap(kind.buckets);
    added_ = added_ + count - old.size();
    const auto move_all = [&]<class Node>(Bucket& from, MatchQueue<Node> Bucket::*queue) {
        (from.*queue).find_if([&](Node& node) {
            (from.*queue).erase(node);
            append_keeping_age(kind.bucket_of(node.envelope).*queue, node);
            return false;
        });
    };
    for (Bucket& bucket : old) {
        move_all(bucket, &Bucket::posted);
        move_all(bucket, &Bucket::unexpected);
    }
}

}  // namespace ib_rma
