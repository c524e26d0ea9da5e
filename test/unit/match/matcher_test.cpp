#include "match/matcher.hpp"

#include <algorithm>
#include <catch2/catch.hpp>
#include <list>
#include <random>
#include <vector>

namespace ib_rma {
namespace {

// Applies each operation to a Matcher and to two plain lists, and counts their disagreements.
class Twin {
public:
    void arrive(const Envelope& message) {
        const auto expected = std::find_if(posted_.begin(), posted_.end(), [&](const auto& node) {
            return model_matches(node.envelope, message);
        });
        expect(matcher_.match_arrival(message), expected, posted_);
        if (expected != posted_.end()) {
            posted_.erase(expected);
        } else {
            matcher_.add_unexpected(append(unexpected_, message));
        }
    }

    std::list<UnexpectedNode>::iterator probe(const Envelope& pattern) {
        const auto expected =
            std::find_if(unexpected_.begin(), unexpected_.end(),
                         [&](const auto& node) { return model_matches(pattern, node.envelope); });
        expect(matcher_.find_unexpected(pattern), expected, unexpected_);
        return expected;
    }

    void receive(const Envelope& pattern) {
        if (const auto message = probe(pattern); message != unexpected_.end()) {
            matcher_.remove_unexpected(*message);
            unexpected_.erase(message);
        } else {
            matcher_.add_posted(append(posted_, pattern));
        }
    }

    void cancel_receive(size_t choice) {
        if (!posted_.empty()) {
            const auto node = std::next(posted_.begin(), choice % posted_.size());
            matcher_.remove_posted(*node);
            posted_.erase(node);
        }
    }

    void drop_message(size_t choice) {
        if (!unexpected_.empty()) {
            const auto node = std::next(unexpected_.begin(), choice % unexpected_.size());
            matcher_.remove_unexpected(*node);
            unexpected_.erase(node);
        }
    }

    void drain() {
        matcher_.for_each_posted([&](PostedNode& node) {
            expect(&node, posted_.begin(), posted_);
            cancel_receive(0);
        });
        matcher_.for_each_unexpected([&](UnexpectedNode& node) {
            expect(&node, unexpected_.begin(), unexpected_);
            drop_message(0);
        });
        agrees_ = agrees_ && posted_.empty() && unexpected_.empty();
    }

    bool agrees() const {
        return agrees_ && matcher_.posted_size() == posted_.size() &&
               matcher_.unexpected_size() == unexpected_.size();
    }

private:
    static bool model_matches(const Envelope& pattern, const Envelope& message) {
        const int source = pattern.source == -2 ? message.source : pattern.source;
        const int tag = pattern.tag == -1 ? message.tag : pattern.tag;
        return Envelope{pattern.context, source, tag} == message;
    }

    template <class Node>
    static Node& append(std::list<Node>& nodes, const Envelope& envelope) {
        nodes.emplace_back().envelope = envelope;
        return nodes.back();
    }

    template <class Node>
    void expect(Node* found, typename std::list<Node>::iterator expected, std::list<Node>& nodes) {
        agrees_ = agrees_ && found == (expected == nodes.end() ? nullptr : &*expected);
    }

    Matcher matcher_;
    std::list<PostedNode> posted_;
    std::list<UnexpectedNode> unexpected_;
    bool agrees_ = true;
};

template <class Node>
std::vector<Node> nodes_with_tags(int count, int distinct_tags) {
    std::vector<Node> nodes(count);
    for (int index = 0; index < count; ++index) {
        nodes[index].envelope = {7, 3, index % distinct_tags};
    }
    return nodes;
}

TEST_CASE("the matcher agrees with plain lists on random traffic", "[match]") {
    const unsigned seed = GENERATE(range(0U, 36U));
    std::mt19937 random(seed);
    const auto below = [&](unsigned limit) { return static_cast<int>(random() % limit); };
    const unsigned sources = std::array{1, 4, 40}[seed % 3];
    const unsigned tags = std::array{1, 5, 200}[seed / 3 % 3];
    const int wildcard_percent = std::array{0, 2, 30, 70}[seed / 9];

    Twin twin;
    int arrival_percent = 50;
    int step = 0;
    for (; step < 6000 && twin.agrees(); ++step) {
        // Tides make each queue grow past the length at which it is indexed, and empty again.
        if (step % 200 == 0) {
            arrival_percent = 5 + below(90);
        }
        const Envelope message{static_cast<uint32_t>(below(2)), below(sources), below(tags)};
        const Envelope pattern{message.context,
                               below(100) < wildcard_percent ? kAnySource : message.source,
                               below(100) < wildcard_percent ? kAnyTag : message.tag};
        if (const int rare = below(1000); rare == 0) {
            twin.drain();
        } else if (rare < 50) {
            twin.cancel_receive(random());
        } else if (rare < 100) {
            twin.drop_message(random());
        } else if (rare < 200) {
            twin.probe(pattern);
        } else if (below(100) < arrival_percent) {
            twin.arrive(message);
        } else {
            twin.receive(pattern);
        }
    }
    CAPTURE(seed, step);
    REQUIRE(twin.agrees());
    twin.drain();
    REQUIRE(twin.agrees());
}

TEST_CASE("messages in the order of their receives are matched without a search", "[match]") {
    Matcher matcher;
    auto receives = nodes_with_tags<PostedNode>(1000, 1000);
    for (PostedNode& receive : receives) {
        matcher.add_posted(receive);
    }
    REQUIRE(std::all_of(receives.begin(), receives.end(), [&](PostedNode& receive) {
        return matcher.match_arrival(receive.envelope) == &receive;
    }));
    REQUIRE(matcher.traversed() == 0);
}

TEST_CASE("a deep queue of equal keys takes one look-up a match, and keeps its order", "[match]") {
    constexpr int kDepth = 20000;
    Matcher matcher;
    auto messages = nodes_with_tags<UnexpectedNode>(kDepth, 2);
    for (UnexpectedNode& message : messages) {
        matcher.add_unexpected(message);
    }
    int next = 1;
    while (next < kDepth &&
           matcher.find_unexpected({7, next % 3 == 0 ? kAnySource : 3, 1}) == &messages[next]) {
        matcher.remove_unexpected(messages[next]);
        next += 2;
    }
    REQUIRE(next == kDepth + 1);
    REQUIRE(matcher.traversed() == kDepth / 2);
    REQUIRE(matcher.find_unexpected({7, kAnySource, 1}) == nullptr);
    REQUIRE(matcher.find_unexpected({7, 3, kAnyTag}) == messages.data());
}

}  // namespace
}  // namespace ib_rma
