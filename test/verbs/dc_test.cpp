// The dynamically connected transport of an mlx5 adapter. libmlx5 writes every WQE and reads every
// CQE here.

#include <dlfcn.h>
#include <infiniband/mlx5dv.h>

#include <catch2/catch.hpp>

#include "rig.hpp"

using namespace rig;

namespace {

constexpr uint64_t kKey = 0xfedc'ba98'7654'3210;
constexpr int kPlace = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
constexpr int kPath = IBV_QP_STATE | IBV_QP_PATH_MTU | IBV_QP_AV;

// A node whose endpoint has a DC queue pair, in RESET, in place of its own.
struct DcEnd {
    DcEnd(mlx5dv_dc_type type, const Shape& shape) : endpoint(node, shape) {
        ibv_qp_init_attr_ex attributes{};
        attributes.qp_type = IBV_QPT_DRIVER;
        attributes.send_cq = attributes.recv_cq = endpoint.cq.get();
        attributes.pd = node.pd.get();
        attributes.comp_mask = IBV_QP_INIT_ATTR_PD;
        mlx5dv_qp_init_attr mlx5{};
        mlx5.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC;
        mlx5.dc_init_attr.dc_type = type;
        if (type == MLX5DV_DCTYPE_DCT) {
            attributes.srq = srq.get();
            mlx5.dc_init_attr.dct_access_key = kKey;
        } else {
            attributes.cap = {shape.depth, 0, 2, 0, shape.inline_bytes};
            attributes.comp_mask |= IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
            attributes.send_ops_flags =
                IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ |
                IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP;
        }
        endpoint.qp = own(mlx5dv_create_qp(node.context.get(), &attributes, &mlx5));
    }

    int modify(ibv_qp_state state, int mask) const {
        ibv_qp_attr attributes = endpoint.step(state, endpoint.address()).first;
        return ibv_modify_qp(endpoint.qp.get(), &attributes, mask);
    }

    Node node;
    Owned<ibv_srq> srq = node.make_srq(16);
    Endpoint endpoint;
};

struct Target : DcEnd {
    Target() : DcEnd(MLX5DV_DCTYPE_DCT, {}) {
        expect(modify(IBV_QPS_INIT, kPlace | IBV_QP_ACCESS_FLAGS) == 0 &&
                   modify(IBV_QPS_RTR, kPath | IBV_QP_MIN_RNR_TIMER) == 0,
               "readying a target");
    }

    Address address() const { return endpoint.address(); }
    void receive(size_t offset, uint32_t length) {
        ibv_sge buffer = node.sge(offset, length);
        ibv_recv_wr request{offset, nullptr, &buffer, 1};
        ibv_recv_wr* refused = nullptr;
        expect(ibv_post_srq_recv(srq.get(), &request, &refused) == 0, "ibv_post_srq_recv");
    }
};

struct Initiator : DcEnd {
    explicit Initiator(const Shape& shape = {.timeout = 8, .retry_count = 2})
        : DcEnd(MLX5DV_DCTYPE_DCI, shape) {
        start();
    }

