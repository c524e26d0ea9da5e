#include <catch2/catch.hpp>

#include "endpoint/completion_budget.hpp"
#include "support/fake_job.hpp"

namespace ib_rma {
namespace {

TEST_CASE("a budget promises no more entries than it has, and starves nobody", "[endpoint]") {
    constexpr uint32_t kDepth = 128;
    const uint32_t entries = GENERATE(32, 1983, 7935);
    CompletionBudget budget(entries, kDepth);
    uint32_t promised = 0;
    while (budget.take_quota(0)) {
        promised += kDepth;
    }
    const uint32_t for_the_first = promised;
    while (budget.take_quota(1000)) {
        promised += kDepth;
    }
    CHECK((promised > for_the_first || entries < kDepth));
    const uint32_t greedy = budget.may_borrow(0);
    budget.borrow(greedy);
    CHECK(budget.may_borrow(greedy) == 0);
    uint32_t latecomers = 0;
    for (; budget.may_borrow(0) != 0; ++latecomers) {
        budget.borrow(budget.may_borrow(0));
    }
    CHECK(latecomers + 1 >= greedy);
    CHECK(promised + greedy + latecomers <= entries);
}

// One endpoint for each of the peer's VCIs stands for the ranks of a node that dies.
TEST_CASE("any number of sends may fail while their sender is away", "[endpoint][faults]") {
    constexpr int kVcis = 6;
    Settings settings;
    settings.send_queue_depth = 4096;
    settings.receive_buffers = 32;
    settings.peer_timeout = 1;
    settings.unexpected_limit = kGiB;
    FakeJob job(2, settings, kVcis);
    std::vector<ib_rma_endpoint*> peers;
    for (int vci = 0; vci < kVcis; ++vci) {
        job.overdraw(peers.emplace_back(job.peer(0, 1, 0, vci)), 0);
    }
    job.close(1);
    int sent = 0;
    const ib_rma_buffer data{address_of(&sent), sizeof(sent), nullptr};
    const ib_rma_envelope envelope{};
    for (ib_rma_endpoint* peer : peers) {
        while (checked(ib_rma_send(job.vci(0), peer, &data, &envelope, false, nullptr)) ==
               IB_RMA_SENT) {
            ++sent;
        }
    }
    CHECK(sent > 4096);
    for (ib_rma_endpoint* peer : peers) {
        endpoint_of(peer).connection().rc.qp->disconnect();
    }
    int losses = 0;
    job.vci(0)->engine.keepalive().on_lost = [&](const LostPeer&) { ++losses; };
    job.poll_until([&] { return losses == 1; }, {0});

    // The entries come back, and the VCI goes on.
    for (int i = 0; i < 200; ++i) {
        job.send(0, 0, 0, pattern(8, i));
        REQUIRE((job.wait(job.receive(0, 0, 0, 8), {0}).data == pattern(8, i)));
    }
}

}  // namespace
}  // namespace ib_rma
