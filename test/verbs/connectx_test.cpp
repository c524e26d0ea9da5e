// softhca's ConnectX model, driven as a program that bypasses libmlx5 drives the hardware.

#include <dlfcn.h>
#include <infiniband/mlx5dv.h>
#include <unistd.h>

#include <catch2/catch.hpp>
#include <cstring>
#include <set>

#include "rig.hpp"

using namespace rig;
using Catch::Contains;

namespace {

long hold(bool held) {
    return reinterpret_cast<long (*)(int)>(dlsym(RTLD_DEFAULT, "softhca_hold"))(held ? 1 : 0);
}

mlx5dv_cq queue_of(ibv_cq* cq) {
    mlx5dv_cq queue{};
    mlx5dv_obj object{};
    object.cq = {cq, &queue};
    expect(mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ) == 0, "mlx5dv_init_obj");
    return queue;
}

// The last 64 bytes of the entry at a position.
mlx5_cqe64& cqe_at(const mlx5dv_cq& queue, uint32_t position) {
    char* end =
        static_cast<char*>(queue.buf) + size_t{position % queue.cqe_cnt + 1} * queue.cqe_size;
    return reinterpret_cast<mlx5_cqe64*>(end)[-1];
}

// An RDMA write of 8 bytes, from the start of one node's buffer to the start of the other's.
struct WriteWqe {
    mlx5_wqe_ctrl_seg control;
    mlx5_wqe_raddr_seg remote;
    mlx5_wqe_data_seg data;
    std::array<uint8_t, 80> rest;  // up to two basic blocks

    void set_opcode(uint8_t opcode) { reinterpret_cast<uint8_t*>(this)[3] = opcode; }
    void set_segments(uint8_t count) { reinterpret_cast<uint8_t*>(this)[7] = count; }
    unsigned blocks() const { return (be32toh(control.qpn_ds) & 0x3f) > 4 ? 2 : 1; }
};

// A connection whose near end the test drives itself. The model acts only when it is told to.
struct Direct : Pair {
    explicit Direct(const Shape& shape = {}) : Pair(shape), cq(queue_of(near.cq.get())) {
        mlx5dv_obj object{};
        object.qp = {near.qp.get(), &qp};
        expect(mlx5dv_init_obj(&object, MLX5DV_OBJ_QP) == 0, "mlx5dv_init_obj");
        hold(true);
    }

    WriteWqe next_write() {
        WriteWqe wqe{};
        mlx5dv_set_ctrl_seg(&wqe.control, produced, MLX5_OPCODE_RDMA_WRITE, 0, near.qp->qp_num,
                            MLX5_WQE_CTRL_CQ_UPDATE, 3, 0, 0);
        wqe.remote = {htobe64(target.buffer), htobe32(target.rkey), 0};
        mlx5dv_set_data_seg(&wqe.data, 8, here.mr->lkey, here.address());
        return wqe;
    }

    void store(const WriteWqe& wqe) {
        for (size_t block = 0; block < wqe.blocks(); ++block) {
            std::memcpy(
                static_cast<char*>(qp.sq.buf) + size_t{produced++ % qp.sq.wqe_cnt} * qp.sq.stride,
                reinterpret_cast<const char*>(&wqe) + block * qp.sq.stride, qp.sq.stride);
        }
    }
    void record() const { qp.dbrec[MLX5_SND_DBR] = htobe32(produced); }
    void ring(const WriteWqe& wqe, size_t bytes = 8) {
        std::memcpy(static_cast<char*>(qp.bf.reg) + (rings++ % 2) * qp.bf.size, &wqe, bytes);
    }
    void post(const WriteWqe& wqe, size_t rung_bytes = 8) {
        store(wqe);
        record();
        ring(wqe, rung_bytes);
    }

    // Lets the model do all that it has been asked to. Returns the number of WQEs.
    static long step() {
        const long executed = hold(false);
        hold(true);
        return executed;
    }