    void start() const {
        expect(modify(IBV_QPS_INIT, kPlace) == 0 && modify(IBV_QPS_RTR, kPath) == 0,
               "readying an initiator");
        endpoint.move_to(IBV_QPS_RTS);
    }
    void post(const Work& work, const Address& peer, uint64_t key = kKey) const {
        ibv_ah_attr route = endpoint.route_to(peer);
        const auto ah = own(ibv_create_ah(node.pd.get(), &route));
        ibv_qp_ex* qp = ibv_qp_to_qp_ex(endpoint.qp.get());
        const auto& [address, rkey] = work.request.wr.rdma;
        const auto& atomic = work.request.wr.atomic;
        ibv_wr_start(qp);
        qp->wr_id = work.request.wr_id;
        qp->wr_flags = work.request.send_flags;
        switch (work.request.opcode) {
            case IBV_WR_SEND:
                ibv_wr_send(qp);
                break;
            case IBV_WR_RDMA_WRITE:
                ibv_wr_rdma_write(qp, rkey, address);
                break;
            case IBV_WR_RDMA_READ:
                ibv_wr_rdma_read(qp, rkey, address);
                break;
            case IBV_WR_ATOMIC_FETCH_AND_ADD:
                ibv_wr_atomic_fetch_add(qp, atomic.rkey, atomic.remote_addr, atomic.compare_add);
                break;
            default:
                ibv_wr_atomic_cmp_swp(qp, atomic.rkey, atomic.remote_addr, atomic.compare_add,
                                      atomic.swap);
        }
        mlx5dv_wr_set_dc_addr(mlx5dv_qp_ex_from_ibv_qp_ex(qp), ah.get(), peer.qp_number, key);
        ibv_wr_set_sge_list(qp, work.sges.size(), work.sges.data());
        expect(ibv_wr_complete(qp) == 0, "ibv_wr_complete");
    }
    ibv_wc_status run(const Work& work, const Address& peer, uint64_t key = kKey) const {
        post(work, peer, key);
        return endpoint.wait().status;
    }
    ibv_wc_status write_to(const Address& peer, uint64_t key = kKey) {
        return run(Work(IBV_WR_RDMA_WRITE, {node.sge(0, 8)}).at(peer), peer, key);
    }
};

}  // namespace

TEST_CASE("an initiator writes, reads and applies atomics at a target", "[.connectx][dc]") {
    Target target;
    Initiator initiator;
    Node& here = initiator.node;
    const Address peer = target.address();
    here.fill(0, 3 * kPage, 1);
    CHECK(
        initiator.run(
            Work(IBV_WR_RDMA_WRITE, {here.sge(0, 100), here.sge(100, 3 * kPage - 100)}).at(peer, 8),
            peer) == IBV_WC_SUCCESS);
    CHECK(target.node.holds(8, 3 * kPage, 1));
    CHECK(initiator.run(Work(IBV_WR_RDMA_READ, {here.sge(4 * kPage, 3 * kPage)}).at(peer, 8),
                        peer) == IBV_WC_SUCCESS);
    CHECK(here.holds(4 * kPage, 3 * kPage, 1));

    target.node.words[0] = 40;
    CHECK(initiator.run(Work(IBV_WR_ATOMIC_FETCH_AND_ADD, {here.sge(0, 8)}).at(peer).operands(2),
                        peer) == IBV_WC_SUCCESS);
    CHECK(initiator.run(Work(IBV_WR_ATOMIC_CMP_AND_SWP, {here.sge(8, 8)}).at(peer).operands(42, 7),
                        peer) == IBV_WC_SUCCESS);
    CHECK(std::tuple(here.words[0], here.words[1], target.node.words[0]) == std::tuple(40, 42, 7));
}

TEST_CASE("one queue's messages go to several targets, each in its order", "[.connectx][dc]") {
    std::array<Target, 2> targets;
    Initiator initiator;
    const auto length = [](unsigned number) { return 1 + number * 20; };  // some fit a CQE
    for (unsigned number = 0; number < 12; ++number) {
        Target& target = targets[number / 2 % 2];
        target.receive(number * kPage, kPage);
        initiator.node.fill(number * kPage, length(number), number);
        initiator.post(
            Work(IBV_WR_SEND, {initiator.node.sge(number * kPage, length(number))}, number),
            target.address());
    }
    for (unsigned number = 0; number < 12; ++number) {
        Target& target = targets[number / 2 % 2];
        const ibv_wc sent = initiator.endpoint.wait();
        CHECK(std::tuple(sent.status, sent.wr_id) == std::tuple(IBV_WC_SUCCESS, number));
        const ibv_wc got = target.endpoint.wait();
        CHECK(std::tuple(got.status, got.byte_len, got.qp_num) ==
              std::tuple(IBV_WC_SUCCESS, length(number), target.address().qp_number));
        CHECK(target.node.holds(got.wr_id, length(number), number));
    }
}

