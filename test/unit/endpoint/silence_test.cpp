// Silent peers, on verbs and in real time. simulation_test.cpp has the longer cases.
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

TEST_CASE("at the start each rank meets its two neighbours", "[endpoint]") {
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

TEST_CASE("a rank that leaves early tells the one that probes it", "[endpoint][faults]") {
    FakeJob job(2, {});
    meet_neighbours(job, 0);
    meet_neighbours(job, 1);
    checked(ib_rma_say_goodbye(
        &job.process(1), [](const ib_rma_address*, int) { return true; }, nullptr));
    ib_rma_loss loss{};
    job.poll_until([&] { return ib_rma_find_loss(job.vci(0), &job.addresses()[1], &loss); }, {0});
    CHECK(loss.has_left);
}

TEST_CASE("ports that do not meet are found at the start", "[endpoint][faults]") {
    const ScopedVariable apart("SOFTHCA_UD_LOSS", "1");
    FakeJob job(2, impatient());
    CHECK_THROWS_WITH(meet_neighbours(job, 0),
                      Contains("to rank 1") && Contains("no answer in 3 s") && Contains("ADAPTER"));
    CHECK(job.counters(0).peers_silent == 0);
}

TEST_CASE("where queue pairs retry for ever, a second one finds a lost peer",
          "[endpoint][faults]") {
    const auto as_soft_roce = [](const Adapter& adapter) {
        const_cast<DeviceLimits&>(adapter.limits()).counts_rnr_as_retry = true;
        return std::make_unique<VerbsTransport>(adapter);
    };
    FakeJob job(2, impatient(), 1, {.open_transport = as_soft_roce});
    job.send(0, 1, 0, pattern(8, 1));
    job.wait(job.receive(1, 0, 0, 8));
    QueuePair& qp = *endpoint_of(job.peer(0, 1)).connection().rc.qp;
    REQUIRE(qp.retries_for_ever());
    for (int probes = 0; probes < 100; ++probes) {
        REQUIRE(qp.probe_on_keepalive_qp());
    }
    endpoint_of(job.peer(1, 0)).connection().rc.qp->disconnect();
    job.poll_until([&] { return !qp.probe_on_keepalive_qp(); }, {0});
}

}  // namespace
}  // namespace ib_rma
