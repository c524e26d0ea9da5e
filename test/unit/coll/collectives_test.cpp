#include <algorithm>
#include <catch2/catch.hpp>
#include <deque>
#include <list>
#include <random>

#include "base/error.hpp"
#include "coll/choice.hpp"
#include "coll/packet_queue.hpp"
#include "match/split_matcher.hpp"

namespace ib_rma {
namespace {

// Posts receives from all sources, and then delivers their messages last first.
void gather(CollectiveMatcher& matcher, int32_t tag, int32_t ranks) {
    std::vector<PostedNode> receives(ranks);
    for (int32_t source = 0; source < ranks; ++source) {
        receives[source].envelope = {1, source, tag};
        matcher.add_posted(receives[source]);
    }
    int wrong = 0;
    for (int32_t source = ranks - 1; source >= 0; --source) {
        wrong += matcher.match_arrival({1, source, tag}) != &receives[source] ? 1 : 0;
    }
    REQUIRE(wrong == 0);
}

TEST_CASE("collectives get queues by the length of their searches, up to a limit", "[coll]") {
    Counters counters;
    CollectiveMatcher matcher(counters);
    const size_t limit = CollectiveMatcher::queue_limit_for(16384, 8);
    REQUIRE(limit == 1024);
    matcher.set_queue_limit(limit);

    for (int call = 0; call < 100; ++call) {
        gather(matcher, 1, 4);
        gather(matcher, 2, 100);
    }
    CHECK(matcher.queues_of(1) == 1);
    CHECK(matcher.queues_of(2) >= 12);
    CHECK(matcher.queues_of(2) <= 100);

    counters = {};
    gather(matcher, 3, 16384);
    CHECK(matcher.added_queues() == limit);
    CHECK(counters.coll_match_traversed < 16384 * 11);

    gather(matcher, 4, 16384);
    CHECK(matcher.added_queues() == limit);
    CHECK(matcher.queues_of(3) == 1);
    CHECK(matcher.queues_of(4) == limit + 1);
}

TEST_CASE("collectives match as two plain lists would, and search no user's queue", "[coll]") {
    std::mt19937 random(GENERATE(1, 2, 3));
    Counters counters;
    SplitMatcher matcher(counters);
    matcher.split(1, 64);
    std::vector<PostedNode> users(20);
    for (PostedNode& node : users) {
        node.envelope = {0, kAnySource, kAnyTag};
        matcher.add_posted(node);
    }

    std::list<PostedNode> posted;
    std::list<UnexpectedNode> unexpected;
    int wrong = 0;
    for (int step = 0; step < 4000; ++step) {
        Envelope envelope{static_cast<uint32_t>(1 + random() % 2 * 2),
                          static_cast<int32_t>(random() % 20),
                          static_cast<int32_t>(30 + random() % 4)};
        // Phases, so that each of the queues grows long in its turn.
        if (random() % 8 < (step / 500 % 2 == 0 ? 1U : 7U)) {
            const auto expected = std::ranges::find_if(
                posted, [&](const auto& node) { return matches(node.envelope, envelope); });
            const bool found = expected != posted.end();
            wrong += matcher.match_arrival(envelope) != (found ? &*expected : nullptr) ? 1 : 0;
            if (found) {
                posted.erase(expected);
            } else {
                unexpected.emplace_back().envelope = envelope;
                matcher.add_unexpected(unexpected.back());
            }
            continue;
        }
        envelope = pattern_for(envelope, random() % 10 == 0 ? random() % kShapes : 0);
        const auto expected = std::ranges::find_if(
            unexpected, [&](const auto& node) { return matches(envelope, node.envelope); });
        const bool found = expected != unexpected.end();
        wrong += matcher.find_unexpected(envelope) != (found ? &*expected : nullptr) ? 1 : 0;
        if (found) {
            matcher.remove_unexpected(*expected);
            unexpected.erase(expected);
        } else {
            posted.emplace_back().envelope = envelope;
            matcher.add_posted(posted.back());
        }
    }
    CHECK(wrong == 0);
    CHECK(counters.coll_match_resizes > 0);
    CHECK(matcher.user().traversed() == 0);
    CHECK(matcher.user().posted_size() == users.size());
    CHECK(matcher.user().unexpected_size() == 0);
}

TEST_CASE("non-blocking collectives get the queues that they need, for as long", "[coll]") {
    constexpr int32_t kPending = 60000;
    Counters counters;
    CollectiveMatcher matcher(counters);
    matcher.set_queue_limit(64);
    gather(matcher, 1000, kPending);
    CHECK(counters.coll_match_traversed < 6 * kPending);
    CHECK(matcher.match_arrival({1, 0, 1000}) == nullptr);
    CHECK(matcher.added_queues() == 0);
}

TEST_CASE("a packet queue keeps its order", "[coll]") {
    std::mt19937 random(GENERATE(1, 2));
    coll::PacketQueue queue;
    std::deque<uint64_t> model;
    int wrong = 0;
    for (uint64_t step = 0; step < 3000; ++step) {
        if (step < 2000 && random() % 5 < 3) {
            const struct {
                FrameHeader header;
                std::array<uint64_t, 4> words;
            } packet{{FrameType::kCollective, 16 + step % 25, 0}, {step}};
            queue.push_back(packet.header);
            model.push_back(step);
        } else if (!model.empty()) {
            wrong += std::memcmp(&queue.front() + 1, &model.front(), 8) != 0 ? 1 : 0;
            queue.pop_front();
            model.pop_front();
        }
        wrong += queue.empty() != model.empty() ? 1 : 0;
    }
    CHECK(wrong == 0);
    CHECK(queue.empty());
}

Algorithm chosen_by(const Choice& choice, Collective collective, const CallShape& shape,
                    ib_rma_coll_state state, Counters& counters) {
    ib_rma_coll_call call{};
    call.state = &state;
    call.collective = static_cast<ib_rma_collective>(collective);
    return choice.choose(call, shape, counters);
}

TEST_CASE("a setting and an info key force the algorithm that they name", "[coll]") {
    const Choice usual{Settings()};
    Counters counters;
    for (const Collective collective : kCollectives) {
        std::string variable = concat(kSettingPrefix, name_of(collective), "_algorithm");
        std::ranges::transform(variable, variable.begin(), ::toupper);
        const auto row = std::ranges::find(all_settings(), variable, &Setting::name);
        REQUIRE(row != all_settings().end());
        for (const Algorithm algorithm : algorithms_of(collective)) {
            CAPTURE(variable, name_of(algorithm));
            const CallShape shape{
                .ranks = 4, .bytes = 64, .nodes = algorithm == Algorithm::kByNode ? 2 : 0};
            Settings settings;
            row->parse(settings, name_of(algorithm));
            const Choice forced(settings);
            CHECK(chosen_by(forced, collective, shape, {}, counters) == algorithm);
            CHECK(forced.digest() != usual.digest());

            ib_rma_coll_state state{};
            Choice::set_hint(state, concat("ib_rma_", name_of(collective), "_algorithm"),
                             name_of(algorithm));
            CHECK(chosen_by(usual, collective, shape, state, counters) == algorithm);
        }
    }
    CHECK(counters.coll_refused == 0);
}

TEST_CASE("large jobs get algorithms whose traffic and memory scale", "[coll]") {
    using enum Collective;
    const Choice choice{Settings()};
    Counters counters;
    const auto chosen = [&](Collective collective, const CallShape& shape) {
        return name_of(chosen_by(choice, collective, shape, {}, counters));
    };
    const CallShape full_nodes{
        .ranks = 128'000, .bytes = 1024, .nodes = 1000, .most_on_node = 128, .fewest_on_node = 128};
    CHECK(chosen(kAllgather, full_nodes) == "ring");
    CHECK(chosen(kAllgatherv, full_nodes) == "ring");
    CHECK(chosen(kAllgatherv, {.ranks = 1024, .bytes = 256 << 10, .longest_block = 256 << 20}) ==
          "bruck");
    CHECK(chosen(kGather, {128'000, 8192}) == "binomial");
    CHECK(chosen(kScatter, {128'000, 8192}) == "binomial");
    CHECK(chosen(kReduceScatter, {1024, 1 << 20}) == "pairwise");
}

TEST_CASE("whatever is chosen applies, and is a schedule of the core", "[coll]") {
    const Choice choice{Settings()};
    Counters counters;
    int wrong = 0;
    for (const Collective collective : kCollectives) {
        for (const int ranks : {2, 3, 16, 17, 100000}) {
            for (size_t bytes = 1; bytes < size_t{1} << 40; bytes *= 3) {
                for (const bool plain : {true, false}) {
                    const CallShape shape{ranks, bytes, plain ? 1U : 0U, !plain};
                    ib_rma_coll_state state{};
                    state.nodes.count = static_cast<int>(bytes % 4 / 2);
                    const Algorithm chosen = chosen_by(choice, collective, shape, state, counters);
                    wrong +=
                        applies(collective, chosen, shape) && chosen != Algorithm::kMpich ? 0 : 1;
                }
            }
        }
    }
    CHECK(wrong == 0);
}

}  // namespace
}  // namespace ib_rma
