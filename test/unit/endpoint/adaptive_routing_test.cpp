// Writes overtake each other, and some land a second time after they have been read.
#include <catch2/catch.hpp>

#include "support/fake_job.hpp"

namespace ib_rma {
namespace {

constexpr int kBurst = 4;
constexpr int kMessages = 3000;

struct RepeatingFabric {
    ScopedVariable adversarial{"SOFTHCA_ADVERSARIAL", "3"};
    ScopedVariable repeats{"SOFTHCA_ADAPTIVE_ROUTING", "repeat"};
};

Bytes content(int number) {
    return pattern(1000, number);
}

TEST_CASE_METHOD(RepeatingFabric, "a ring delivers no repeated write", "[endpoint][ring]") {
    Settings settings;
    settings.ring_size = 16 * kKiB;
    FakeJob job(2, settings);
    for (int first = 0; first < kMessages; first += kBurst) {
        for (int number = first; number < first + kBurst; ++number) {
            job.send(0, 1, number, content(number));
        }
        for (int number = first; number < first + kBurst; ++number) {
            const FakeRequest& got = job.wait(job.receive(1, 0, IB_RMA_ANY_TAG, 1000));
            REQUIRE((got.status.tag == number && got.data == content(number)));
        }
        job.send(1, 0, 0, {});
        job.wait(job.receive(0, 1, 0, 0));
    }
    CHECK(job.counters(0).ring_sent > kMessages / 2);
}

TEST_CASE_METHOD(RepeatingFabric, "nor do the slots of collectives", "[endpoint][ring][coll]") {
    FakeJob job(2, {});
    const std::array<Mailbox*, 2> boxes{
        &job.vci(0)->mailboxes.emplace(job.vci(0)->engine, 1).of(endpoint_of(job.peer(0, 1))),
        &job.vci(1)->mailboxes.emplace(job.vci(1)->engine, 1).of(endpoint_of(job.peer(1, 0)))};
    for (int first = 0; first < kMessages; first += kBurst) {
        const int from = first / kBurst % 2;
        for (int number = first; number < first + kBurst; ++number) {
            const Bytes data = content(number);
            job.poll_until([&] { return boxes[from]->try_send(1, false, data); });
        }
        for (int number = first; number < first + kBurst; ++number) {
            Bytes got(1000);
            job.poll_until([&] { return boxes[1 - from]->try_receive(1, got).has_value(); });
            REQUIRE((got == content(number)));
        }
    }
    CHECK(job.counters(0).coll_slot_writes > kMessages / 4);
    // A stale word shows only to a reader that looks in mid-write, so the settling is counted too.
    CHECK(job.counters(0).coll_slot_bypassed >= job.counters(0).coll_slot_writes / 8);
}

}  // namespace
}  // namespace ib_rma
