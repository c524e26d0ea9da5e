// What every adapter refuses. Tests tagged [.softhca] are rules of hardware that Soft-RoCE lets
// pass.

#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <catch2/catch.hpp>
#include <thread>

#include "rig.hpp"

using namespace rig;

namespace {

constexpr Shape kImpatient{.timeout = 10, .retry_count = 1};

// 0 if the range can be registered.
int registration_error(const Node& node, void* start, size_t bytes, int access) {
    const Owned<ibv_mr> mr(ibv_reg_mr(node.pd.get(), start, bytes, access));
    return mr ? 0 : errno;
}

void drop_capabilities() {
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
    expect(syscall(SYS_capset, &header, none.data()) == 0, "capset");
}

}  // namespace

TEST_CASE("registration refuses what cannot be pinned") {
    const Node node;
    auto* pages = static_cast<char*>(
        mmap(nullptr, 4 * kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(pages + kPage, kPage, PROT_READ);
    munmap(pages + 2 * kPage, kPage);
    CHECK(registration_error(node, pages, 4 * kPage, 0) == EFAULT);
    CHECK(registration_error(node, pages, kPage, kAllAccess) == 0);
    CHECK(registration_error(node, pages, kPage + 1, IBV_ACCESS_LOCAL_WRITE) == EFAULT);
    CHECK(registration_error(node, pages, 2 * kPage, IBV_ACCESS_REMOTE_READ) == 0);
    CHECK(registration_error(node, pages, kPage, IBV_ACCESS_REMOTE_WRITE) == EINVAL);
    munmap(pages, 2 * kPage);
    munmap(pages + 3 * kPage, kPage);
}

TEST_CASE("every registration counts against the limit on locked memory") {
    Child child([](const Pipe& parent) {
        drop_capabilities();
        const rlimit limit{16 * kPage, 16 * kPage};
        expect(setrlimit(RLIMIT_MEMLOCK, &limit) == 0, "setrlimit");
        Node node(6 * kPage);
        auto second = own(ibv_reg_mr(node.pd.get(), node.bytes(), 6 * kPage, 0));
        parent.send(registration_error(node, node.bytes(), 6 * kPage, 0));
        second.reset();
        parent.send(registration_error(node, node.bytes(), 6 * kPage, 0));
    });
    CHECK(child.pipe().receive<int>() == ENOMEM);
    CHECK(child.pipe().receive<int>() == 0);
    CHECK(child.succeeds());
}

TEST_CASE("a remote access needs key, domain, bounds and rights") {
    Pair pair;
    const ibv_wr_opcode opcode =
        GENERATE(IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD);
    const std::string fault = GENERATE("stale key", "domain", "below", "above", "rights");
    CAPTURE(opcode, fault);
    const auto other_pd = own(ibv_alloc_pd(pair.there.context.get()));
    auto mr = own(ibv_reg_mr(fault == "domain" ? other_pd.get() : pair.there.pd.get(),
                             pair.there.bytes(8), 12,
                             fault == "rights" ? IBV_ACCESS_LOCAL_WRITE : kAllAccess));
    pair.target.rkey = mr->rkey;
    if (fault == "stale key") {
        mr.reset();
    }
    const size_t offset = fault == "below" ? 0 : fault == "above" ? 16 : 8;
    pair.here.fill(0, 8, 1);
    CHECK(pair.near.run(Work(opcode, {pair.here.sge(0, 8)}).at(pair.target, offset).operands(1)) ==
          IBV_WC_REM_ACCESS_ERR);
    CHECK(pair.there.words[offset / 8] == 0);
    CHECK(pair.near.state() == IBV_QPS_ERR);
    CHECK(eventually([&] { return pair.far.state() == IBV_QPS_ERR; }));
}

TEST_CASE("a local buffer needs key and bounds") {
    Pair pair;
    const auto small = own(ibv_reg_mr(pair.here.pd.get(), pair.here.bytes(), 100, 0));
    const auto status_with = [&](uint32_t length, uint32_t lkey) {
        return pair.near.run(
            Work(IBV_WR_RDMA_WRITE, {{pair.here.address(), length, lkey}}).at(pair.target));
    };
    SECTION("bounds") {
        CHECK(status_with(101, small->lkey) == IBV_WC_LOC_PROT_ERR);
    }
    SECTION("key") {
        // The second is Soft-RoCE's answer.
        const ibv_wc_status status = status_with(8, small->lkey ^ 0x5500);
        CHECK((status == IBV_WC_LOC_PROT_ERR || status == IBV_WC_LOC_QP_OP_ERR));
    }
}

TEST_CASE("a read needs a writable local buffer") {
    Pair pair;
    const auto read_only = own(ibv_reg_mr(pair.here.pd.get(), pair.here.bytes(), 100, 0));
    CHECK(pair.near.run(Work(IBV_WR_RDMA_READ, {{pair.here.address(), 8, read_only->lkey}})
                            .at(pair.target)) == IBV_WC_LOC_PROT_ERR);
}

TEST_CASE("the responder's access flags bind") {
    Pair pair({.access = IBV_ACCESS_REMOTE_READ});
    CHECK(pair.near.run(Work(IBV_WR_RDMA_READ, {pair.here.sge(0, 8)}).at(pair.target)) ==
          IBV_WC_SUCCESS);
    CHECK(pair.near.run(Work(IBV_WR_RDMA_WRITE, {pair.here.sge(0, 8)}).at(pair.target)) ==
          IBV_WC_REM_INV_REQ_ERR);
}

TEST_CASE("an atomic must be aligned") {
    Pair pair;
    Work work = Work(IBV_WR_ATOMIC_FETCH_AND_ADD, {pair.here.sge(0, 8)}).at(pair.target, 4);
    // Soft-RoCE's driver objects when it is posted, and hardware in the completion.
    CHECK((pair.near.try_post({work.operands(1)}) != 0 ||
           pair.near.wait().status == IBV_WC_REM_INV_REQ_ERR));
    CHECK(pair.there.words[0] == 0);
}

TEST_CASE("a message longer than its receive fails at both ends") {
    Pair pair;
    pair.far.receive({pair.there.sge(0, 8)}, 4);
    pair.here.fill(0, 9, 1);
    CHECK(pair.near.run(Work(IBV_WR_SEND, {pair.here.sge(0, 9)})) != IBV_WC_SUCCESS);
    const ibv_wc got = pair.far.wait();
    CHECK(got.wr_id == 4);
    CHECK(got.status != IBV_WC_SUCCESS);
    CHECK(pair.there.words[1] == 0);
}

TEST_CASE("a receive needs a valid key") {
    Pair pair;
    pair.far.receive({{pair.there.address(), 8, pair.there.mr->lkey ^ 0x5500}});
    CHECK(pair.near.run(Work(IBV_WR_SEND, {pair.here.sge(0, 8)})) == IBV_WC_REM_OP_ERR);
    CHECK(pair.far.wait().status != IBV_WC_SUCCESS);
}

TEST_CASE("after a failure everything is flushed in order, signaled or not") {
    Pair pair;
    Address wrong = pair.target;
    wrong.rkey ^= 0x5500;
    pair.here.fill(0, 8, 1);
    const std::vector buffer{pair.here.sge(0, 8)};
    REQUIRE(pair.near.try_post({Work(IBV_WR_RDMA_WRITE, buffer, 0).at(pair.target),
                                Work(IBV_WR_RDMA_WRITE, buffer, 1).at(wrong).flags(0),
                                Work(IBV_WR_RDMA_WRITE, buffer, 2).at(pair.target, 8).flags(0)}) ==
            0);
    uint64_t id = 0;
    for (const ibv_wc_status status :
         {IBV_WC_SUCCESS, IBV_WC_REM_ACCESS_ERR, IBV_WC_WR_FLUSH_ERR}) {
        const ibv_wc wc = pair.near.wait();
        CHECK(std::tuple(wc.wr_id, wc.status) == std::tuple(id++, status));
    }
    CHECK(pair.there.holds(0, 8, 1));
    CHECK(pair.there.words[1] == 0);
    CHECK(pair.near.run(Work(IBV_WR_SEND, {})) == IBV_WC_WR_FLUSH_ERR);
}

TEST_CASE("ERR flushes receives, and RESET makes a queue pair usable again") {
    const Pair pair;
    pair.far.receive({}, 5);
    pair.far.move_to(IBV_QPS_ERR);
    const ibv_wc flushed = pair.far.wait();
    CHECK(std::tuple(flushed.wr_id, flushed.status) == std::tuple(5, IBV_WC_WR_FLUSH_ERR));
    pair.near.move_to(IBV_QPS_RESET);
    pair.far.move_to(IBV_QPS_RESET);
    pair.near.connect(pair.target);
    pair.far.connect(pair.near.address());
    pair.far.receive({}, 6);
    CHECK(pair.near.run(Work(IBV_WR_SEND, {})) == IBV_WC_SUCCESS);
    CHECK(pair.far.wait().wr_id == 6);
}

TEST_CASE("a send gives up when its RNR retries are spent") {
    const Pair pair({.rnr_retry = static_cast<uint8_t>(GENERATE(0, 3))});
    CHECK(pair.near.run(Work(IBV_WR_SEND, {})) == IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST_CASE("retries run out when the peer queue pair cannot answer") {
    Pair pair(kImpatient);
    SECTION("destroyed") {
        pair.far.qp.reset();
    }
    SECTION("in ERR") {
        pair.far.move_to(IBV_QPS_ERR);
    }
    SECTION("not yet in RTR") {
        pair.far.move_to(IBV_QPS_RESET);
        pair.far.move_to(IBV_QPS_INIT);
    }
    SECTION("expecting another PSN") {
        pair.far.move_to(IBV_QPS_RESET);
        pair.far.connect(pair.near.address(), [](ibv_qp_attr& step) { step.rq_psn -= 1000; });
    }
    CHECK(pair.near.run(Work(IBV_WR_RDMA_WRITE, {})) == IBV_WC_RETRY_EXC_ERR);
}

TEST_CASE("retries run out when the peer process is killed") {
    Child child([](const Pipe& parent) {
        Node node;
        const Endpoint endpoint(node);
        parent.join(endpoint);
        parent.receive<bool>();
    });
    Node node;
    const Endpoint endpoint(node, {.timeout = 14, .retry_count = 2});
    child.pipe().join(endpoint);
    SECTION("before the request") {
        child.kill();
        endpoint.post(Work(IBV_WR_RDMA_WRITE, {}));
    }
    SECTION("while a send waits for a receive") {
        endpoint.post(Work(IBV_WR_SEND, {}));
        CHECK(endpoint.stays_quiet());
        child.kill();
    }
    CHECK(endpoint.wait().status == IBV_WC_RETRY_EXC_ERR);
}

TEST_CASE("a transition takes all its attributes and no others") {
    Node node;
    const Endpoint endpoint(node, {.type = GENERATE(IBV_QPT_RC, IBV_QPT_UD)});
    const auto refused = [&](ibv_qp_state state, int toggled) {
        auto [attributes, mask] = endpoint.step(state, endpoint.address());
        return ibv_modify_qp(endpoint.qp.get(), &attributes, mask ^ toggled) == EINVAL;
    };
    CHECK(refused(IBV_QPS_RTR, 0));
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
        const int mask = endpoint.step(state, {}).second;
        for (int bit = IBV_QP_STATE << 1; bit <= mask; bit <<= 1) {
            CAPTURE(state, bit);
            CHECK(((mask & bit) == 0 || refused(state, bit)));
        }
        CHECK(refused(state, state == IBV_QPS_RTS ? IBV_QP_RQ_PSN : IBV_QP_SQ_PSN));
        endpoint.move_to(state, endpoint.address());
        CHECK(endpoint.state() == state);
    }
}

TEST_CASE("capacities beyond the device's are refused") {
    Node node;
    ibv_device_attr device{};
    REQUIRE(ibv_query_device(node.context.get(), &device) == 0);
    CHECK_THROWS(Endpoint(node, {.depth = device.max_qp_wr + 1U}));
    CHECK_THROWS(Endpoint(node, {.cq_depth = device.max_cqe + 1}));
    CHECK_THROWS(Endpoint(node, {.inline_bytes = 100000}));
    CHECK_THROWS(node.make_srq(device.max_srq_wr + 1));
}

TEST_CASE("requests beyond the queue pair's capacities are refused") {
    Pair pair({.depth = 7});
    const ibv_qp_cap& granted = pair.near.granted;
    CHECK(pair.near.try_post({Work(IBV_WR_SEND, {pair.here.sge(0, granted.max_inline_data + 1)})
                                  .flags(IBV_SEND_INLINE)}) != 0);
    CHECK(pair.near.try_post({Work(
              IBV_WR_SEND, std::vector(granted.max_send_sge + 1, pair.here.sge(0, 1)))}) != 0);
    CHECK(pair.near.try_receive(std::vector(granted.max_recv_sge + 1, pair.here.sge(0, 1))) != 0);
    for (uint32_t index = 0; index < granted.max_recv_wr; ++index) {
        pair.near.receive({});
    }
    for (uint32_t index = 0; index < granted.max_send_wr; ++index) {
        pair.near.post(Work(IBV_WR_SEND, {}));
    }
    CHECK(pair.near.try_receive({}) != 0);
    CHECK(pair.near.try_post({Work(IBV_WR_SEND, {})}) != 0);
}

TEST_CASE("a completion queue that overruns raises an event") {
    const Pair pair({.cq_depth = 3});
    // An mlx5 queue has one entry more than it admits to.
    REQUIRE(pair.near.try_post(std::vector(pair.near.cq->cqe + 2, Work(IBV_WR_RDMA_WRITE, {}))) ==
            0);
    CHECK(pair.here.await_event(IBV_EVENT_CQ_ERR).element.cq == pair.near.cq.get());
}

TEST_CASE("objects in use cannot be destroyed") {
    const Pair pair;
    CHECK(ibv_destroy_cq(pair.near.cq.get()) == EBUSY);
    CHECK(ibv_destroy_comp_channel(pair.near.channel.get()) == EBUSY);
    CHECK(ibv_dealloc_pd(pair.here.pd.get()) == EBUSY);
}

TEST_CASE("destruction waits until events are acknowledged", "[threads]") {
    Pair pair;
    ibv_req_notify_cq(pair.near.cq.get(), 0);
    pair.near.post(Work(IBV_WR_RDMA_WRITE, {}));
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    REQUIRE(ibv_get_cq_event(pair.near.channel.get(), &cq, &context) == 0);
    pair.near.qp.reset();
    std::atomic<bool> destroyed{false};
    std::jthread destroyer([&] {
        pair.near.cq.reset();
        destroyed = true;
    });
    std::this_thread::sleep_for(50ms);
    REQUIRE_FALSE(destroyed);
    ibv_ack_cq_events(cq, 1);
    CHECK(eventually([&] { return destroyed.load(); }));
}

TEST_CASE("only polling frees slots", "[.softhca][generic]") {
    const Pair pair({.depth = 4});
    for (int index = 0; index < 4; ++index) {
        pair.far.receive({});
        pair.near.post(Work(IBV_WR_SEND, {}).flags(index == 2 ? IBV_SEND_SIGNALED : 0));
    }
    std::this_thread::sleep_for(30ms);
    CHECK(pair.near.try_post({Work(IBV_WR_SEND, {})}) == ENOMEM);
    CHECK(pair.far.try_receive({}) == ENOMEM);
    pair.near.wait();
    pair.far.wait();
    CHECK(pair.near.try_post(std::vector(3, Work(IBV_WR_RDMA_WRITE, {}))) == 0);
    CHECK(pair.near.try_post({Work(IBV_WR_SEND, {})}) == ENOMEM);
    CHECK(pair.far.try_receive({}) == 0);
    CHECK(pair.far.try_receive({}) == ENOMEM);
}

TEST_CASE("nothing can be posted too early", "[.softhca][generic]") {
    Node node;
    const Endpoint endpoint(node);
    CHECK(endpoint.try_receive({}) == EINVAL);
    endpoint.move_to(IBV_QPS_INIT);
    endpoint.move_to(IBV_QPS_RTR, endpoint.address());
    CHECK(endpoint.try_post({Work(IBV_WR_SEND, {})}) == EINVAL);
}

TEST_CASE("the two ends of a connection must agree", "[.softhca]") {
    Pair pair(kImpatient);
    const Work read = Work(IBV_WR_RDMA_READ, {pair.here.sge(0, 1000)}).at(pair.target);
    const auto status_with = [&](const std::function<void(ibv_qp_attr&)>& adjust) {
        pair.far.move_to(IBV_QPS_RESET);
        pair.far.connect(pair.near.address(), adjust);
        return pair.near.run(read);
    };
    SECTION("path MTU") {
        CHECK(status_with([](auto& step) { step.path_mtu = IBV_MTU_256; }) ==
              IBV_WC_REM_INV_REQ_ERR);
    }
    SECTION("read depth") {
        CHECK(status_with([](auto& step) { step.max_dest_rd_atomic = 0; }) ==
              IBV_WC_REM_INV_REQ_ERR);
    }
    SECTION("QP number") {
        CHECK(status_with([](auto& step) { ++step.dest_qp_num; }) == IBV_WC_RETRY_EXC_ERR);
    }
    SECTION("LID, or RoCE version") {
        CHECK(status_with([](auto& step) {
                  ++step.ah_attr.dlid;
                  step.ah_attr.grh.sgid_index ^= 1;
              }) == IBV_WC_RETRY_EXC_ERR);
    }
}

TEST_CASE("an lkey is not an rkey, and the responder hears of the attempt", "[.softhca]") {
    Pair pair;
    pair.target.rkey = pair.there.mr->lkey;
    CHECK(pair.near.run(Work(IBV_WR_RDMA_WRITE, {pair.here.sge(0, 8)}).at(pair.target)) ==
          IBV_WC_REM_ACCESS_ERR);
    CHECK(pair.there.await_event(IBV_EVENT_QP_ACCESS_ERR).element.qp == pair.far.qp.get());
}

TEST_CASE("a queue pair on an SRQ announces its last receive", "[.softhca]") {
    Node node;
    const auto srq = node.make_srq(4);
    const Endpoint endpoint(node, {.srq = srq.get()});
    endpoint.connect(endpoint.address());
    endpoint.move_to(IBV_QPS_ERR);
    CHECK(node.await_event(IBV_EVENT_QP_LAST_WQE_REACHED).element.qp == endpoint.qp.get());
}

TEST_CASE("an overrun ends the queue pair", "[.softhca][generic]") {
    const Pair pair({.cq_depth = 1});
    REQUIRE(pair.near.try_post(std::vector(2, Work(IBV_WR_RDMA_WRITE, {}))) == 0);
    CHECK(pair.here.await_event(IBV_EVENT_QP_FATAL).element.qp == pair.near.qp.get());
    pair.near.wait();
    ibv_wc wc{};
    CHECK(ibv_poll_cq(pair.near.cq.get(), 1, &wc) < 0);
}

TEST_CASE("destroying a queue pair removes its completions and unread events", "[.softhca]") {
    Node node;
    const auto srq = node.make_srq(1);
    Endpoint endpoint(node, {.srq = srq.get()});
    endpoint.connect(endpoint.address());
    endpoint.receive({});
    ibv_req_notify_cq(endpoint.cq.get(), 0);
    endpoint.post(Work(IBV_WR_SEND, {}));
    REQUIRE(readable(endpoint.channel->fd, 20s));
    endpoint.move_to(IBV_QPS_ERR);
    endpoint.qp.reset();
    CHECK(endpoint.stays_quiet());
    CHECK_FALSE(readable(node.context->async_fd, 0ms));
    CHECK(endpoint.try_receive({}) == 0);
}
