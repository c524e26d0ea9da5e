// A peer that does not answer a handshake may only be stopped.
#include <catch2/catch.hpp>

#include "support/fake_job.hpp"

namespace ib_rma {
namespace {

using Catch::Contains;

Settings impatient() {
    Settings settings;
    settings.peer_timeout = 1;
    return settings;
}

int meet_neighbours(FakeJob& job, int rank) {
    return checked(ib_rma_meet_neighbours(&job.process(rank), job.addresses().data(), job.size(),
                                          sizeof(ib_rma_address)));
}

void nap_until(const std::function<bool()>& condition) {
    const Clock::time_point deadline = Clock::system().now() + std::chrono::seconds(60);
    while (!condition()) {
        REQUIRE(Clock::system().now() < deadline);
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
}

TEST_CASE("a silent peer is reported once, and awaited until it answers or is lost",
          "[transport][faults]") {
    FakeJob job(3, impatient());
    job.process(1).fabric.service().stop();
    job.process(2).fabric.service().stop();
    FakeRequest& sent = job.send(0, 1, 0, pattern(8, 1));
    job.peer(0, 1, 0, kServiceVci);
    const Connection& doomed = endpoint_of(job.peer(0, 2)).connection();
    nap_until([&] { return job.counters(0).peers_silent == 2; });

    checked(ib_rma_declare_lost(&job.process(0), &job.addresses()[2], 2, "the launcher says so."));
    nap_until([&] { return doomed.state == Connection::State::kFailed; });
    job.vci(0)->engine.liveness().on_lost = nullptr;

    // A rank that polls answers handshakes itself.
    CHECK((job.wait(job.receive(1, 0, 0, 8), {0, 1}).data == pattern(8, 1)));
    job.wait(sent, {0});
    CHECK(job.counters(0).peers_silent == 2);
}

TEST_CASE("at the start each rank meets its two neighbours", "[transport]") {
    Settings settings;
    settings.receive_buffers = 32;  // all share one limit on locked memory
    FakeJob job(GENERATE(1, 2, 4), settings);
    for (int rank = 0; rank < job.size(); ++rank) {
        meet_neighbours(job, rank);
    }
    for (int rank = 0; rank < job.size(); ++rank) {
        CHECK(job.counters(rank).connections == std::min(job.size() - 1U, 2U));
    }
}

TEST_CASE("a rank that leaves early tells the one that probes it", "[transport][faults]") {
    FakeJob job(2, {});
    meet_neighbours(job, 0);
    meet_neighbours(job, 1);
    checked(ib_rma_say_goodbye(&job.process(1), [](const ib_rma_address*, int) { return true; }));
    ib_rma_loss loss{};
    job.poll_until([&] { return ib_rma_find_loss(job.vci(0), &job.addresses()[1], &loss); }, {0});
    CHECK(loss.has_left);
}

TEST_CASE("ports that do not meet are found at the start", "[transport][faults]") {
    const ScopedVariable apart("SOFTHCA_UD_LOSS", "1");
    FakeJob job(2, impatient());
    CHECK_THROWS_WITH(meet_neighbours(job, 0),
                      Contains("to rank 1") && Contains("no answer in 3 s") && Contains("ADAPTER"));
    CHECK(job.counters(0).peers_silent == 0);
}

}  // namespace
}  // namespace ib_rma
