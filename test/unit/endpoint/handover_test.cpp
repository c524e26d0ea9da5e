// What a rank has started goes on while it computes. The service thread gets its turns, but acts
// only on an event, an alarm or a datagram, so a wake-up that is lost leaves the job stuck.
#include "support/simulated_traffic.hpp"

namespace ib_rma {
namespace {

using namespace std::chrono_literals;

constexpr size_t kLong = 100000;

NetworkConfig any_network(uint32_t seed) {
    NetworkConfig network = network_for(seed);
    network.has_dc = seed % 4 < 2;
    network.datagram_loss = 0;
    return network;
}

// So that the two have rings, which raise no event.
void warm_up(SimulatedJob& job) {
    Traffic traffic(job);
    while (job.counters(0).ring_sent == 0 || job.counters(1).ring_sent == 0) {
        traffic.send(0, 1, 8);
        traffic.send(1, 0, 8);
        traffic.finish();
    }
    job.run_for(20ms);
}

TEST_CASE("a receive is finished while its rank computes, and reported in its next poll",
          "[simulation]") {
    const uint32_t seed = GENERATE(range(0, 8));
    const size_t size = GENERATE(size_t{8}, size_t{20000}, kLong);
    CAPTURE(seed, size);
    Settings settings = cramped_settings();
    settings.zero_copy = seed % 3 != 0;
    SimulatedJob job(2, seed, settings, any_network(seed));
    warm_up(job);
    job.computing = {0};
    const Counters before = job.counters(0);
    FakeRequest& received = job.receive(0, 1, 0, size);
    job.run_for(50ms);
    CHECK(job.counters(0).service_takeovers == before.service_takeovers);
    const uint64_t nudges = job.counters(1).nudges;
    job.wait(job.send(1, 0, 0, pattern(size, 3), true));
    job.run_for(5ms);
    CHECK((received.data == pattern(size, 3)));
    CHECK_FALSE(received.done);
    CHECK((size == kLong || job.counters(1).nudges > nudges));
    checked(ib_rma_poll(job.vci(0)));
    CHECK(received.done);
}

TEST_CASE("long messages cross while both ranks compute, with no datagram", "[simulation]") {
    const uint32_t seed = GENERATE(range(0, 12));
    Settings settings = cramped_settings();
    settings.zero_copy = seed % 3 != 0;
    SimulatedJob job(2, seed, settings, any_network(seed));
    warm_up(job);
    job.config.datagram_loss = 100;
    for (int round = 0; round < 3; ++round) {
        job.computing = {0, 1};
        std::vector<FakeRequest*> receives;
        std::vector<FakeRequest*> sends;
        for (int step = 0; step < 4; ++step) {
            const int rank = step % 2;
            if ((step < 2) == (seed % 2 == 0)) {
                receives.push_back(&job.receive(rank, 1 - rank, 0, kLong));
            } else {
                sends.push_back(&job.send(rank, 1 - rank, 0, pattern(kLong, round)));
            }
            job.run_for(100us * job.draw(4));
        }
        const Bytes expected = pattern(kLong, round);
        job.run_until(
            [&] { return receives[0]->data == expected && receives[1]->data == expected; });
        job.computing.clear();
        for (const int index : {0, 1}) {
            job.wait(*receives[index]);
            job.wait(*sends[index]);
        }
    }
}

TEST_CASE("a stream to a rank that computes does not wait for it", "[simulation]") {
    const uint32_t seed = GENERATE(range(0, 8));
    NetworkConfig network = any_network(seed);
    network.datagram_loss = 20;
    SimulatedJob job(2, seed, cramped_settings(), network);
    job.computing = {0, 1};
    std::vector<FakeRequest*> messages;
    for (int count = 0; count < 200; ++count) {
        FakeRequest& own = *messages.emplace_back(&job.request(pattern(count * 97, count)));
        const ib_rma_buffer data = own.buffer();
        checked(ib_rma_am_send(job.vci(0), job.peer(0, 1), count, nullptr, 0, &data, &own));
    }
    job.run_until([&] { return endpoint(job, 0, 1).is_clear(); });
    CHECK(job.active_messages.empty());
    job.computing.clear();
    job.run_until(
        [&] { return job.active_messages.size() == 200 && job.active_messages.back()->done; });
    for (int count = 0; count < 200; ++count) {
        REQUIRE(job.active_messages[count]->status.tag == count);
        REQUIRE((job.active_messages[count]->data == job.wait(*messages[count]).data));
    }
}

TEST_CASE("a failure on the service thread is reported by the application's", "[simulation]") {
    SimulatedJob job(2, 1);
    warm_up(job);
    job.send(1, 0, 0, pattern(kLong, 0));
    job.run_until([&, before = job.counters(0).recv_unexpected] {
        return job.counters(0).recv_unexpected != before;
    });
    job.computing = {0};
    job.cut(1);
    job.receive(0, 1, 0, kLong);
    job.run_until([&] { return endpoint(job, 0, 1).has_failed(); });
    CHECK_THROWS_WITH(checked(ib_rma_poll(job.vci(0))), Catch::Contains("an RDMA read failed"));
}

}  // namespace
}  // namespace ib_rma
