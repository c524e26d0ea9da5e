// What every adapter does with correct requests.

#include <fcntl.h>
#include <unistd.h>

#include <catch2/catch.hpp>
#include <cstring>
#include <list>
#include <numeric>
#include <thread>

#include "rig.hpp"

using namespace rig;

TEST_CASE("a send is gathered and scattered, with its immediate data") {
    Pair pair;
    const uint32_t size = GENERATE(0, 1, 100, 4097, 70001);
    const uint32_t half = size / 2;
    pair.here.fill(3, size, size);
    pair.far.receive({pair.there.sge(5, 10), pair.there.sge(15, 80000)}, 7);
    std::vector<ibv_sge> parts;
    if (half > 0) {
        parts.push_back(pair.here.sge(3, half));
    }
    if (size > 0) {
        parts.push_back(pair.here.sge(3 + half, size - half));
    }
    pair.near.post(Work(IBV_WR_SEND_WITH_IMM, parts, 9).immediate(0xabcd));
    const ibv_wc sent = pair.near.wait();
    CHECK(std::tuple(sent.status, sent.opcode, sent.wr_id, sent.qp_num) ==
          std::tuple(IBV_WC_SUCCESS, IBV_WC_SEND, 9, pair.near.qp->qp_num));
    const ibv_wc got = pair.far.wait();
    CHECK(std::tuple(got.status, got.opcode, got.wr_id, got.qp_num, got.byte_len, got.imm_data) ==
          std::tuple(IBV_WC_SUCCESS, IBV_WC_RECV, 7, pair.far.qp->qp_num, size, 0xabcd));
    CHECK((got.wc_flags & IBV_WC_WITH_IMM) != 0);
    CHECK(pair.there.holds(5, size, size));
    CHECK(*pair.there.bytes(5 + size) == 0);
}

TEST_CASE("writes and reads move exactly their bytes at any alignment") {
    Pair pair;
    for (const uint32_t size : {1, 7, 8, 9, 16, 17, 255, 256, 257, 300, 4096, 50001}) {
        for (const size_t offset : {8, 9, 15}) {
            CAPTURE(size, offset);
            std::memset(pair.there.bytes(), 0, size + 32);
            pair.here.fill(1, size, offset);
            std::vector<ibv_sge> parts{pair.here.sge(1, (size + 1) / 2)};
            if (size > 1) {
                parts.push_back(pair.here.sge(1 + (size + 1) / 2, size / 2));
            }
            pair.near.post(Work(IBV_WR_RDMA_WRITE, parts).at(pair.target, offset));
            pair.near.post(
                Work(IBV_WR_RDMA_READ, {pair.here.sge(60002, size)}).at(pair.target, offset));
            REQUIRE(pair.near.wait().opcode == IBV_WC_RDMA_WRITE);
            REQUIRE(pair.near.wait().opcode == IBV_WC_RDMA_READ);
            REQUIRE(pair.there.holds(offset, size, offset));
            REQUIRE(*pair.there.bytes(offset - 1) + *pair.there.bytes(offset + size) == 0);
            REQUIRE(pair.here.holds(60002, size, offset));
        }
    }
    CHECK(pair.far.stays_quiet());
}

TEST_CASE("a write with immediate data takes a receive and leaves its buffer alone") {
    Pair pair;
    pair.here.fill(0, 100, 1);
    pair.far.receive({pair.there.sge(1000, 8)}, 3);
    REQUIRE(pair.near.run(Work(IBV_WR_RDMA_WRITE_WITH_IMM, {pair.here.sge(0, 100)})
                              .at(pair.target)
                              .immediate(5)) == IBV_WC_SUCCESS);
    const ibv_wc got = pair.far.wait();
    CHECK(std::tuple(got.opcode, got.wr_id, got.byte_len, got.imm_data) ==
          std::tuple(IBV_WC_RECV_RDMA_WITH_IMM, 3, 100, 5));
    CHECK(pair.there.holds(0, 100, 1));
    CHECK(*pair.there.bytes(1000) == 0);
}

