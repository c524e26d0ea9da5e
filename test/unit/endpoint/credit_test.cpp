// Receive buffers and unexpected data.
#include "support/simulated_traffic.hpp"

namespace ib_rma {
namespace {

using namespace std::chrono_literals;

TEST_CASE("an incast finds a buffer for every packet", "[simulation]") {
    const uint32_t seed = GENERATE(range(0, 4));
    Settings settings = cramped_settings();
    settings.rings = 2;
    SimulatedJob job(5, seed, settings, {.has_dc = seed % 2 == 0});
    Traffic traffic(job);
    for (int count = 0; count < 100 * (job.size() - 1); ++count) {
        traffic.send(1 + count % (job.size() - 1), 0, 8);
    }
    job.computing = {0};
    job.run_for(5ms);
    job.computing.clear();
    traffic.finish();
    CHECK(job.rnr_events == 0);
    CHECK(job.counters(0).receive_buffers_added != 0);
    CHECK(job.counters(1).credit_waits != 0);
}

TEST_CASE("windows follow demand, and give way when the pool is used up", "[simulation]") {
    Settings settings = cramped_settings();
    settings.rings = 0;
    settings.unexpected_limit = 2 * 32 * kLeastMaxFrame;  // which allows 32 beyond the first
    SimulatedJob job(3, 1, settings);
    Traffic traffic(job);
    const auto window_of = [&](int sender) {
        job.run_for(1ms);
        job.stopped = {0};
        const uint64_t before = job.counters(sender).send_inline;
        for (int count = 0; count < 64; ++count) {
            traffic.send(sender, 0, 8);
        }
        job.run_for(5ms);
        const uint64_t sent = job.counters(sender).send_inline - before;
        job.stopped.clear();
        traffic.finish();
        return sent;
    };
    for (const int sender : {1, 2, 1}) {
        for (int round = 0; round < 8; ++round) {
            window_of(sender);
            job.clock.advance(30ms);
        }
        const uint64_t window = window_of(sender);
        CHECK((window > 18 && window <= 32 + kFirstWindow));
    }
}

TEST_CASE("reads and answers do not wait behind messages", "[simulation]") {
    const uint32_t seed = GENERATE(range(0, 6));
    NetworkConfig network = network_for(seed);
    network.has_dc = seed % 2 == 0;
    SimulatedJob job(2, seed, cramped_settings(), network);
    constexpr size_t kSize = 20000;
    job.send(0, 1, 0, pattern(kSize, 0));
    job.send(0, 1, 1, pattern(kSize, 1));
    job.run_until([&] { return job.counters(1).recv_unexpected == 2; });
    job.stopped = {0};
    Traffic traffic(job);
    for (int count = 0; count < 300; ++count) {
        traffic.send(1, 0, 3000);
    }
    for (const int tag : {0, 1}) {
        CHECK((job.wait(job.receive(1, 0, tag, kSize)).data == pattern(kSize, tag)));
    }
    CHECK_FALSE(endpoint(job, 1, 0).is_clear());
    CHECK(endpoint(job, 1, 0).connection().answers.empty());
    job.stopped.clear();
    traffic.finish();
}

TEST_CASE("unexpected data stays within its limit, and its room comes back", "[simulation]") {
    const uint32_t seed = GENERATE(range(0, 10));
    Settings settings = cramped_settings();
    settings.unexpected_limit = 64 * kKiB;
    NetworkConfig network = network_for(seed);
    network.has_dc = seed % 4 < 2;
    SimulatedJob job(2, seed, settings, network);
    Traffic traffic(job);
    constexpr size_t kSize = 1000;
    for (int round = 0; round < 2; ++round) {
        const Counters before = job.counters(0);
        for (int count = 0; count < 100; ++count) {
            traffic.send(0, 1, kSize);
            job.run_for(10us * job.draw(20));
        }
        job.run_until([&] { return endpoint(job, 0, 1).flush(); });
        const uint64_t eager = job.counters(0).send_eager - before.send_eager;
        CHECK(eager * cost_of(kSize) <= settings.unexpected_limit);
        CHECK(eager * cost_of(kSize) >= settings.unexpected_limit / 2);
        CHECK(job.counters(0).send_no_credit - before.send_no_credit == 100 - eager);
        traffic.finish();
        job.run_for(10ms);
    }
}

}  // namespace
}  // namespace ib_rma
