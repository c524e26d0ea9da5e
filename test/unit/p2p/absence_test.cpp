// What a rank has started leaves though the rank makes no further call.
#include <catch2/catch.hpp>

#include "support/fake_job.hpp"

namespace ib_rma {
namespace {

TEST_CASE("the first send to a peer leaves while its sender is away", "[p2p][absence]") {
    const size_t size = GENERATE(8, 4000, 1 << 20);
    const bool synchronous = GENERATE(false, true);
    FakeJob job(2, {});
    FakeRequest& got = job.receive(1, 0, 0, size);
    const Bytes data = pattern(size, 1);
    FakeRequest& sent = job.send(0, 1, 0, data, synchronous);
    const bool had_to_wait = job.counters(0).backlogged != 0;
    CHECK((job.wait(got, {1}).data == data));
    CHECK(job.counters(0).backlog_served == (had_to_wait ? 1 : 0));
    // The host hears of it only in a call of its own.
    CHECK(sent.done == (!had_to_wait && !synchronous && size <= 4000));
    job.wait(sent);
}

TEST_CASE("a burst of any length leaves while its sender is away", "[p2p][absence]") {
    constexpr int kMessages = 500;
    const size_t size = GENERATE(8, 1000);
    FakeJob job(2, {});
    job.send(0, 1, 0, {});
    job.wait(job.receive(1, 0, 0, 0));
    // This arrives while the service thread has the engine.
    FakeRequest& answer = job.receive(0, 1, 0, 8);
    FakeRequest* last = nullptr;
    for (int tag = 0; tag < kMessages; ++tag) {
        last = &job.send(0, 1, tag, pattern(size, tag));
    }
    job.send(1, 0, 0, pattern(8, 0));
    for (int tag = 0; tag < kMessages; ++tag) {
        const FakeRequest& got = job.wait(job.receive(1, 0, IB_RMA_ANY_TAG, size), {1});
        REQUIRE((got.status.tag == tag && got.data == pattern(size, tag)));
    }
    CHECK(job.counters(0).backlog_served > 0);
    CHECK_FALSE(answer.done);
    CHECK((job.wait(answer, {0}).data == pattern(8, 0)));
    job.wait(*last, {0});
}

TEST_CASE("sends that find no credit arrive while their sender is away", "[p2p][absence]") {
    constexpr unsigned kMessages = 200;
    constexpr size_t kSize = 8000;
    Settings settings;
    settings.unexpected_limit = 1 << 20;
    FakeJob job(2, settings);
    FakeRequest* last = nullptr;
    for (unsigned i = 0; i < kMessages; ++i) {
        last = &job.send(0, 1, 0, pattern(kSize, i));
    }
    job.poll_until([&] { return job.counters(1).recv_unexpected == kMessages; }, {1});
    for (unsigned i = 0; i < kMessages; ++i) {
        REQUIRE((job.wait(job.receive(1, 0, 0, kSize), {1}).data == pattern(kSize, i)));
    }
    job.wait(*last);
    CHECK(job.counters(0).send_no_credit > 0);
    CHECK(job.counters(1).rendezvous_read == job.counters(0).send_no_credit);
}

TEST_CASE("answers to synchronous sends leave while the receiver is away", "[p2p][absence]") {
    constexpr unsigned kMessages = 300;
    FakeJob job(2, {});
    FakeRequest* last = nullptr;
    for (unsigned i = 0; i < kMessages; ++i) {
        last = &job.send(0, 1, 0, Bytes(8), true);
    }
    job.poll_until([&] { return job.counters(1).recv_unexpected == kMessages; });
    for (unsigned i = 0; i < kMessages; ++i) {
        REQUIRE(job.receive(1, 0, 0, 8).done);
    }
    job.wait(*last, {0});
    CHECK(job.counters(1).backlog_served > 0);
}

TEST_CASE("a long active message leaves while its sender is away", "[p2p][absence]") {
    FakeJob job(2, {});
    FakeRequest& sent = job.request(pattern(4 << 20, 1));
    const ib_rma_buffer data = sent.buffer();
    checked(ib_rma_am_send(job.vci(0), job.peer(0, 1), 0, nullptr, 0, &data, &sent));
    job.poll_until([&] { return !job.active_messages.empty(); }, {1});
    CHECK((job.wait(*job.active_messages[0], {1}).data == sent.data));
    CHECK_FALSE(sent.done);
    // Closing must release what the service thread has put off.
    if (GENERATE(false, true)) {
        job.wait(sent, {0});
    }
}

TEST_CASE("both threads take turns at an engine, and lose nothing", "[p2p][absence][threads]") {
    constexpr int kMessages = 1500;
    Settings settings;
    settings.send_queue_depth = 8;
    FakeJob job(2, settings);
    std::minstd_rand random(1);  // NOLINT(cert-msc*): seeded on purpose
    const auto content = [](int i) { return pattern(i % 50 == 0 ? 20000 : i % 700, i); };
    std::vector<FakeRequest*> requests;
    for (int i = 0; i < kMessages; ++i) {
        const int from = i % 2;
        requests.push_back(&job.receive(1 - from, from, IB_RMA_ANY_TAG, content(i).size()));
        requests.push_back(&job.send(from, 1 - from, i, content(i), i % 7 == 0));
        if (random() % 40 == 0) {
            checked(ib_rma_poll(job.vci(static_cast<int>(random() % 2))));
        } else if (random() % 20 == 0) {
            std::this_thread::sleep_for(std::chrono::microseconds(random() % 1000));
        }
    }
    job.poll_until([&] { return job.counters(0).backlog_served != 0; }, {1});
    for (int i = 0; i < kMessages; ++i) {
        REQUIRE((job.wait(*requests[2UL * i]).data == content(i)));
        job.wait(*requests[2UL * i + 1]);
    }
}

}  // namespace
}  // namespace ib_rma
