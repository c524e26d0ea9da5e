// The protocols of endpoints, under every order of events that some seeds give.
#include <catch2/catch.hpp>

#include "support/simulated_traffic.hpp"

namespace ib_rma {
namespace {

using namespace std::chrono_literals;
using Catch::Contains;

TEST_CASE("ranks that all connect at once make one queue pair for each end", "[simulation]") {
    uint64_t repeats = 0;
    for (uint32_t seed = 0; seed < 30; ++seed) {
        CAPTURE(seed);
        NetworkConfig network = network_for(seed);
        network.datagram_loss = 40;
        SimulatedJob job(3, seed, cramped_settings(), network);
        Traffic traffic(job);
        for (int pair = 0; pair < 9; ++pair) {
            traffic.send(pair / 3, pair % 3, 8);
            job.run_for(10us * job.draw(20));
        }
        traffic.finish();
        REQUIRE(job.queue_pairs() == 9);
        repeats += sum(job).handshake_retries;
    }
    CHECK(repeats > 30);
}

TEST_CASE("a first message leaves while both ranks compute", "[simulation]") {
    const uint32_t seed = GENERATE(range(0, 10));
    SimulatedJob job(2, seed, cramped_settings(), network_for(seed));
    job.computing = {0, 1};
    job.send(0, 1, 0, pattern(100, 1));
    job.run_until([&] { return job.counters(0).backlog_served == 1; });
    job.computing = {0};
    CHECK((job.wait(job.receive(1, 0, 0, 100)).data == pattern(100, 1)));
}

TEST_CASE("senders take turns at one ring, and keep their order", "[simulation]") {
    const uint32_t seed = GENERATE(range(0, 10));
    Settings settings = cramped_settings();
    settings.rings = 1;
    SimulatedJob job(3, seed, settings, network_for(seed));
    Traffic traffic(job);
    for (uint64_t turn = 1; turn <= 4; ++turn) {
        const int busy = 1 + static_cast<int>(turn % 2);
        const uint64_t written = job.counters(busy).ring_sent;
        while (job.counters(busy).ring_sent < written + 20) {
            for (uint32_t count = job.draw(8); count != 0; --count) {
                traffic.send(busy, 0, job.draw(300));
            }
            // The ring's owner writes again while it is being taken away.
            if (job.counters(0).ring_demotions < turn - 1 && job.draw(40) == 0) {
                traffic.send(3 - busy, 0, 8);
            }
            traffic.finish();
            job.clock.advance(5ms);
        }
        CHECK(job.counters(0).ring_promotions >= turn);
        CHECK(job.counters(0).ring_demotions >= turn - 1);
    }
}

TEST_CASE("a blocking receive takes from a ring only the message that it would match",
          "[simulation]") {
    SimulatedJob job(2, 1, cramped_settings(), {.places_in_order = true});
    Traffic traffic(job);
    while (job.counters(1).ring_received == 0) {
        traffic.send(0, 1, 8);
        traffic.finish();
    }
    const auto arrive = [&](int tag) {
        job.computing = {1};
        job.wait(job.send(0, 1, tag, pattern(8, tag)));
        job.run_until([&] { return endpoint(job, 0, 1).flush(); });
        job.computing.clear();
    };
    Bytes got(8);
    ib_rma_status status{};
    const auto take = [&](const ib_rma_envelope& wanted, size_t capacity = 8) {
        return checked(ib_rma_try_receive(job.vci(1), job.peer(1, 0), got.data(), capacity, &wanted,
                                          &status)) == 1;
    };
    CHECK_FALSE(take({0, 0, 5}));
    arrive(5);
    CHECK_FALSE((take({0, 0, 6}) || take({4, 0, 5}) || take({0, 1, 5}) || take({0, 0, 5}, 7)));
    REQUIRE(take({0, 0, IB_RMA_ANY_TAG}));
    CHECK((got == pattern(8, 5) && status.tag == 5 && status.source == 0 && status.size == 8));

    FakeRequest& earlier = job.receive(1, IB_RMA_ANY_SOURCE, 6, 8);
    arrive(6);
    CHECK_FALSE(take({0, 0, 6}));
    job.wait(earlier);

    const uint64_t unexpected = job.counters(1).recv_unexpected;
    arrive(7);
    job.run_until([&] { return job.counters(1).recv_unexpected != unexpected; });
    arrive(8);
    CHECK_FALSE(take({0, 0, IB_RMA_ANY_TAG}));
    job.wait(job.receive(1, 0, 7, 8));
    REQUIRE(take({0, 0, 8}));

    int declined = 0;
    for (int tag = 0; tag < 32; ++tag) {
        arrive(tag);
        if (!take({0, 0, tag})) {
            ++declined;
            job.wait(job.receive(1, 0, tag, 8));
        }
    }
    CHECK((declined >= 2 && declined < 8));
}

TEST_CASE("an endpoint outlives its queue pairs, with nothing lost or reordered", "[simulation]") {
    Counters reached;
    uint64_t lost_acknowledgements = 0;
    uint64_t overtakings = 0;
    for (uint32_t seed = 0; seed < 30; ++seed) {
        CAPTURE(seed);
        Settings settings = cramped_settings();
        settings.peer_timeout = 1;
        settings.connect_timeout = 4;
        settings.zero_copy = seed % 4 != 0;
        settings.unexpected_limit = 128 * kKiB;
        SimulatedJob job(2, seed, settings, network_for(seed));
        Traffic traffic(job);
        for (int move = 0; move < 200; ++move) {
            const int from = static_cast<int>(job.draw(2));
            const uint32_t kind = job.draw(40);
            if (kind == 0) {
                endpoint(job, from, 1 - from).close();
            } else if (kind == 1) {
                traffic.finish();
            } else if (kind < 6) {
                traffic.post_receives();
            } else {
                traffic.send(from, job.draw(16) == 0 ? from : 1 - from,
                             job.draw(kind == 6 ? 20000 : 100));
            }
            job.run_for(10us * job.draw(10));
        }
        traffic.finish();

        job.run_until([&] {
            for (int pair = 0; pair < 4; ++pair) {
                endpoint(job, pair / 2, pair % 2).close();
            }
            return job.queue_pairs() == 0;
        });
        const Counters total = sum(job);
        REQUIRE(total.connections_closed == total.connections);
        REQUIRE(total.peers_lost == 0);
        reached += total;
        lost_acknowledgements += job.lost_acknowledgements;
        overtakings += job.overtakings;
    }
    CHECK(reached.connections_closed > 30 * 6);
    CHECK(reached.ring_sent != 0);
    CHECK(reached.rendezvous_read != 0);
    CHECK(reached.rendezvous_pipeline != 0);
    CHECK(reached.handshake_ignored != 0);
    CHECK(lost_acknowledgements != 0);
    CHECK(overtakings != 0);
}

TEST_CASE("a peer that is lost at any moment is reported once, and ends all that awaited it",
          "[simulation]") {
    uint64_t probed_apart = 0;
    for (uint32_t seed = 0; seed < 30; ++seed) {
        CAPTURE(seed);
        SimulatedJob job(3, seed, cramped_settings(), network_for(seed));
        Survivors survivors(job);
        survivors.watch(0, 1);
        Traffic traffic(job);
        traffic.send(0, 1, 8);
        traffic.finish();
        std::vector<FakeRequest*> sends;
        for (uint32_t count = job.draw(40); count != 0; --count) {
            const size_t size = job.draw(4) == 0 ? 20000 : 8;
            sends.push_back(&job.send(0, 1, 0, pattern(size, 0), job.draw(2) == 0));
            job.receive(1, 0, 0, size);
            traffic.send(0, 2, size);
            job.run_for(10us * job.draw(10));
        }
        if (seed % 4 == 0) {
            endpoint(job, 0, 1).close();
            // Until then it could close, and a peer with no queue pair may only be stopped.
            job.computing = {1};
            job.run_for(10us * job.draw(100));
        }
        job.cut(1);
        const Clock::time_point cut_at = job.clock.now();
        job.run_until([&] { return !survivors.reasons.empty(); });
        CHECK(job.clock.now() - cut_at < 20s);
        CHECK_THAT((survivors.reasons[{0, 1}]),
                   Contains("to rank 1") && Contains("the peer has died"));
        CHECK(endpoint(job, 0, 1).state() == PeerState::kFailed);
        CHECK(std::ranges::all_of(sends, &FakeRequest::done));
        CHECK(job.send(0, 1, 0, pattern(8, 0)).cancelled);
        traffic.send(2, 0, 8);
        traffic.finish();
        CHECK(survivors.reasons.size() == 1);
        probed_apart += job.counters(0).roll_calls;
    }
    CHECK(probed_apart != 0);
}

TEST_CASE("a stopped peer is awaited for as long as it takes", "[simulation]") {
    const uint32_t seed = GENERATE(range(0, 6));
    SimulatedJob job(3, seed, cramped_settings(), network_for(seed));
    Survivors survivors(job);
    survivors.watch(0, 1);
    Traffic traffic(job);
    traffic.send(0, 1, 8);
    traffic.finish();
    job.stopped = {1, 2};
    job.run_for(20s);
    CHECK(job.counters(0).probes > 1);
    for (int count = 0; count < 40; ++count) {
        traffic.send(0, 1 + count % 2, 3000);
    }
    job.run_for(50s);
    CHECK(job.counters(0).peers_silent == 1);
    job.stopped.clear();
    traffic.finish();
    CHECK(survivors.reasons.empty());
}

TEST_CASE("a handshake ends when the launcher or a timeout says so", "[simulation]") {
    const bool has_timeout = GENERATE(false, true);
    Settings settings = cramped_settings();
    settings.connect_timeout = has_timeout ? 5 : 0;
    SimulatedJob job(2, 1, settings);
    Survivors survivors(job);
    job.stopped = {1};
    const FakeRequest& sent = job.send(0, 1, 0, pattern(8, 0));
    job.run_for(4s);
    REQUIRE_FALSE(sent.done);
    if (!has_timeout) {
        checked(
            ib_rma_declare_lost(&job.process(0), &job.addresses()[1], 1, "the launcher says so."));
    }
    job.run_until([&] { return !survivors.reasons.empty(); });
    CHECK(sent.cancelled);
    CHECK_THAT((survivors.reasons[{0, 1}]),
               Contains(has_timeout ? "no answer in 5 s" : "the launcher says so"));

    // One that was only stopped learns that it has been given up.
    job.stopped.clear();
    CHECK(job.wait(job.send(1, 0, 0, pattern(8, 0))).cancelled);
}

}  // namespace
}  // namespace ib_rma
