#pragma once

#include "match/collective_matcher.hpp"
#include "match/matcher.hpp"

namespace ib_rma {

// Does what Matcher does, but keeps collectives, which have contexts of their own, apart.
class SplitMatcher {
public:
    explicit SplitMatcher(Counters& counters) : collectives_(counters) {}

    // From now on a context with one of these bits is a collective's. Nothing may be queued yet.
    void split(uint32_t context_bits, size_t queue_limit) {
        context_bits_ = context_bits;
        collectives_.set_queue_limit(queue_limit);
    }
    const Matcher& user() const { return user_; }
    Matcher& user() { return user_; }

    // True if the context is the program's, and none of the program's messages waits.
    bool has_nothing_for(uint32_t context) const {
        return is_users({context, 0, 0}) && user_.unexpected_size() == 0;
    }

    PostedNode* match_arrival(const Envelope& message) {
        return is_users(message) ? user_.match_arrival(message)
                                 : collectives_.match_arrival(message);
    }
    UnexpectedNode* find_unexpected(const Envelope& pattern) {
        return is_users(pattern) ? user_.find_unexpected(pattern)
                                 : collectives_.find_unexpected(pattern);
    }
    void add_posted(PostedNode& node) {
        is_users(node.envelope) ? user_.add_posted(node) : collectives_.add_posted(node);
    }
    void add_unexpected(UnexpectedNode& node) {
        is_users(node.envelope) ? user_.add_unexpected(node) : collectives_.add_unexpected(node);
    }
    void remove_posted(PostedNode& node) {
        is_users(node.envelope) ? user_.remove_posted(node) : collectives_.remove_posted(node);
    }
    void remove_unexpected(UnexpectedNode& node) {
        is_users(node.envelope) ? user_.remove_unexpected(node)
                                : collectives_.remove_unexpected(node);
    }

    template <class Visit>
    void for_each_posted(Visit visit) {
        user_.for_each_posted(visit);
        collectives_.for_each_posted(visit);
    }
    template <class Visit>
    void for_each_unexpected(Visit visit) {
        user_.for_each_unexpected(visit);
        collectives_.for_each_unexpected(visit);
    }

    bool is_users(const Envelope& envelope) const {
        return __builtin_expect(envelope.context & context_bits_, 0) == 0;
    }

private:
    uint32_t context_bits_ = 0;
    Matcher user_;
    CollectiveMatcher collectives_;
};

}  // namespace ib_rma