    const mlx5_cqe64& take_cqe() {
        const mlx5_cqe64& cqe = cqe_at(cq, consumed);
        expect(cqe.op_own >> 4 != MLX5_CQE_INVALID &&
                   (cqe.op_own & MLX5_CQE_OWNER_MASK) == (consumed / cq.cqe_cnt & 1),
               "owning the next CQE");
        cq.dbrec[0] = htobe32(++consumed);
        return cqe;
    }

    // 0 for success.
    uint8_t run(const WriteWqe& wqe, size_t rung_bytes = 8) {
        post(wqe, rung_bytes);
        step();
        const mlx5_cqe64& cqe = take_cqe();
        return cqe.op_own >> 4 == MLX5_CQE_REQ
                   ? 0
                   : reinterpret_cast<const mlx5_err_cqe&>(cqe).syndrome;
    }

    mlx5dv_qp qp{};
    mlx5dv_cq cq;
    uint16_t produced = 0;
    uint32_t consumed = 0;
    size_t rings = 0;
};

// What the model says of a mistake, which must break the queue pair.
std::string verdict_on(const std::function<void(Direct&)>& mistake) {
    return messages_of([&] {
        Direct direct;
        mistake(direct);
        Direct::step();
        direct.here.await_event(IBV_EVENT_QP_FATAL);
        expect(direct.near.state() == IBV_QPS_ERR && direct.there.words[0] == 0, "stopping");
    });
}

std::string verdict_on_wqe(const std::function<void(WriteWqe&)>& spoil) {
    return messages_of([&] {
        Direct direct;
        WriteWqe wqe = direct.next_write();
        spoil(wqe);
        expect(direct.run(wqe) == MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR, "refusing the WQE");
        expect(direct.run(direct.next_write()) == MLX5_CQE_SYNDROME_WR_FLUSH_ERR, "flushing");
    });
}

// Replaces an endpoint's queue pair.
void recreate(Endpoint& endpoint, ibv_qp_init_attr_ex attributes, uint32_t mlx5_flags = 0) {
    attributes.comp_mask |= IBV_QP_INIT_ATTR_PD;
    attributes.pd = attributes.pd != nullptr ? attributes.pd : endpoint.node.pd.get();
    attributes.send_cq = attributes.recv_cq = endpoint.cq.get();
    attributes.cap = {16, 16, 1, 1, 64};
    attributes.qp_type = IBV_QPT_RC;
    mlx5dv_qp_init_attr mlx5{};
    mlx5.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS;
    mlx5.create_flags = mlx5_flags;
    endpoint.qp = own(mlx5dv_create_qp(endpoint.node.context.get(), &attributes, &mlx5));
}

void recreate_cq(Endpoint& endpoint, uint32_t depth, uint32_t flags) {
    ibv_cq_init_attr_ex attributes{};
    attributes.cqe = depth;
    attributes.comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS;
    attributes.flags = flags;
    endpoint.qp.reset();
    endpoint.cq = own(ibv_cq_ex_to_cq(ibv_create_cq_ex(endpoint.node.context.get(), &attributes)));
}

}  // namespace

TEST_CASE("the model is an mlx5 adapter on a kernel that copies on fork", "[.connectx]") {
    const Pair pair;
    CHECK(mlx5dv_is_supported(pair.here.context->device));
    CHECK(ibv_is_fork_initialized() == IBV_FORK_UNNEEDED);
    CHECK(ibv_query_qp_data_in_order(pair.near.qp.get(), IBV_WR_RDMA_WRITE, 0) == 1);
}

