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

TEST_CASE_METHOD(RepeatingFabric, "nor does an unpolled ring", "[transport][ring][coll]") {
    FakeJob job(2, {});
    const EngineGuard first(job.vci(0)->handover());
    const EngineGuard second(job.vci(1)->handover());
    std::deque<coll::SmallMessages> messages;
    for (const int rank : {0, 1}) {
        messages.emplace_back(job.vci(rank)->engine, 1);
    }
    for (int first = 0; first < kMessages; first += kBurst) {
        const int from = first / kBurst % 2;
        Endpoint& sender = endpoint_of(job.peer(from, 1 - from));
        Endpoint& receiver = endpoint_of(job.peer(1 - from, from));
        ib_rma_coll_call call{};
        for (int number = first; number < first + kBurst; ++number) {
            Bytes data = content(number);
            call.source = {{address_of(data.data()), data.size(), nullptr}, 0};
            job.poll_until([&] { return coll::SmallMessages::try_send(sender, call); });
        }
        for (int number = first; number < first + kBurst; ++number) {
            Bytes got(1000);
            call.destination = {{address_of(got.data()), got.size(), nullptr}, 0};
            job.poll_until([&] { return messages[1 - from].try_receive(receiver, call, 1); });
            REQUIRE((got == content(number)));
        }
    }
    CHECK(job.counters(0).coll_slot_writes > kMessages / 4);
    // A stale word shows only to a reader that looks in mid-write, so the settling is counted too.
    CHECK(job.counters(0).coll_slot_bypassed >= job.counters(0).coll_slot_writes / 8);
}

}  // namespace
}  // namespace ib_rma
