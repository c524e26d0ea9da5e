#include <catch2/catch.hpp>

#include "support/fake_job.hpp"

namespace ib_rma {
namespace {

using Catch::Contains;

void deliver(FakeJob& job, int from, int to, const Bytes& data) {
    FakeRequest& sent = job.send(from, to, 0, data);
    REQUIRE((job.wait(job.receive(to, from, 0, data.size())).data == data));
    job.wait(sent);
}

void earn_ring(FakeJob& job, int from, int to) {
    for (const uint64_t before = job.counters(from).ring_sent;
         job.counters(from).ring_sent == before;) {
        deliver(job, from, to, Bytes(8));
    }
}

// `count` blocks, as one element.
LayoutRef strided(size_t length, int64_t count) {
    const auto stride = static_cast<int64_t>(length) + 8;
    const boost::intrusive_ptr<Layout> layout(new Layout(count * stride));
    for (int64_t block = 0; block < count; ++block) {
        layout->append(block * stride, length);
    }
    layout->finish();
    return layout;
}

TEST_CASE("each size takes its protocol, expected or not, whole or truncated", "[p2p]") {
    struct Path {
        size_t size;
        bool zero_copy;
        uint64_t Counters::*counter;
    };
    const Path path =
        GENERATE(Path{0, true, &Counters::send_inline}, Path{184, true, &Counters::send_inline},
                 Path{185, true, &Counters::send_eager}, Path{8192, true, &Counters::send_eager},
                 Path{8193, true, &Counters::rendezvous_read},
                 Path{400000, false, &Counters::rendezvous_pipeline});
    CAPTURE(path.size);
    Settings settings;
    settings.zero_copy = path.zero_copy;
    FakeJob job(2, settings);
    for (unsigned variant = 0; variant < 8; ++variant) {
        const bool unexpected = (variant & 1) != 0;
        const bool synchronous = (variant & 2) != 0 && path.size != 184;
        const size_t capacity = (variant & 4) != 0 ? path.size / 2 : path.size;
        FakeRequest& sent = job.send(0, 1, 7, pattern(path.size, variant), synchronous);
        if (unexpected) {
            job.poll_until([&] { return job.counters(1).recv_unexpected > variant / 2; });
            CHECK(sent.done == (!synchronous && path.size <= settings.eager_limit));
        }
        const FakeRequest& got = job.wait(job.receive(1, IB_RMA_ANY_SOURCE, 7, capacity));
        CHECK((got.data == pattern(capacity, variant)));
        CHECK((got.status.size == path.size && got.received == capacity));
        job.wait(sent);
    }
    CHECK(job.counters(0).*path.counter + job.counters(1).*path.counter -
              (job.counters(1).send_inline + job.counters(1).send_eager) ==
          8);
}

TEST_CASE("layouts with large blocks are read in place, and others copied", "[p2p]") {
    constexpr size_t kSize = 120000;
    const size_t sent_block = GENERATE(24, 3000);
    const size_t received_block = GENERATE(40, 2400);
    FakeJob job(2, {});
    FakeRequest& sent = job.request(pattern(2 * kSize, 1));
    FakeRequest& got = job.request(Bytes(2 * kSize));
    // The operations must keep these layouts alive.
    job.start_send(0, 1, 0, sent,
                   sent.buffer(strided(sent_block, kSize / sent_block).get(), kSize));
    job.start_receive(1, 0, 0, got, got.buffer(strided(received_block, 5).get(), kSize));
    job.wait(got);
    job.wait(sent);
    Bytes expected(2 * kSize);
    for (size_t i = 0; i < kSize; ++i) {
        expected[i + i / received_block * 8] = sent.data[i + i / sent_block * 8];
    }
    CHECK((got.data == expected));
    CHECK(job.counters(1).rendezvous_gather == (sent_block > 24 && received_block > 40 ? 1 : 0));
}

TEST_CASE("order holds across every path, in both directions, under any conditions", "[p2p]") {
    constexpr int kMessages = 600;
    const auto [name, value] =
        GENERATE(std::pair{"SOFTHCA_ADVERSARIAL", "5"}, std::pair{"SOFTHCA_NO_SRQ", "1"},
                 std::pair{"SOFTHCA_UD_LOSS", "0.5"}, std::pair{"SOFTHCA_MAX_INLINE", "0"});
    CAPTURE(name);
    const ScopedVariable condition(name, value);
    Settings settings;
    settings.send_queue_depth = GENERATE(8, 128);
    settings.receive_buffers = 32;
    settings.ring_size = 16 * kKiB;
    settings.unexpected_limit = 128 * kKiB;
    FakeJob job(2, settings);
    const auto content = [](int i) {
        return pattern(i % 97 == 0 ? 20000 : i % 13 == 0 ? 3000 : i % 150, i);
    };
    std::vector<FakeRequest*> sent;
    for (int i = 0; i < 2 * kMessages; ++i) {
        sent.push_back(&job.send(i % 2, 1 - i % 2, i, content(i), i % 29 == 0));
        // The first hundred meet links that both ends are opening at once.
        if (i % 100 == 99) {
            job.poll_until([&] {
                return job.counters(0).recv_unexpected + job.counters(1).recv_unexpected == i + 1U;
            });
        }
    }
    for (int i = 0; i < 2 * kMessages; ++i) {
        const Bytes data = content(i);
        const FakeRequest& got =
            job.wait(job.receive(1 - i % 2, i % 2, IB_RMA_ANY_TAG, data.size()));
        REQUIRE((got.status.tag == i && got.data == data));
    }
    for (FakeRequest* request : sent) {
        job.wait(*request);
    }
    const Counters counters = job.counters(0);
    CHECK(counters.connections == 1);
    CHECK(counters.ring_sent > 0);
    CHECK(counters.send_no_credit > 0);
    // A deep queue fills, or does not, as the threads happen to run.
    CHECK((counters.backlogged > 0 || settings.send_queue_depth > 8));
}

TEST_CASE("data that looks like an empty ring arrives by the receive queue", "[p2p][ring]") {
    const ScopedVariable scattered("SOFTHCA_NO_DATA_IN_ORDER", "1");
    FakeJob job(2, {});
    earn_ring(job, 0, 1);
    for (size_t at = 0; at < 32; at += 8) {
        const uint64_t before = job.counters(0).ring_sent;
        Bytes data(32);
        deliver(job, 0, 1, data);
        std::memcpy(&data[at], &kEmptyWord, sizeof(kEmptyWord));
        deliver(job, 0, 1, data);
        CHECK(job.counters(0).ring_sent == before + 1);
    }
}

TEST_CASE("a ring passes from an idle sender to a busy one and back", "[p2p][ring]") {
    Settings settings;
    settings.rings = 1;
    settings.receive_buffers = 32;  // all three share one limit on locked memory
    FakeJob job(3, settings);
    for (const int sender : {1, 2, 1}) {
        earn_ring(job, sender, 0);
        deliver(job, sender, 0, pattern(1000, sender));
        CHECK(job.counters(0).ring_promotions == job.counters(0).ring_demotions + 1);
    }
    CHECK(job.counters(0).ring_demotions >= 2);
}

TEST_CASE("a send is cancelled unless it has been matched", "[p2p][cancel]") {
    const size_t size = GENERATE(8, 3000, 100000);
    const bool is_matched = GENERATE(false, true);
    Settings settings;
    settings.unexpected_limit = 64 * kKiB;
    FakeJob job(2, settings);
    deliver(job, 0, 1, {});
    // More than the credit would last for.
    for (int round = 0; round < 20; ++round) {
        FakeRequest& before = job.send(0, 1, 0, pattern(8, 1), true);
        FakeRequest& sent = job.send(0, 1, 0, pattern(size, 2), true);
        CHECK((job.wait(job.receive(1, 0, 0, 8), {1}).data == pattern(8, 1)));
        if (is_matched) {
            CHECK((job.wait(job.receive(1, 0, 0, size)).data == pattern(size, 2)));
        }
        checked(ib_rma_cancel_send(job.vci(0), &sent));
        checked(ib_rma_cancel_send(job.vci(0), &sent));
        REQUIRE(job.wait(sent).cancelled == !is_matched);
        CHECK_FALSE(job.wait(before).cancelled);
        deliver(job, 0, 1, pattern(size, 3));
    }
    CHECK(job.counters(0).send_no_credit == 0);
}

TEST_CASE("a send that has not left is cancelled at once", "[p2p][cancel]") {
    Settings settings;
    settings.receive_buffers = 32;
    settings.send_queue_depth = 8;
    FakeJob job(2, settings, 1, {.open_transport = {}, .has_service_thread = false});
    for (int i = 0; i < 50; ++i) {
        job.send(0, 1, 0, pattern(8, i));
    }
    FakeRequest& sent = job.send(0, 1, 0, Bytes(GENERATE(8, 100000)));
    job.send(0, 1, 0, pattern(8, 50));
    checked(ib_rma_cancel_send(job.vci(0), &sent));
    REQUIRE((sent.done && sent.cancelled));
    for (int i = 0; i <= 50; ++i) {
        REQUIRE((job.wait(job.receive(1, 0, 0, 8)).data == pattern(8, i)));
    }
}

TEST_CASE("any of many waiting sends can be cancelled, and later ones too", "[p2p][cancel]") {
    FakeJob job(2, Settings());
    for (int round = 0; round < 2; ++round) {
        std::vector<FakeRequest*> sends;
        sends.reserve(100);
        for (int tag = 0; tag < 100; ++tag) {
            sends.push_back(&job.send(0, 1, tag, pattern(8, tag), true));
        }
        for (int tag = 99; tag >= 0; tag -= 2) {
            checked(ib_rma_cancel_send(job.vci(0), sends[tag]));
            REQUIRE(job.wait(*sends[tag]).cancelled);
        }
        for (int tag = 0; tag < 100; tag += 2) {
            REQUIRE(job.wait(job.receive(1, 0, IB_RMA_ANY_TAG, 8)).status.tag == tag);
            REQUIRE_FALSE(job.wait(*sends[tag]).cancelled);
        }
    }
}

// Rank 1's further VCIs stand for stopped ranks, so its service thread is kept out of them too.
TEST_CASE("peers that sleep on full queues do not stall one that is awake", "[p2p]") {
    Settings settings;
    settings.send_queue_depth = 4096;  // so that the completion queue has few quotas
    settings.receive_buffers = 32;
    settings.unexpected_limit = kGiB;
    FakeJob job(2, settings, 5);
    std::array<std::optional<EngineGuard>, 5> stopped;
    const auto fill_queue = [&](int vci) {
        ib_rma_endpoint* peer = job.peer(0, 1, 0, vci);
        job.overdraw(peer, 0);
        stopped.at(vci).emplace(endpoint_of(job.peer(1, 0, vci, 0)).engine().handover());
        const ib_rma_buffer nothing{};
        const ib_rma_envelope envelope{};
        int sent = 0;
        do {
            while (checked(ib_rma_send(job.vci(0), peer, &nothing, &envelope, false, nullptr)) ==
                   IB_RMA_SENT) {
                ++sent;
            }
        } while (checked(ib_rma_poll(job.vci(0))) != 0);
        return sent;
    };
    REQUIRE(fill_queue(1) >= settings.send_queue_depth);
    fill_queue(2);
    fill_queue(3);
    // This one's own queue has room, so the others have used up what the endpoints share.
    REQUIRE(fill_queue(4) < settings.send_queue_depth / 2);
    for (int i = 0; i < 100; ++i) {
        job.send(0, 1, 0, pattern(600, i));
        REQUIRE((job.wait(job.receive(1, 0, 0, 600)).data == pattern(600, i)));
    }
}

TEST_CASE("active messages of any size keep their order", "[p2p]") {
    const std::vector<size_t> sizes{0, 100000, 1, 8192, 8300, 40};
    const Bytes header(13);
    FakeJob job(2, {});
    for (size_t i = 0; i < sizes.size(); ++i) {
        FakeRequest& sent = job.request(pattern(sizes[i], i));
        const ib_rma_buffer data = sent.buffer();
        checked(ib_rma_am_send(job.vci(0), job.peer(0, 1), static_cast<int>(i), header.data(),
                               header.size(), &data, &sent));
    }
    job.poll_until([&] { return job.active_messages.size() == sizes.size(); });
    for (size_t i = 0; i < sizes.size(); ++i) {
        const FakeRequest& got = *job.active_messages[i];
        CHECK((got.done && got.status.tag == static_cast<int>(i)));
        CHECK((got.data == pattern(sizes[i], i)));
    }
}

TEST_CASE("a peer that never answers is named, with the remedy", "[p2p]") {
    Settings settings;
    settings.connect_timeout = 1;
    FakeJob job(2, settings);
    job.close(1);
    CHECK_THROWS_WITH(job.wait(job.send(0, 1, 0, {}), {0}),
                      Contains("to rank 1") && Contains("CONNECT_TIMEOUT"));
    CHECK(job.counters(0).handshake_retries > 0);
}

TEST_CASE("closing drops work at any stage, and completes none of it", "[p2p]") {
    constexpr size_t kSize = 400000;
    const int polls = GENERATE(0, 1, 2, 3, 5);
    Settings settings;
    settings.send_queue_depth = 8;
    FakeJob job(2, settings);
    deliver(job, 0, 1, {});
    const std::vector<LayoutRef> layouts{strided(8, 3), strided(4000, 2)};
    std::vector<FakeRequest*> requests;
    for (int tag = 0; tag < 6; ++tag) {
        const Layout* layout = layouts[tag % 2].get();
        FakeRequest& sent = *requests.emplace_back(&job.request(Bytes(2 * kSize)));
        FakeRequest& got = *requests.emplace_back(&job.request(Bytes(2 * kSize)));
        job.start_send(0, 1, tag, sent, sent.buffer(layout, kSize));
        job.start_receive(1, 0, tag < 4 ? tag : 99, got, got.buffer(layout, kSize));
        requests.push_back(&job.send(0, 1, 50, Bytes(500), true));
    }
    int turns = 0;
    job.poll_until([&] { return turns++ == polls; });
    const auto finished = std::ranges::count(requests, true, &FakeRequest::done);
    job.close(polls % 2);
    job.close(1 - polls % 2);
    CHECK(std::ranges::count(requests, true, &FakeRequest::done) == finished);
    CHECK((layouts[0]->use_count() == 1 && layouts[1]->use_count() == 1));
}

}  // namespace
}  // namespace ib_rma