TEST_CASE("a program's own WQEs go round the queues, by doorbell or BlueFlame", "[.connectx]") {
    Direct direct({.depth = 4, .cq_depth = 7});
    const bool blue_flame = GENERATE(false, true);
    for (uint64_t round = 1; round <= 3 * uint64_t{direct.qp.sq.wqe_cnt}; ++round) {
        const uint16_t index = direct.produced;
        WriteWqe wqe = direct.next_write();
        direct.here.words[0] = round;
        if (round % 2 == 0) {  // the pointer, then 24 inline bytes that reach into a second block
            const __be32 count = htobe32(MLX5_INLINE_SEG | 24);
            std::memcpy(wqe.rest.data(), &count, sizeof count);
            std::memcpy(&wqe.rest[sizeof count + 16], &round, sizeof round);
            wqe.set_segments(5);
        }
        REQUIRE(direct.run(wqe, blue_flame ? wqe.blocks() * MLX5_SEND_WQE_BB : 8) == 0);
        const mlx5_cqe64& cqe = cqe_at(direct.cq, direct.consumed - 1);
        CHECK(be16toh(cqe.wqe_counter) == index);
        CHECK(be32toh(cqe.sop_drop_qpn) == (MLX5_OPCODE_RDMA_WRITE << 24 | direct.near.qp->qp_num));
        CHECK(direct.there.words[0] == round);
        CHECK(direct.there.words[3] == round / 2 * 2);
    }
}

TEST_CASE("a NOP completes and moves nothing", "[.connectx]") {
    Direct direct;
    direct.here.words[0] = 1;
    WriteWqe wqe = direct.next_write();
    wqe.set_opcode(MLX5_OPCODE_NOP);
    CHECK(direct.run(wqe) == 0);
    CHECK(direct.there.words[0] == 0);
}

TEST_CASE("nothing is executed without a doorbell", "[.connectx]") {
    Child child([](const Pipe& parent) {
        dup2(parent.fd, STDERR_FILENO);
        Direct direct;
        const WriteWqe wqe = direct.next_write();
        direct.store(wqe);
        direct.record();
        expect(Direct::step() == 0, "waiting for the doorbell");
        hold(false);
        parent.receive<bool>();
        hold(true);
        direct.ring(wqe);
        expect(Direct::step() == 1, "answering the doorbell");
    });
    REQUIRE(readable(child.pipe().fd, 20s));
    child.pipe().send(true);
    CHECK_THAT(child.pipe().read_to_end(), Contains("waited a second for a doorbell"));
    CHECK(child.succeeds());
}

TEST_CASE("mistakes with doorbells and their records break the queue pair", "[.connectx]") {
    CHECK_THAT(verdict_on([](Direct& direct) {
                   const WriteWqe wqe = direct.next_write();
                   direct.store(wqe);
                   direct.ring(wqe);
               }),
               Contains("the doorbell record does not announce"));
    CHECK_THAT(verdict_on([](Direct& direct) {
                   WriteWqe wqe = direct.next_write();
                   wqe.set_segments(5);
                   direct.store(wqe);
                   --direct.produced;
                   direct.record();
                   direct.ring(wqe);
               }),
               Contains("into the middle of a WQE"));
    CHECK_THAT(verdict_on([](Direct& direct) {
                   WriteWqe wqe = direct.next_write();
                   direct.store(wqe);
                   direct.record();
                   wqe.set_opcode(MLX5_OPCODE_SEND);
                   direct.ring(wqe);
               }),
               Contains("not the first 8 bytes"));
    CHECK_THAT(verdict_on([](Direct& direct) {
                   WriteWqe wqe = direct.next_write();
                   direct.here.words[0] = 1;
                   direct.store(wqe);
                   direct.record();
                   wqe.data.byte_count = htobe32(4);
                   direct.ring(wqe, MLX5_SEND_WQE_BB);
               }),
               Contains("BlueFlame register differs"));
    // The blocks of requests that have been executed stay taken until a CQE says so.
    CHECK_THAT(verdict_on([](Direct& direct) {
                   for (uint32_t count = 0; count <= direct.qp.sq.wqe_cnt; ++count) {
                       expect(direct.near.state() == IBV_QPS_RTS, "filling the queue");
                       WriteWqe wqe = direct.next_write();
                       wqe.control.fm_ce_se = 0;
                       direct.post(wqe);
                       Direct::step();
                   }
               }),
               Contains("the send queue is overrun"));
    CHECK_THAT(messages_of([] {
                   Direct direct;
                   WriteWqe wqe = direct.next_write();
                   wqe.control.qpn_ds ^= htobe32(1 << 8);
                   direct.ring(wqe);
                   Direct::step();
               }),
               Contains("does not use that register"));
}