TEST_CASE("empty RDMA operations need no key") {
    const Pair pair;
    CHECK(pair.near.run(Work(IBV_WR_RDMA_WRITE, {})) == IBV_WC_SUCCESS);
    CHECK(pair.near.run(Work(IBV_WR_RDMA_READ, {})) == IBV_WC_SUCCESS);
}

TEST_CASE("inline data needs no key and is copied when it is posted") {
    Pair pair;
    uint64_t value = 42;
    pair.near.post(Work(IBV_WR_SEND, {{reinterpret_cast<uintptr_t>(&value), 8, 0}})
                       .flags(IBV_SEND_INLINE | IBV_SEND_SIGNALED));
    value = 0;
    pair.far.receive({pair.there.sge(0, 8)});
    REQUIRE(pair.far.wait().status == IBV_WC_SUCCESS);
    CHECK(pair.there.words[0] == 42);
}

TEST_CASE("a long chain executes in order, and only signaled requests complete") {
    constexpr size_t kCount = 500;
    Pair pair({.depth = kCount + 1});
    std::vector<Work> chain;
    for (size_t index = 0; index < kCount; ++index) {
        pair.here.words[2 * index] = pair.here.words[2 * index + 1] = index + 1;
        chain.push_back(Work(IBV_WR_RDMA_WRITE, {pair.here.sge(16 * index, 16)})
                            .at(pair.target, 8 * index)
                            .flags(0));
    }
    chain.push_back(Work(IBV_WR_SEND, {}, 77));
    pair.far.receive({});
    REQUIRE(pair.near.try_post(chain) == 0);
    REQUIRE(pair.far.wait().status == IBV_WC_SUCCESS);
    for (size_t index = 0; index < kCount; ++index) {
        REQUIRE(pair.there.words[index] == index + 1);
    }
    CHECK(pair.near.wait().wr_id == 77);
    CHECK(pair.near.stays_quiet());
}

TEST_CASE("a fenced write waits for earlier reads") {
    Pair pair;
    for (uint64_t round = 0; round < 100; ++round) {
        pair.here.words[1] = round + 1;
        REQUIRE(pair.near.try_post(
                    {Work(IBV_WR_RDMA_READ, {pair.here.sge(0, 8)}).at(pair.target).flags(0),
                     Work(IBV_WR_RDMA_WRITE, {pair.here.sge(8, 8)})
                         .at(pair.target)
                         .flags(IBV_SEND_FENCE | IBV_SEND_SIGNALED)}) == 0);
        REQUIRE(pair.near.wait().status == IBV_WC_SUCCESS);
        REQUIRE(pair.here.words[0] == round);
    }
}

TEST_CASE("atomics return the old value") {
    Pair pair;
    const auto apply = [&](ibv_wr_opcode opcode, uint64_t compare_add, uint64_t swap) {
        REQUIRE(pair.near.run(Work(opcode, {pair.here.sge(0, 8)})
                                  .at(pair.target, 8)
                                  .operands(compare_add, swap)) == IBV_WC_SUCCESS);
        return std::pair(pair.here.words[0], pair.there.words[1]);
    };
    using Values = std::pair<uint64_t, uint64_t>;
    pair.there.words[1] = 0xffffffff;
    CHECK(apply(IBV_WR_ATOMIC_FETCH_AND_ADD, 2, 0) == Values(0xffffffff, 0x100000001));
    CHECK(apply(IBV_WR_ATOMIC_CMP_AND_SWP, 1, 9) == Values(0x100000001, 0x100000001));
    CHECK(apply(IBV_WR_ATOMIC_CMP_AND_SWP, 0x100000001, 9) == Values(0x100000001, 9));
}

TEST_CASE("atomics from several processes lose no update") {
    constexpr uint64_t kEach = 300;
    std::list<Child> children;
    for (int index = 0; index < 3; ++index) {
        children.emplace_back([](const Pipe& parent) {
            Node node;
            const Endpoint endpoint(node);
            const Address target = parent.join(endpoint);
            parent.receive<bool>();
            for (uint64_t count = 0; count < kEach; ++count) {
                expect(endpoint.run(Work(IBV_WR_ATOMIC_FETCH_AND_ADD, {node.sge(0, 8)})
                                        .at(target)
                                        .operands(1)) == IBV_WC_SUCCESS,
                       "fetch-and-add");
            }
        });
    }
    Node node;
    std::list<Endpoint> endpoints;
    for (const Child& child : children) {
        child.pipe().join(endpoints.emplace_back(node));
    }
    for (const Child& child : children) {
        child.pipe().send(true);
    }
    for (Child& child : children) {
        REQUIRE(child.succeeds());
    }
    CHECK(node.words[0] == children.size() * kEach);
}

