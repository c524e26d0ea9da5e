// Few queue pairs for many peers, by closing and by DC.
#include "support/simulated_traffic.hpp"

namespace ib_rma {
namespace {

using namespace std::chrono_literals;
using Catch::Contains;

// Between any two, while ranks come and go. Some pairs are busy for a while.
void talk_at_random(SimulatedJob& job, int moves) {
    Traffic traffic(job);
    for (int move = 0; move < moves; ++move) {
        const int from = static_cast<int>(job.draw(job.size()));
        const int to = static_cast<int>(job.draw(job.size()));
        const uint32_t kind = job.draw(24);
        if (kind == 0) {
            job.computing.clear();
            traffic.finish();
            job.clock.advance(700ms * job.draw(3));
        } else if (kind == 1) {
            job.computing.insert(from);
        } else if (kind < 5) {
            traffic.post_receives();
        } else {
            for (uint32_t count = kind == 5 ? 50 : 1; count != 0; --count) {
                traffic.send(from, to, job.draw(kind == 6 ? 20000 : 100));
            }
        }
        job.run_for(10us * job.draw(30));
    }
    job.computing.clear();
    traffic.finish();
}

TEST_CASE("ranks keep within their queue pairs, with nothing lost or reordered", "[simulation]") {
    const bool has_dc = GENERATE(false, true);
    Counters reached;
    for (uint32_t seed = 0; seed < 12; ++seed) {
        CAPTURE(has_dc, seed);
        NetworkConfig network = network_for(seed);
        network.has_dc = has_dc;
        network.retries_for_ever = false;
        network.max_qp = 8;
        Settings settings = cramped_settings();
        settings.peer_timeout = 1;
        settings.zero_copy = seed % 4 != 0;
        SimulatedJob job(6, seed, settings, network);
        talk_at_random(job, 120);
        for (int rank = 0; rank < job.size(); ++rank) {
            REQUIRE(job.peak_queue_pairs(rank) <= job.process(rank).fabric.queue_pair_plan().total);
        }
        REQUIRE(sum(job).peers_lost == 0);
        reached += sum(job);
    }
    CHECK((has_dc || reached.connections_closed > 200));
    CHECK((has_dc ? reached.connections_declined : reached.connections_queued) != 0);
    CHECK((reached.dc_requests != 0) == has_dc);
    CHECK((reached.dc_waits != 0) == has_dc);
    CHECK(reached.service_takeovers != 0);
}

TEST_CASE("an adapter that has fewer queue pairs than it said lowers the cap", "[simulation]") {
    const uint32_t seed = GENERATE(range(0, 3));
    SimulatedJob job(6, seed);
    job.config.max_qp = 4;
    Traffic traffic(job);
    for (int other = 1; other < job.size(); ++other) {
        traffic.send(0, other, 8);
        traffic.finish();
    }
    CHECK(job.counters(0).connections_closed >= 2);
}

TEST_CASE("ranks that all wait for a queue pair at once get them", "[simulation]") {
    const uint32_t seed = GENERATE(range(0, 6));
    Settings settings = cramped_settings();
    settings.max_queue_pairs = 5;
    settings.peer_timeout = 1;
    SimulatedJob job(8, seed, settings, {.datagram_loss = 5});
    Traffic traffic(job);
    for (int pair = 0; pair < 64; ++pair) {
        traffic.send(pair / 8, (pair / 8 + pair) % 8, pair % 5 == 0 ? 20000 : 8);
    }
    traffic.finish();
    CHECK(job.peak_queue_pairs(0) == 3);  // two are kept for the service thread
}

TEST_CASE("a rank that computes makes room for those who come", "[simulation]") {
    const uint32_t seed = GENERATE(range(0, 6));
    Settings settings = cramped_settings();
    settings.max_queue_pairs = 5;
    settings.peer_timeout = 1;
    SimulatedJob job(6, seed, settings);
    Traffic traffic(job);
    for (int other = 1; other < job.size(); ++other) {
        job.computing = {0, 1, 2, 3, 4, 5};
        job.computing.erase(other);
        traffic.send(other, 0, 8);
        job.run_until([&] { return endpoint(job, other, 0).flush(); });
    }
    CHECK(job.counters(0).connections_closed >= 3);
    job.computing.clear();
    traffic.finish();
}

TEST_CASE("DC meets a peer with no handshake, and only a busy one gets RC", "[simulation]") {
    SimulatedJob job(3, 1, cramped_settings(), {.datagram_loss = 100, .has_dc = true, .max_qp = 8});
    Traffic traffic(job);
    job.stopped = {1};
    traffic.send(0, 1, 8);
    job.run_until([&] { return endpoint(job, 0, 1).flush(); });
    job.stopped.clear();
    traffic.send(1, 0, 20000);
    traffic.finish();
    job.run_until([&] { return endpoint(job, 0, 1).is_idle() && endpoint(job, 1, 0).is_idle(); });
    CHECK(sum(job).connections == 0);

    job.config.datagram_loss = 0;
    for (int count = 0; count < 200; ++count) {
        traffic.send(0, 2, 8);
    }
    traffic.finish();
    job.run_until([&] { return endpoint(job, 0, 2).state() == PeerState::kConnected; });
    const uint64_t by_dc = job.counters(0).dc_requests;
    traffic.send(0, 2, 8);
    traffic.finish();
    CHECK(job.counters(0).dc_requests == by_dc);
    CHECK(job.counters(0).connections == 1);

    // There is room for just one, which passes to the next busy peer once it is idle.
    job.run_for(3s);
    while (endpoint(job, 0, 1).state() != PeerState::kConnected) {
        traffic.send(0, 1, 8);
        traffic.post_receives();
        job.run_for(100us);
    }
    traffic.send(0, 2, 8);
    traffic.finish();
    CHECK(job.counters(0).connections_closed == 1);
}

TEST_CASE("a peer that is lost on DC breaks nothing else, and leaves nothing", "[simulation]") {
    const uint32_t seed = GENERATE(range(0, 6));
    CAPTURE(seed);
    SimulatedJob job(3, seed, cramped_settings(), {.has_dc = true, .max_qp = 5});
    Survivors survivors(job);
    survivors.watch(0, 1);
    Traffic traffic(job);
    job.cut(1);
    FakeRequest* sent = seed % 2 == 0 ? &job.send(0, 1, 0, pattern(20000, 0)) : nullptr;
    traffic.send(0, 2, 8);
    job.run_until([&] { return !survivors.reasons.empty(); });
    CHECK_THAT((survivors.reasons[{0, 1}]), Contains("the peer has died"));
    CHECK((sent == nullptr || sent->cancelled));
    traffic.send(0, 2, 20000);
    traffic.finish();
    job.run_until([&] { return endpoint(job, 0, 1).is_idle(); });
    CHECK(job.counters(0).connections == 0);
}

TEST_CASE("the cap follows the adapter, the node and the job", "[endpoint]") {
    DeviceLimits limits{};
    limits.max_qp = 131072;
    limits.has_srq = true;
    Settings settings;
    settings.send_queue_depth = 8;  // so that no usual limit on locked memory comes first
    const auto plan = [&](int size, int on_node, bool has_dc, int vcis = 1) {
        return QueuePairPlan(settings, limits, {size, on_node, vcis, 0, has_dc, kLeastMaxFrame});
    };
    CHECK(plan(131072, 128, false).total == 256);
    CHECK(plan(131072, 128, true).total == 256);
    CHECK(plan(131072, 128, true).connections == 256 - 1 - 2 * (1 + 16));
    CHECK(plan(131072, 1024, true).total == 96);
    CHECK(plan(300, 300, false).total == 327);
    settings.max_queue_pairs = 4;
    CHECK_THROWS_WITH(plan(2, 1, false),
                      Contains("at least 5") && Contains("MAX_QUEUE_PAIRS is 4"));
    settings.max_queue_pairs = 0;
    limits.max_qp = 8;
    CHECK_THROWS_WITH(plan(2, 1, false, 4),
                      Contains("at least 11") && Contains("has 8") && Contains("NUM_VCIS"));
}

}  // namespace
}  // namespace ib_rma