TEST_CASE("a malformed WQE fails in its turn", "[.connectx]") {
    CHECK_THAT(verdict_on_wqe([](WriteWqe& wqe) { wqe.set_opcode(MLX5_OPCODE_TSO); }),
               Contains("does not have its opcode"));
    CHECK_THAT(
        verdict_on_wqe([](WriteWqe& wqe) { wqe.control.opmod_idx_opcode |= htobe32(1 << 24); }),
        Contains("no opcode modifiers"));
    CHECK_THAT(verdict_on_wqe([](WriteWqe& wqe) { wqe.set_segments(1); }),
               Contains("exceed the size"));
    CHECK_THAT(
        verdict_on_wqe([](WriteWqe& wqe) { wqe.data.byte_count = htobe32(MLX5_INLINE_SEG | 13); }),
        Contains("exceed the size"));
    CHECK_THAT(verdict_on_wqe([](WriteWqe& wqe) {
                   wqe.set_opcode(MLX5_OPCODE_RDMA_READ);
                   wqe.data.byte_count = htobe32(MLX5_INLINE_SEG | 8);
               }),
               Contains("only sends and writes"));
}

TEST_CASE("a WQE must state its own index and queue pair", "[.connectx]") {
    const bool wrong_index = GENERATE(false, true);
    CHECK_THAT(messages_of([&] {
                   Direct direct;
                   WriteWqe wqe = direct.next_write();
                   if (wrong_index) {
                       wqe.control.opmod_idx_opcode ^= htobe32(1 << 8);
                   } else {
                       wqe.control.qpn_ds ^= htobe32(1 << 8);
                   }
                   direct.store(wqe);
                   expect(direct.run(direct.next_write()) == MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR,
                          "refusing");
               }),
               Contains(wrong_index ? "another index" : "another queue pair"));
}

TEST_CASE("a data segment of no bytes has 2 GiB", "[.connectx]") {
    Direct direct;
    WriteWqe wqe = direct.next_write();
    wqe.data.byte_count = 0;
    CHECK(direct.run(wqe) == MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR);
}

TEST_CASE("a corrupt receive queue breaks both ends", "[.connectx]") {
    const std::string mistake = GENERATE("overran", "overran an SRQ", "linked");
    CHECK_THAT(
        messages_of([&] {
            Node node;
            const auto srq = node.make_srq(4);
            const Endpoint sender(node);
            const Endpoint receiver(node, {.srq = mistake == "overran" ? nullptr : srq.get()});
            sender.connect(receiver.address());
            receiver.connect(sender.address());
            mlx5dv_qp qp{};
            mlx5dv_srq shared{};
            mlx5dv_obj object{};
            object.qp = {receiver.qp.get(), &qp};
            object.srq = {srq.get(), &shared};
            expect(mlx5dv_init_obj(&object, MLX5DV_OBJ_QP | MLX5DV_OBJ_SRQ) == 0,
                   "mlx5dv_init_obj");
            receiver.receive({});
            receiver.receive({});
            if (mistake == "linked") {
                static_cast<mlx5_wqe_srq_next_seg*>(shared.buf)->next_wqe_index = htobe16(1000);
                expect(sender.run(Work(IBV_WR_SEND, {})) == IBV_WC_SUCCESS, "sending");
            } else {
                *(mistake == "overran" ? &qp.dbrec[MLX5_RCV_DBR] : shared.dbrec) =
                    htobe32(qp.rq.wqe_cnt + 1 + (mistake == "overran" ? 0 : 1000));
            }
            expect(sender.run(Work(IBV_WR_SEND, {})) == IBV_WC_REM_OP_ERR, "refusing");
            expect(node.await_event(IBV_EVENT_QP_FATAL).element.qp == receiver.qp.get(),
                   "naming the queue pair");
        }),
        Contains(mistake.substr(0, 7)));
}