TEST_CASE("RDMA and atomics need nothing from the target process") {
    const Child child([](const Pipe& parent) {
        Node node;
        const Endpoint endpoint(node);
        parent.join(endpoint);
        parent.receive<bool>();
    });
    Node node;
    const Endpoint endpoint(node);
    const Address target = child.pipe().join(endpoint);
    child.stop();
    node.words[0] = 40;
    CHECK(endpoint.run(Work(IBV_WR_RDMA_WRITE, {node.sge(0, 8)}).at(target)) == IBV_WC_SUCCESS);
    CHECK(
        endpoint.run(Work(IBV_WR_ATOMIC_FETCH_AND_ADD, {node.sge(8, 8)}).at(target).operands(2)) ==
        IBV_WC_SUCCESS);
    CHECK(endpoint.run(Work(IBV_WR_RDMA_READ, {node.sge(16, 8)}).at(target)) == IBV_WC_SUCCESS);
    CHECK(node.words[2] == 42);
}

TEST_CASE("a queue pair can be connected to itself") {
    Node node;
    const Endpoint endpoint(node);
    endpoint.connect(endpoint.address());
    node.fill(0, 100, 1);
    REQUIRE(endpoint.run(Work(IBV_WR_RDMA_WRITE, {node.sge(0, 100)}).at(endpoint.address(), 200)) ==
            IBV_WC_SUCCESS);
    CHECK(node.holds(200, 100, 1));
}

TEST_CASE("a region can be addressed by another iova") {
    Pair pair;
    const uint64_t iova = 0x70000000 + pair.there.address() % kPage;
    const auto mr =
        own(ibv_reg_mr_iova2(pair.there.pd.get(), pair.there.bytes(), kPage, iova, kAllAccess));
    pair.target.buffer = iova;
    pair.target.rkey = mr->rkey;
    pair.here.fill(0, 8, 1);
    REQUIRE(pair.near.run(Work(IBV_WR_RDMA_WRITE, {pair.here.sge(0, 8)}).at(pair.target, 16)) ==
            IBV_WC_SUCCESS);
    CHECK(pair.there.holds(16, 8, 1));
}

TEST_CASE("sends wait for receives with no further call from the sender, and hold up a write") {
    Pair pair;
    std::iota(pair.here.words.begin(), pair.here.words.end(), 1);
    pair.near.post(Work(IBV_WR_SEND, {pair.here.sge(0, 8)}));
    pair.near.post(Work(IBV_WR_SEND, {pair.here.sge(8, 8)}));
    pair.near.post(Work(IBV_WR_RDMA_WRITE, {pair.here.sge(16, 8)}).at(pair.target, 16));
    for (size_t index = 0; index < 2; ++index) {
        CHECK(pair.far.stays_quiet());
        CHECK(pair.there.words[2] == 0);
        pair.far.receive({pair.there.sge(8 * index, 8)});
        REQUIRE(pair.far.wait().status == IBV_WC_SUCCESS);
        CHECK(pair.there.words[index] == index + 1);
    }
    CHECK(eventually([&] { return pair.there.words[2] == 3; }));
}

TEST_CASE("a request is retried until the peer reaches RTR") {
    Node node;
    const Endpoint near(node, {.timeout = 16});
    const Endpoint far(node);
    near.connect(far.address());
    far.move_to(IBV_QPS_INIT);
    near.post(Work(IBV_WR_RDMA_WRITE, {}));
    CHECK(near.stays_quiet());
    far.move_to(IBV_QPS_RTR, near.address());
    CHECK(near.wait().status == IBV_WC_SUCCESS);
}

