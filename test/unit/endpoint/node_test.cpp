// Ranks that share a node.
#include <catch2/catch.hpp>
#include <future>

#include "support/simulated_traffic.hpp"

namespace ib_rma {
namespace {

struct NodeJob : SimulatedJob {
    explicit NodeJob(int ranks, uint32_t seed = 1)
        : SimulatedJob(ranks, seed, cramped_settings(), {}, std::vector<int>(ranks)) {}
};

TEST_CASE("an inbox keeps each writer's packets whole and in order", "[node]") {
    static constexpr uint16_t kWriters = 3;
    static constexpr uint64_t kPackets = 6000;
    const auto words_of = [](uint64_t number) {
        return 1 + number * number % (number % 9 == 0 ? 4000 : 12);
    };
    const ZeroPages memory(sizeof(Inbox));
    Inbox& inbox = *static_cast<Inbox*>(memory.address);
    std::vector<std::future<void>> writers;
    for (uint16_t index = 0; index < kWriters; ++index) {
        writers.push_back(std::async(std::launch::async, [&, index] {
            InboxWriter writer(inbox, {index, 0});
            for (uint64_t number = 0; number < kPackets; ++number) {
                std::byte* place = nullptr;
                while ((place = writer.claim(8 * words_of(number))) == nullptr) {
                    std::this_thread::yield();
                }
                std::fill_n(reinterpret_cast<uint64_t*>(place), words_of(number),
                            number * kWriters + index);
                writer.publish();
            }
        }));
    }
    InboxReader reader(inbox);
    std::array<uint64_t, kWriters> next{};
    int wrong = 0;
    for (uint64_t count = 0; count < kWriters * kPackets; ++count) {
        while (!reader.has_arrived()) {
            std::this_thread::yield();
        }
        const uint16_t index = reader.writer().index;
        const uint64_t number = next.at(index)++;
        const std::span<const std::byte> packet = reader.take();
        const auto* words = reinterpret_cast<const uint64_t*>(packet.data());
        wrong += packet.size() != 8 * words_of(number) ||
                 std::count(words, words + words_of(number), number * kWriters + index) !=
                     std::ssize(packet) / 8;
        reader.release();
    }
    CHECK(wrong == 0);
    CHECK(!reader.has_arrived());
}

TEST_CASE("messages within a node keep their order on every path", "[node][simulation]") {
    NodeJob job(3, GENERATE(range(0U, 4U)));
    Traffic traffic(job);
    for (int batch = 0; batch < 12; ++batch) {
        for (uint32_t count = job.draw(300); count != 0; --count) {
            const uint32_t largest = job.draw(30) == 0 ? 300'000 : job.draw(8) == 0 ? 9000 : 100;
            traffic.send(static_cast<int>(job.draw(3)), static_cast<int>(job.draw(3)),
                         job.draw(largest));
            job.draw(20) == 0 ? traffic.post_receives()
                              : static_cast<void>(job.draw(2) == 0 && job.take_turn());
        }
        traffic.finish();
    }
    const Counters total = sum(job);
    CHECK(std::min({total.shm_ring_sent, total.shm_inbox_sent, total.shm_single_copy}) > 10);
    CHECK(job.packets == 0);
}

TEST_CASE("what does not fit an inbox leaves while its sender computes", "[node][simulation]") {
    NodeJob job(2);
    job.computing = {0, 1};
    for (int tag = 0; tag < 200; ++tag) {
        job.send(0, 1, tag, pattern(4000, tag));
    }
    CHECK(job.counters(0).shm_waits > 0);
    job.computing = {0};
    for (int tag = 0; tag < 200; ++tag) {
        REQUIRE((job.wait(job.receive(1, 0, IB_RMA_ANY_TAG, 4000)).data == pattern(4000, tag)));
    }
}

TEST_CASE("a long message within a node needs only one of its ends", "[node][simulation]") {
    constexpr size_t kSize = 1 << 20;
    const int absent = GENERATE(0, 1);
    NodeJob job(2);
    FakeRequest& received = job.receive(1, 0, 0, kSize);
    job.computing = {absent};
    FakeRequest& sent = job.send(0, 1, 0, pattern(kSize, 1));
    job.wait(absent == 0 ? received : sent);
    CHECK((received.data == pattern(kSize, 1)));
    CHECK(job.counters(1).shm_single_copy == 1);
}

TEST_CASE("a packet that is still being written delays what follows it, and no more",
          "[node][simulation]") {
    NodeJob job(3);
    Survivors survivors(job);
    Endpoint& slow = endpoint(job, 2, 1);
    InboxWriter& writer = slow.connection().local.writer;
    FakeRequest& received = job.receive(1, 0, 0, kMiB);
    std::byte* place = writer.claim(sizeof(CreditFrame));
    const auto finish_packet = [&] {
        job.run_for(std::chrono::milliseconds(20));
        CreditFrame frame{header_for<CreditFrame>(), 0, 0};
        frame.header.order = FrameHeader::kTookNoCredit;
        write_frame(place, frame);
        writer.publish();
    };
    SECTION("while its receiver computes") {
        job.computing = {1};
        FakeRequest& sent = job.send(0, 1, 0, pattern(kMiB, 1));
        finish_packet();
        job.wait(sent);
    }
    SECTION("when the sender is known to have left") {
        job.send(0, 1, 0, pattern(kMiB / 64, 1));
        job.process(1).fabric.connector().lost_peers().add(
            {job.process(0).fabric.address(), 0, "left", true});
        finish_packet();
        job.wait(received);
    }
    CHECK(received.data[9] == pattern(10, 1)[9]);
}

TEST_CASE("a sender that waits copies half of a long message", "[node]") {
    constexpr size_t kSize = (4 << 20) + 3;
    FakeJob job(2, cramped_settings(), 1, {}, {0, 0});
    const Bytes data = pattern(kSize, 1);
    // It has to be running just then.
    for (int round = 0; round < 2000 && job.counters(0).shm_halves_written == 0; ++round) {
        FakeRequest& received = job.receive(1, 0, 0, kSize);
        FakeRequest& sent = job.send(0, 1, 0, data);
        auto sender = std::async(std::launch::async, [&] { job.wait(sent, {0}); });
        job.wait(received, {1});
        sender.get();
        REQUIRE((std::exchange(received.data, {}) == data));
        sent.data = Bytes();
    }
    CHECK(job.counters(0).shm_halves_written == 1);
}

TEST_CASE("a node's memory grows with its ranks, not with their pairs", "[node]") {
    CHECK(ib_rma_node_bytes(128, 1) <= 64 * ib_rma_node_bytes(2, 1));
    CHECK(ib_rma_node_bytes(128, 1) <= 128 * (2 * kMiB + 8 * kKiB));
}

}  // namespace
}  // namespace ib_rma