TEST_CASE("the doorbell record of a CQ must follow its consumer", "[.connectx]") {
    SECTION("behind") {
        Direct direct({.cq_depth = 3});
        for (uint32_t count = 0; count < direct.cq.cqe_cnt; ++count) {
            REQUIRE(direct.run(direct.next_write()) == 0);
            direct.cq.dbrec[0] = 0;
        }
        CHECK_THROWS_WITH(direct.run(direct.next_write()), Contains("owning the next CQE"));
        CHECK(direct.here.await_event(IBV_EVENT_CQ_ERR).element.cq == direct.near.cq.get());
        CHECK(eventually([&] { return direct.near.state() == IBV_QPS_ERR; }));
    }
    SECTION("ahead") {
        CHECK_THAT(messages_of([] {
                       const Direct direct;
                       direct.cq.dbrec[0] = htobe32(1);
                       hold(false);
                       direct.here.await_event(IBV_EVENT_CQ_ERR);
                   }),
                   Contains("a CQE that the adapter still owns"));
    }
    SECTION("unless the queue ignores overruns") {
        Node node;
        Endpoint endpoint(node);
        recreate_cq(endpoint, 3, IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN);
        recreate(endpoint, {});
        endpoint.connect(endpoint.address());
        REQUIRE(endpoint.try_post(std::vector(5, Work(IBV_WR_RDMA_WRITE, {}))) == 0);
        hold(false);
        CHECK((cqe_at(queue_of(endpoint.cq.get()), 4).op_own & MLX5_CQE_OWNER_MASK) == 1);
        CHECK(endpoint.state() == IBV_QPS_RTS);
    }
}

TEST_CASE("arming takes the record, the doorbell and the sequence number", "[.connectx]") {
    Direct direct;
    REQUIRE(direct.run(direct.next_write()) == 0);
    // The index is behind that completion, so a sound arming gives an event at once.
    const auto fires = [&](uint32_t sequence, bool rung, std::chrono::milliseconds patience) {
        direct.cq.dbrec[1] = htobe32(sequence << 28);
        if (rung) {
            static_cast<__be64*>(direct.cq.cq_uar)[MLX5_CQ_DOORBELL / sizeof(__be64)] =
                htobe64(uint64_t{sequence} << 60 | direct.cq.cqn);
        }
        Direct::step();
        return readable(direct.near.channel->fd, patience);
    };
    CHECK_FALSE(fires(0, false, 30ms));
    CHECK_FALSE(fires(1, true, 30ms));
    REQUIRE(fires(0, true, 20s));
    ibv_cq* cq = nullptr;
    void* context = nullptr;
    REQUIRE(ibv_get_cq_event(direct.near.channel.get(), &cq, &context) == 0);
    ibv_ack_cq_events(cq, 1);
    CHECK_FALSE(fires(1, true, 30ms));  // one completion gives one event
}

TEST_CASE("a small message is in its CQE and nowhere else, if the queue pair asks", "[.connectx]") {
    const uint32_t most = GENERATE(32, 64);
    const uint32_t length = most + GENERATE(0, 1);
    const bool asked = GENERATE(true, false);
    const bool read = GENERATE(false, true);
    CAPTURE(most, length, asked, read);
    const Setting cqe_size("MLX5_CQE_SIZE", std::to_string(2 * most).c_str());
    Node node;
    Endpoint endpoint(node);
    recreate(
        endpoint, {},
        asked ? MLX5DV_QP_CREATE_ALLOW_SCATTER_TO_CQE : MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE);
    endpoint.connect(endpoint.address());
    node.fill(0, length, 1);
    endpoint.receive({node.sge(kPage, length)});
    endpoint.post(read ? Work(IBV_WR_RDMA_READ, {node.sge(kPage, length)}).at(endpoint.address())
                       : Work(IBV_WR_SEND, {node.sge(0, length)}).flags(0));
    hold(false);
    const bool in_cqe = asked && length <= most;
    const int format = most == 32 ? MLX5_INLINE_SCATTER_32 : MLX5_INLINE_SCATTER_64;
    const mlx5dv_cq queue = queue_of(endpoint.cq.get());
    CHECK((cqe_at(queue, 0).op_own & 0xc) == (in_cqe ? format : 0));
    CHECK((std::memcmp(queue.buf, node.bytes(), length) == 0) == in_cqe);
    CHECK(node.holds(kPage, length, 1) != in_cqe);
    CHECK(endpoint.wait().byte_len == length);
    // For a read, libmlx5 copies from one byte before a long CQE.
    CHECK((node.holds(kPage, length, 1) || (in_cqe && read && most == 64)));
}

