#include "verbs/adapter.hpp"

#include <fcntl.h>

#include <catch2/catch.hpp>
#include <cmath>
#include <cstring>
#include <numeric>

#include "memory/pinned_buffer.hpp"
#include "verbs/loopback.hpp"

namespace ib_rma {
namespace {

using Catch::Contains;

TEST_CASE("the adapter opens with no settings and describes itself", "[verbs][adapter]") {
    const Adapter adapter;
    CHECK_THAT(adapter.describe(),
               Catch::StartsWith(concat(adapter.name(), ":", +adapter.port())) &&
                   Contains(to_string(adapter.address().gid)));
    CHECK(adapter.usable_adapters() >= 1);
    CHECK(adapter.limits().max_msg_sz >= adapter.limits().mtu_bytes);
    CHECK(adapter.address().responder_depth >= 1);
    CHECK((fcntl(adapter.context()->async_fd, F_GETFL) & O_NONBLOCK) != 0);
    CHECK((fcntl(adapter.create_channel()->fd, F_GETFL) & O_NONBLOCK) != 0);

    AdapterConfig config;
    config.adapter = "no_such_adapter";
    CHECK_THROWS_WITH(Adapter(config), Contains("ADAPTER=no_such") && Contains(adapter.name()));
}

TEST_CASE("connected queue pairs move data at the smaller MTU", "[verbs][adapter]") {
    const Adapter adapter;
    Loopback loopback(adapter, IBV_MTU_512);
    ibv_qp_attr attributes{};
    ibv_qp_init_attr initial{};
    REQUIRE(ibv_query_qp(loopback.origin(), &attributes, IBV_QP_PATH_MTU, &initial) == 0);
    CHECK(attributes.path_mtu == IBV_MTU_512);

    std::vector<int> source(3000);
    std::iota(source.begin(), source.end(), 1);
    const size_t bytes = source.size() * sizeof(int);
    const MemoryRegion readable =
        adapter.register_memory(source.data(), bytes, Access::kRemoteRead);
    const PinnedBuffer copy(adapter, bytes);
    const KeyedBytes local{copy.data(), copy.lkey()};
    const KeyedBytes remote{source.data(), readable->rkey};
    REQUIRE(loopback.transfer(IBV_WR_RDMA_READ, local, remote, bytes) == IBV_WC_SUCCESS);
    CHECK(std::memcmp(copy.data(), source.data(), bytes) == 0);

    const ibv_wc_status refused = loopback.transfer(IBV_WR_RDMA_WRITE, local, remote, 8);
    CHECK(refused == IBV_WC_REM_ACCESS_ERR);
    CHECK_THAT(status_text(refused), Contains("remote access error") && Contains("likely cause"));
}

TEST_CASE("the tries of a packet take about the time asked for", "[verbs][adapter]") {
    const int retries = ConnectConfig{}.retry_count;
    for (const int seconds : {1, 2, 3, 5, 8, 11, 60, 3600}) {
        const uint8_t code = timeout_code(std::chrono::seconds(seconds));
        const double taken = (retries + 1) * std::ldexp(4.096e-6, code);
        CAPTURE(seconds, taken);
        CHECK((taken > seconds * 0.65 && taken < seconds * 1.35));
    }
}

TEST_CASE("a datagram reaches the port's own address", "[verbs][adapter]") {
    constexpr uint32_t kQkey = 0x1234;
    constexpr size_t kHeaderBytes = 40;
    const Adapter adapter;
    const CompletionQueue cq = adapter.create_cq(4);
    const PinnedBuffer inbox(adapter, 100);
    const AddressHandle route = adapter.create_ah(adapter.address());
    const CreatedQueuePair ud = adapter.create_ud_qp({.send_cq = cq.get(),
                                                      .recv_cq = cq.get(),
                                                      .send_depth = 2,
                                                      .recv_depth = 2,
                                                      .inline_bytes = 16},
                                                     kQkey);

    ibv_sge room{reinterpret_cast<uintptr_t>(inbox.data()), 100, inbox.lkey()};
    ibv_recv_wr receive{0, nullptr, &room, 1};
    ibv_recv_wr* refused_receive = nullptr;
    REQUIRE(ibv_post_recv(ud.qp.get(), &receive, &refused_receive) == 0);

    ibv_sge text{reinterpret_cast<uintptr_t>("hello"), 6, 0};
    ibv_send_wr send{};
    send.sg_list = &text;
    send.num_sge = 1;
    send.opcode = IBV_WR_SEND;
    send.send_flags = IBV_SEND_INLINE;
    send.wr.ud = {route.get(), ud.qp->qp_num, kQkey};
    ibv_send_wr* refused_send = nullptr;
    REQUIRE(ibv_post_send(ud.qp.get(), &send, &refused_send) == 0);

    REQUIRE(await_completion(cq.get()).status == IBV_WC_SUCCESS);
    CHECK(std::string(reinterpret_cast<char*>(inbox.data() + kHeaderBytes)) == "hello");
}

TEST_CASE("an excessive wish for inline space gets the most there is", "[verbs][adapter]") {
    const Adapter adapter;
    const CompletionQueue cq = adapter.create_cq(4);
    const SharedReceiveQueue srq = adapter.create_srq(4);
    const QueuePairConfig config{.send_cq = cq.get(),
                                 .recv_cq = cq.get(),
                                 .srq = srq.get(),
                                 .send_depth = 2,
                                 .inline_bytes = 1 << 20};
    const ibv_qp_cap granted = adapter.create_rc_qp(config, Access::kAll).granted;
    CHECK(granted.max_inline_data >= 16);
    CHECK(adapter.create_rc_qp(config, Access::kAll).granted.max_inline_data ==
          granted.max_inline_data);

    ibv_qp_init_attr more{nullptr, cq.get(), cq.get(), srq.get(), granted, IBV_QPT_RC, 0};
    more.cap.max_send_sge = 1;
    ++more.cap.max_inline_data;
    CHECK_FALSE(QueuePairHandle(ibv_create_qp(adapter.pd(), &more)));
}

TEST_CASE("a refusal names the host and the sizes asked for", "[verbs][adapter]") {
    const Adapter adapter;
    const CompletionQueue cq = adapter.create_cq(4);
    const uint32_t entries = adapter.limits().max_cqe + 1;
    CHECK_THROWS_WITH(adapter.create_cq(entries),
                      Contains(concat(entries, " entries")) && Contains(host_name()));
    const uint32_t depth = adapter.limits().max_qp_wr + 1;
    const QueuePairConfig config{.send_cq = cq.get(),
                                 .recv_cq = cq.get(),
                                 .send_depth = depth,
                                 .recv_depth = 1,
                                 .inline_bytes = 64};
    CHECK_THROWS_WITH(adapter.create_rc_qp(config, Access::kAll),
                      Contains(concat(depth, " sends")));
    const auto* unmapped = reinterpret_cast<const void*>(4096);
    CHECK_FALSE(adapter.try_register_memory(unmapped, 100, Access::kLocalWrite));
    CHECK_THROWS_WITH(adapter.register_memory(unmapped, 100, Access::kLocalWrite),
                      Contains("register 100 bytes") && Contains("not mapped"));
}

TEST_CASE("a pinned buffer is whole pages, and moves with its registration", "[memory][adapter]") {
    const Adapter adapter;
    PinnedBuffer first(adapter, 1, Access::kRemoteWrite);
    CHECK(first.size() == static_cast<size_t>(getpagesize()));
    const std::byte* data = first.data();
    const uint32_t rkey = first.rkey();
    PinnedBuffer second(adapter, 10000);
    second = std::move(first);
    CHECK(second.data() == data);
    CHECK(second.rkey() == rkey);
    CHECK(second.size() == static_cast<size_t>(getpagesize()));
    CHECK(PinnedBuffer(adapter, 0).size() == 0);
}

}  // namespace
}  // namespace ib_rma
