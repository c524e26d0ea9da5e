// Keeps one matching queue at a fixed depth, for the script `instructions` to count under
// callgrind. Usage: match_workload posted|unexpected ORDER exact|wildcards DEPTH It prints the
// number of matches, each of which is one call to take a node and one to replace it.

#include <iostream>
#include <random>
#include <string>
#include <vector>

#include "match/matcher.hpp"

using namespace ib_rma;

extern "C" {

[[gnu::noinline]] bool measured_post(Matcher& matcher, PostedNode& receive) {
    if (matcher.find_unexpected(receive.envelope) != nullptr) {
        return false;
    }
    matcher.add_posted(receive);
    return true;
}

[[gnu::noinline]] PostedNode* measured_match(Matcher& matcher, const Envelope& message) {
    return matcher.match_arrival(message);
}

[[gnu::noinline]] bool measured_keep(Matcher& matcher, UnexpectedNode& message) {
    if (matcher.match_arrival(message.envelope) != nullptr) {
        return false;
    }
    matcher.add_unexpected(message);
    return true;
}

[[gnu::noinline]] UnexpectedNode* measured_receive(Matcher& matcher, const Envelope& pattern) {
    UnexpectedNode* message = matcher.find_unexpected(pattern);
    if (message != nullptr) {
        matcher.remove_unexpected(*message);
    }
    return message;
}
}

namespace {

constexpr int kMatches = 100000;

struct Workload {
    bool posted;
    // fifo: the oldest node. random: any. equal: as random, over nodes of five keys.
    std::string order;
    bool wildcards;
    int depth;

    Envelope message(int slot) const {
        const int key = order == "equal" ? slot % 5 : slot;
        // A key with both wildcards needs a context of its own, or it would take others' messages.
        return {static_cast<uint32_t>(wildcards && key % 4 == 3 ? key : 0), key, key};
    }

    Envelope pattern(int slot) const {
        const Envelope exact = message(slot);
        return wildcards ? pattern_for(exact, exact.tag % kShapes) : exact;
    }
};

// Filling is not counted, but indexing what was filled is.
void fill(Matcher& matcher, PostedNode& receive) {
    matcher.add_posted(receive);
}

void fill(Matcher& matcher, UnexpectedNode& message) {
    matcher.add_unexpected(message);
}

// `take` matches what a slot stands for and returns the node, which `add` then queues again.
template <class Node, class Key, class Add, class Take>
int run(const Workload& workload, Key key, Add add, Take take) {
    Matcher matcher;
    std::vector<Node> nodes(workload.depth);
    for (int slot = 0; slot < workload.depth; ++slot) {
        nodes[slot].envelope = key(slot);
        fill(matcher, nodes[slot]);
    }
    std::mt19937 random(1);
    for (int count = 0; count < kMatches; ++count) {
        const int slot = (workload.order == "fifo" ? count : random()) % workload.depth;
        Node* node = take(matcher, slot);
        if (node == nullptr || node->envelope != key(slot) || !add(matcher, *node)) {
            std::cerr << "match " << count << " went wrong\n";
            return 1;
        }
    }
    std::cout << kMatches << '\n';
    return 0;
}

}  // namespace

int main(int argc, char** argv) {
    const std::vector<std::string> arguments(argv + 1, argv + argc);
    if (arguments.size() != 4) {
        std::cerr << "usage: match_workload posted|unexpected fifo|random|equal exact|wildcards "
                     "DEPTH\n";
        return 2;
    }
    const Workload workload{arguments[0] == "posted", arguments[1], arguments[2] == "wildcards",
                            std::stoi(arguments[3])};
    const auto pattern = [&](int slot) { return workload.pattern(slot); };
    const auto message = [&](int slot) { return workload.message(slot); };
    if (workload.posted) {
        return run<PostedNode>(workload, pattern, measured_post, [&](Matcher& matcher, int slot) {
            return measured_match(matcher, message(slot));
        });
    }
    return run<UnexpectedNode>(workload, message, measured_keep, [&](Matcher& matcher, int slot) {
        return measured_receive(matcher, pattern(slot));
    });
}