TEST_CASE("queue pairs share an SRQ, which reports its limit once") {
    Node here;
    Node there;
    const auto srq = there.make_srq(8);
    std::list<Endpoint> senders;
    std::list<Endpoint> receivers;
    for (int index = 0; index < 2; ++index) {
        senders.emplace_back(here).connect(
            receivers.emplace_back(there, Shape{.srq = srq.get()}).address());
        receivers.back().connect(senders.back().address());
    }
    for (uint64_t id = 0; id < 4; ++id) {
        receivers.front().receive({there.sge(8 * id, 8)}, id);
    }
    ibv_srq_attr attributes{0, 0, 3};
    REQUIRE(ibv_modify_srq(srq.get(), &attributes, IBV_SRQ_LIMIT) == 0);
    const auto exchange = [&](const Endpoint& sender, const Endpoint& receiver, uint64_t id) {
        REQUIRE(sender.run(Work(IBV_WR_SEND, {here.sge(0, 8)})) == IBV_WC_SUCCESS);
        const ibv_wc got = receiver.wait();
        CHECK(std::tuple(got.wr_id, got.qp_num) == std::tuple(id, receiver.qp->qp_num));
    };
    exchange(senders.back(), receivers.back(), 0);
    CHECK_FALSE(readable(there.context->async_fd, 30ms));
    exchange(senders.front(), receivers.front(), 1);
    CHECK(there.await_event(IBV_EVENT_SRQ_LIMIT_REACHED).element.srq == srq.get());
    exchange(senders.back(), receivers.back(), 2);
    CHECK_FALSE(readable(there.context->async_fd, 30ms));
    CHECK(ibv_destroy_srq(srq.get()) == EBUSY);

    receivers.front().move_to(IBV_QPS_ERR);
    exchange(senders.back(), receivers.back(), 3);
}

TEST_CASE("a datagram lands after 40 bytes, and can be answered from its completion") {
    Pair pair({.type = IBV_QPT_UD});
    ibv_ah_attr route = pair.near.route_to(pair.target);
    route.is_global |= GENERATE(0, 1);
    const auto ah = own(ibv_create_ah(pair.here.pd.get(), &route));
    pair.here.fill(0, 100, 1);
    pair.far.receive({pair.there.sge(0, 30), pair.there.sge(30, 200)});
    REQUIRE(pair.near.run(
                Work(IBV_WR_SEND, {pair.here.sge(0, 100)}).to(ah.get(), pair.target.qp_number)) ==
            IBV_WC_SUCCESS);
    ibv_wc got = pair.far.wait();
    CHECK(std::tuple(got.status, got.byte_len, got.src_qp, (got.wc_flags & IBV_WC_GRH) != 0) ==
          std::tuple(IBV_WC_SUCCESS, kGrhBytes + 100, pair.near.qp->qp_num, route.is_global != 0));
    CHECK(pair.there.holds(kGrhBytes, 100, 1));

    const auto back = own(ibv_create_ah_from_wc(pair.there.pd.get(), &got,
                                                reinterpret_cast<ibv_grh*>(pair.there.bytes()), 1));
    pair.near.receive({pair.here.sge(1000, 200)});
    REQUIRE(pair.far.run(
                Work(IBV_WR_SEND, {pair.there.sge(kGrhBytes, 100)}).to(back.get(), got.src_qp)) ==
            IBV_WC_SUCCESS);
    REQUIRE(pair.near.wait().status == IBV_WC_SUCCESS);
    CHECK(pair.here.holds(1000 + kGrhBytes, 100, 1));
}

TEST_CASE("datagrams without a receive or with a wrong Q_Key vanish") {
    Pair pair({.type = IBV_QPT_UD});
    ibv_ah_attr route = pair.near.route_to(pair.target);
    const auto ah = own(ibv_create_ah(pair.here.pd.get(), &route));
    const auto send = [&](uint32_t size, uint32_t qkey) {
        REQUIRE(pair.near.run(Work(IBV_WR_SEND, {pair.here.sge(0, size)})
                                  .to(ah.get(), pair.target.qp_number, qkey)) == IBV_WC_SUCCESS);
    };
    send(1, kQkey);
    CHECK(pair.far.stays_quiet());
    pair.far.receive({pair.there.sge(0, 100)});
    send(2, kQkey + 1);
    send(3, kQkey);
    CHECK(pair.far.wait().byte_len == kGrhBytes + 3);
}

