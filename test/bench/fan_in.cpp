// Replays gathers at a root, from simulated ranks, through three ways of matching. Prints a table
// of the entries examined and the time per message, and the memory of the queues' heads.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>
#include <vector>

#include "base/settings.hpp"
#include "match/collective_matcher.hpp"

namespace {

using namespace ib_rma;  // NOLINT(google-build-using-namespace)

constexpr int32_t kGatherTag = 3;
constexpr int kCalls = 4;
constexpr int kMostRanks = 16384;

// The baselines: a fixed number of lists, chosen by source.
class FixedLists {
public:
    FixedLists(Counters& counters, size_t count) : counters_(counters), lists_(count) {}

    PostedNode* match_arrival(const Envelope& message) {
        PostedNode* node = search(of(message).posted, message);
        if (node != nullptr) {
            of(message).posted.erase(*node);
        }
        return node;
    }
    UnexpectedNode* find_unexpected(const Envelope& pattern) {
        return search(of(pattern).unexpected, pattern);
    }
    void add_posted(PostedNode& node) { of(node.envelope).posted.push_back(node); }
    void add_unexpected(UnexpectedNode& node) { of(node.envelope).unexpected.push_back(node); }
    void remove_unexpected(UnexpectedNode& node) { of(node.envelope).unexpected.erase(node); }
    size_t queue_bytes() const { return lists_.size() * sizeof(Lists); }

private:
    struct Lists {
        MatchQueue<PostedNode> posted;
        MatchQueue<UnexpectedNode> unexpected;
    };

    Lists& of(const Envelope& envelope) { return lists_[envelope.source % lists_.size()]; }

    template <class Node>
    Node* search(MatchQueue<Node>& queue, const Envelope& envelope) {
        return queue.find_if([&](const Node& node) {
            ++counters_.coll_match_traversed;
            return node.envelope == envelope;
        });
    }

    Counters& counters_;
    std::vector<Lists> lists_;
};

struct Traffic {
    const char* name;
    std::vector<int32_t> arrivals;  // the sources, in order
    size_t early;                   // how many of them come before the root posts its receives
};

// Returns how many messages met their own receive.
template <class Queues>
size_t gather(Queues& queues, const Traffic& traffic, std::vector<PostedNode>& receives,
              std::vector<UnexpectedNode>& messages) {
    size_t met = 0;
    const auto arrive = [&](int32_t source) {
        messages[source].envelope = {1, source, kGatherTag};
        const PostedNode* receive = queues.match_arrival(messages[source].envelope);
        if (receive == nullptr) {
            queues.add_unexpected(messages[source]);
        }
        met += receive == &receives[source] ? 1 : 0;
    };
    const std::span<const int32_t> arrivals = traffic.arrivals;
    std::ranges::for_each(arrivals.first(traffic.early), arrive);
    for (int32_t source = 0; source < std::ssize(receives); ++source) {
        receives[source].envelope = {1, source, kGatherTag};
        if (UnexpectedNode* message = queues.find_unexpected(receives[source].envelope)) {
            queues.remove_unexpected(*message);
            met += message == &messages[source] ? 1 : 0;
        } else {
            queues.add_posted(receives[source]);
        }
    }
    std::ranges::for_each(arrivals.subspan(traffic.early), arrive);
    return met;
}

// The first call, in which the collective is profiled, is included.
template <class Queues>
bool replay(const char* name, Queues& queues, Counters& counters, const Traffic& traffic) {
    const size_t ranks = traffic.arrivals.size();
    std::vector<PostedNode> receives(ranks);
    std::vector<UnexpectedNode> messages(ranks);
    counters = {};
    size_t met = 0;
    const auto start = std::chrono::steady_clock::now();
    for (int call = 0; call < kCalls; ++call) {
        met += gather(queues, traffic, receives, messages);
    }
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    const auto total = static_cast<double>(ranks * kCalls);
    std::printf("%6zu  %-9s %-9s %9.1f %10.1f %8zu\n", ranks, traffic.name, name,
                static_cast<double>(counters.coll_match_traversed) / total, time.count() / total,
                queues.queue_bytes());
    return met == ranks * kCalls;
}

bool compare(const Traffic& traffic) {
    Counters counters;
    FixedLists one_list(counters, 1);
    FixedLists fixed_hash(counters, 32);
    CollectiveMatcher profiled(counters);
    profiled.set_queue_limit(CollectiveMatcher::queue_limit_for(
        static_cast<int>(traffic.arrivals.size()), Settings().coll_queue_factor));
    return replay("one list", one_list, counters, traffic) &&
           replay("32 lists", fixed_hash, counters, traffic) &&
           replay("ib-rma", profiled, counters, traffic);
}

}  // namespace

int main(int argc, char** argv) {
    char* end = nullptr;
    const int64_t most = argc > 1 ? std::strtol(argv[1], &end, 10) : kMostRanks;
    if (argc > 2 || most < 64 || most > INT32_MAX / 4 || (end != nullptr && *end != '\0')) {
        static_cast<void>(
            std::fputs("Usage: fan_in [MOST_RANKS]   (at least 64; default: 16384)\n", stderr));
        return 2;
    }
    std::puts(" ranks  arrival   matcher     entries         ns    bytes");
    std::mt19937 random(1);  // NOLINT(cert-*): the same traffic every time
    for (size_t ranks = 64; ranks <= static_cast<size_t>(most); ranks *= 4) {
        std::vector<int32_t> reversed(ranks);
        std::iota(reversed.rbegin(), reversed.rend(), 0);
        std::vector<int32_t> shuffled = reversed;
        std::ranges::shuffle(shuffled, random);
        if (!compare({"reversed", reversed, 0}) || !compare({"random", shuffled, ranks / 2})) {
            static_cast<void>(std::fputs("fan_in: a message met the wrong receive\n", stderr));
            return 1;
        }
    }
    return 0;
}