TEST_CASE("thread domains have doorbells of their own, for extended queues", "[.connectx]") {
    Node node;
    std::set<void*> registers;
    std::vector<std::pair<ibv_td*, Owned<ibv_pd>>> domains;
    for (uint64_t round = 1; round <= 5; ++round) {
        ibv_td_init_attr none{};
        ibv_parent_domain_init_attr parent{};
        parent.pd = node.pd.get();
        parent.td = ibv_alloc_td(node.context.get(), &none);
        REQUIRE(parent.td != nullptr);
        domains.emplace_back(parent.td, own(ibv_alloc_parent_domain(node.context.get(), &parent)));
        Endpoint endpoint(node);
        recreate_cq(endpoint, 16, IBV_CREATE_CQ_ATTR_SINGLE_THREADED);
        ibv_qp_init_attr_ex attributes{};
        attributes.comp_mask = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        attributes.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE;
        attributes.pd = domains.back().second.get();
        recreate(endpoint, attributes);
        endpoint.connect(endpoint.address());

        ibv_qp_ex* qp = ibv_qp_to_qp_ex(endpoint.qp.get());
        ibv_wr_start(qp);
        qp->wr_id = round;
        qp->wr_flags = IBV_SEND_SIGNALED;
        ibv_wr_rdma_write(qp, node.mr->rkey, node.address());
        ibv_wr_set_inline_data(qp, &round, sizeof round);
        REQUIRE(ibv_wr_complete(qp) == 0);
        auto* cq = reinterpret_cast<ibv_cq_ex*>(endpoint.cq.get());
        ibv_poll_cq_attr plain{};
        REQUIRE(eventually([&] { return ibv_start_poll(cq, &plain) == 0; }));
        CHECK((cq->status == IBV_WC_SUCCESS && cq->wr_id == round && node.words[0] == round));
        ibv_end_poll(cq);

        mlx5dv_qp direct{};
        mlx5dv_obj object{};
        object.qp = {endpoint.qp.get(), &direct};
        REQUIRE(mlx5dv_init_obj(&object, MLX5DV_OBJ_QP) == 0);
        CHECK(registers.insert(direct.bf.reg).second);
    }
    for (auto& [td, pd] : domains) {
        pd.reset();
        CHECK(ibv_dealloc_td(td) == 0);
    }
}

TEST_CASE("the adversary reorders writes only to regions with relaxed ordering",
          "[.connectx][.options]") {
    const Setting adversary("SOFTHCA_ADVERSARIAL", "1");
    Pair pair;
    const auto relaxed = own(ibv_reg_mr(pair.there.pd.get(), pair.there.bytes(), 8,
                                        kAllAccess | IBV_ACCESS_RELAXED_ORDERING));
    pair.here.words[0] = 1;
    pair.here.words[1] = 2;
    const auto overtakes = [&] {
        expect(pair.near.try_post(
                   {Work(IBV_WR_RDMA_WRITE, {pair.here.sge(0, 8)}).at(pair.target).flags(0),
                    Work(IBV_WR_RDMA_WRITE, {pair.here.sge(8, 8)}).at(pair.target)}) == 0,
               "ibv_post_send");
        expect(pair.near.wait().status == IBV_WC_SUCCESS, "writing");
        return pair.there.words[0] == 1;
    };
    for (int round = 0; round < 100; ++round) {
        REQUIRE_FALSE(overtakes());
    }
    pair.target.rkey = relaxed->rkey;
    CHECK(eventually(overtakes));
}