TEST_CASE("an armed completion queue gives one event, for solicited messages only if asked") {
    const Pair pair;
    ibv_comp_channel* channel = pair.far.channel.get();
    const auto gives_event = [&](unsigned flags, std::chrono::milliseconds patience) {
        pair.far.receive({});
        REQUIRE(pair.near.run(Work(IBV_WR_SEND, {}).flags(flags | IBV_SEND_SIGNALED)) ==
                IBV_WC_SUCCESS);
        pair.far.wait();
        readable(channel->fd, patience);
        ibv_cq* cq = nullptr;
        void* context = nullptr;
        if (ibv_get_cq_event(channel, &cq, &context) != 0) {
            CHECK(errno == EAGAIN);
            return false;
        }
        ibv_ack_cq_events(cq, 1);
        return cq == pair.far.cq.get() && context == &pair.far;
    };
    fcntl(channel->fd, F_SETFL, O_NONBLOCK);
    CHECK_FALSE(gives_event(IBV_SEND_SOLICITED, 30ms));
    ibv_req_notify_cq(pair.far.cq.get(), 0);
    CHECK(gives_event(0, 20s));
    CHECK_FALSE(gives_event(0, 30ms));
    ibv_req_notify_cq(pair.far.cq.get(), 1);
    CHECK_FALSE(gives_event(0, 30ms));
    CHECK(gives_event(IBV_SEND_SOLICITED, 20s));
}

TEST_CASE("a thread that sleeps on the channel misses no message", "[threads]") {
    constexpr uint64_t kCount = 500;
    Pair pair;
    uint64_t in_order = 0;
    pair.far.receive({pair.there.sge(0, 8)});
    std::jthread server([&] {
        for (uint64_t seen = 0; seen < kCount;) {
            ibv_req_notify_cq(pair.far.cq.get(), 0);
            ibv_wc wc{};
            ibv_cq* cq = nullptr;
            void* context = nullptr;
            if (ibv_poll_cq(pair.far.cq.get(), 1, &wc) == 1) {
                in_order += pair.there.words[0] == seen++ ? 1 : 0;
                pair.far.receive({pair.there.sge(0, 8)});
            } else if (readable(pair.far.channel->fd, 20s) &&
                       ibv_get_cq_event(pair.far.channel.get(), &cq, &context) == 0) {
                ibv_ack_cq_events(cq, 1);
            } else {
                return;
            }
        }
    });
    for (uint64_t index = 0; index < kCount; ++index) {
        pair.here.words[0] = index;
        REQUIRE(pair.near.run(Work(IBV_WR_SEND, {pair.here.sge(0, 8)})) == IBV_WC_SUCCESS);
    }
    server.join();
    CHECK(in_order == kCount);
}

TEST_CASE("several threads post to one queue pair and poll one completion queue", "[threads]") {
    constexpr uint64_t kEach = 200;
    constexpr size_t kThreads = 4;
    Pair pair;
    {
        std::list<std::jthread> threads;
        for (size_t index = 0; index < kThreads; ++index) {
            threads.emplace_back([&pair, index] {
                for (uint64_t count = 0; count < kEach; ++count) {
                    pair.near.run(Work(IBV_WR_ATOMIC_FETCH_AND_ADD, {pair.here.sge(8 * index, 8)})
                                      .at(pair.target)
                                      .operands(1));
                }
            });
        }
    }
    CHECK(pair.there.words[0] == kThreads * kEach);
}

TEST_CASE("connections survive fork and system") {
    Pair pair;
    REQUIRE(ibv_is_fork_initialized() == IBV_FORK_UNNEEDED);
    const Child child([](const Pipe& parent) { parent.receive<bool>(); });
    REQUIRE(std::system("true") == 0);
    pair.here.fill(0, 100, 1);
    REQUIRE(pair.near.run(Work(IBV_WR_RDMA_WRITE, {pair.here.sge(0, 100)}).at(pair.target)) ==
            IBV_WC_SUCCESS);
    CHECK(pair.there.holds(0, 100, 1));
}