TEST_CASE("a target without a receive holds up all that is behind the send", "[.connectx][dc]") {
    Target starved;
    const Target other;
    Initiator initiator;
    initiator.post(Work(IBV_WR_SEND, {initiator.node.sge(0, 8)}), starved.address());
    initiator.post(Work(IBV_WR_RDMA_WRITE, {}), other.address());
    CHECK(initiator.endpoint.stays_quiet());
    starved.receive(0, 8);
    CHECK(initiator.endpoint.wait().status == IBV_WC_SUCCESS);
    CHECK(initiator.endpoint.wait().status == IBV_WC_SUCCESS);
    CHECK(Initiator({.rnr_retry = 1}).run(Work(IBV_WR_SEND, {}), starved.address()) ==
          IBV_WC_RNR_RETRY_EXC_ERR);
}

TEST_CASE("a failure ends the initiator, and spares the target", "[.connectx][dc]") {
    Target target;
    Initiator initiator;
    initiator.node.words[0] = 5;
    Address peer = target.address();
    SECTION("a wrong key") {
        CHECK(initiator.write_to(peer, kKey ^ uint64_t{1} << 63) == IBV_WC_RETRY_EXC_ERR);
    }
    SECTION("the number of an RC queue pair") {
        const Pair pair;
        CHECK(initiator.write_to(pair.target, 0) == IBV_WC_RETRY_EXC_ERR);
    }
    SECTION("a target that has gone") {
        peer = Target().address();
        CHECK(initiator.write_to(peer) == IBV_WC_RETRY_EXC_ERR);
    }
    SECTION("a wrong rkey") {
        peer.rkey = target.node.mr->lkey;
        CHECK(initiator.write_to(peer) == IBV_WC_REM_ACCESS_ERR);
    }
    SECTION("a short receive") {
        target.receive(0, 4);
        CHECK(initiator.run(Work(IBV_WR_SEND, {initiator.node.sge(0, 8)}), peer) ==
              IBV_WC_REM_INV_REQ_ERR);
        CHECK(target.endpoint.wait().status == IBV_WC_LOC_LEN_ERR);
    }
    CHECK(initiator.write_to(target.address()) == IBV_WC_WR_FLUSH_ERR);
    CHECK(target.node.words[0] == 0);
    initiator.endpoint.move_to(IBV_QPS_RESET);
    initiator.start();
    CHECK(initiator.write_to(target.address()) == IBV_WC_SUCCESS);
    CHECK(target.node.words[0] == 5);
}

TEST_CASE("a cut link silences DC", "[.connectx][dc]") {
    const Target target;
    Initiator initiator;
    REQUIRE(initiator.write_to(target.address()) == IBV_WC_SUCCESS);
    REQUIRE(reinterpret_cast<int (*)(const char*)>(dlsym(RTLD_DEFAULT, "softhca_fault"))("cut") ==
            0);
    CHECK(initiator.write_to(target.address()) == IBV_WC_RETRY_EXC_ERR);
}

TEST_CASE("DC has its own transitions, and a target is numbered in RTR", "[.connectx][dc]") {
    const DcEnd target(MLX5DV_DCTYPE_DCT, {});
    CHECK(target.modify(IBV_QPS_INIT, kPlace) == EINVAL);
    CHECK(target.modify(IBV_QPS_INIT, kPlace | IBV_QP_ACCESS_FLAGS) == 0);
    CHECK(target.modify(IBV_QPS_RTR, kPath) == EINVAL);
    CHECK(target.endpoint.qp->qp_num == 0);
    CHECK(target.modify(IBV_QPS_RTR, kPath | IBV_QP_MIN_RNR_TIMER) == 0);
    CHECK(target.endpoint.qp->qp_num != 0);
    CHECK(target.modify(IBV_QPS_ERR, IBV_QP_STATE) == EINVAL);

    const DcEnd initiator(MLX5DV_DCTYPE_DCI, {});
    CHECK(initiator.modify(IBV_QPS_INIT, kPlace | IBV_QP_ACCESS_FLAGS) == EINVAL);
    CHECK(initiator.modify(IBV_QPS_INIT, kPlace) == 0);
    CHECK(initiator.modify(IBV_QPS_RTR, kPath | IBV_QP_DEST_QPN) == EINVAL);

    const Setting none("SOFTHCA_NO_DC", "1");
    CHECK_THROWS(Target());
    CHECK_THROWS(Initiator());
}
