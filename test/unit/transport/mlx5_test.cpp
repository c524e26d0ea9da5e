// The cases with the tag [mlx5] need `softhca --model connectx`.
#include <dlfcn.h>

#include "support/softhca.hpp"
#include "transport/choice.hpp"
#include "transport/mlx5_transport.hpp"
#include "transport/rig.hpp"

namespace ib_rma {
namespace {

using Catch::Contains;

constexpr size_t kHalf = 4096;

Mlx5InitObject init_object() {
    void* library = dlopen("libmlx5.so.1", RTLD_LAZY | RTLD_NOLOAD);
    REQUIRE(library != nullptr);
    return reinterpret_cast<Mlx5InitObject>(dlsym(library, "mlx5dv_init_obj"));
}

struct LibraryQueuePair : VerbsQueuePair {
    using VerbsQueuePair::VerbsQueuePair;

    std::span<const std::byte> send_queue() const {
        mlx5dv_qp queues{};
        mlx5dv_obj object{};
        object.qp = {handle(), &queues};
        REQUIRE(init_object()(&object, MLX5DV_OBJ_QP) == 0);
        return {static_cast<const std::byte*>(queues.sq.buf),
                size_t{queues.sq.wqe_cnt} * queues.sq.stride};
    }
};

// The WQE that starts at a byte, without its queue pair's number and the bytes that mean nothing:
// those after inline data, and what a fetch-and-add would compare with.
Bytes wqe_at(std::span<const std::byte> queue, size_t start, const WorkRequest& work) {
    const auto at = [&](size_t offset) { return queue[(start + offset) % queue.size()]; };
    const size_t padding = work.is_inline ? (0 - (work.local[0].length + 4)) % 16 : 0;
    Bytes bytes(static_cast<size_t>(at(7)) * 16 - padding);
    for (size_t offset = 0; offset < bytes.size(); ++offset) {
        bytes[offset] =
            (offset >= 4 && offset < 7) || (work.opcode == Opcode::kFetchAdd && offset / 8 == 5)
                ? std::byte{}
                : at(offset);
    }
    return bytes;
}

// It reads the first half of the memory, and writes the second.
struct RandomRequest {
    RandomRequest(std::mt19937& random, const PinnedBuffer& memory, uint32_t max_inline) {
        constexpr std::array kOpcodes{Opcode::kSend, Opcode::kWrite, Opcode::kRead,
                                      Opcode::kCompareSwap, Opcode::kFetchAdd};
        work.opcode = kOpcodes[random() % kOpcodes.size()];
        const bool is_atomic = work.opcode >= Opcode::kCompareSwap;
        const bool fetches = work.opcode >= Opcode::kRead;
        work.is_inline = !fetches && random() % 2 == 0;
        const size_t least = work.opcode == Opcode::kWrite ? 0 : 1;
        pieces.resize(is_atomic || work.is_inline ? 1 : least + random() % (kMaxSge + 1 - least));
        for (Sge& piece : pieces) {
            const uint32_t length =
                random() % 2 == 0 ? 24 : 1 + random() % (work.is_inline ? max_inline : 100);
            piece = {address_of(memory.data()) + (fetches ? kHalf : 0) + random() % 256 * 8,
                     is_atomic ? 8 : length, memory.lkey()};
        }
        work.local = pieces;
        work.remote = {address_of(memory.data()) + kHalf + random() % 256 * 8, memory.rkey()};
        work.compare_or_add = uint64_t{random()} << 32 | random();
        work.swap = uint64_t{random()} << 32 | random();
    }

    std::vector<Sge> pieces;
    WorkRequest work;
};

TEST_CASE("work requests have the bytes that libmlx5 gives them", "[.][mlx5]") {
    const ScopedVariable entries("MLX5_CQE_SIZE", GENERATE("64", "128"));
    const Adapter adapter;
    const PinnedBuffer memory(adapter, 2 * kHalf, Access::kAll);
    std::ranges::copy(pattern(kHalf, 1), memory.data());
    Mlx5Interface direct(adapter, interface_config(8), nullptr, init_object());
    VerbsInterface verbs(adapter, interface_config(8), nullptr);
    Mlx5QueuePair ours(direct);
    LibraryQueuePair theirs(verbs);
    ours.connect(adapter.address(), ours.address());
    theirs.connect(adapter.address(), theirs.address());
    REQUIRE(ours.send_queue().size() == theirs.send_queue().size());

    std::mt19937 random(1);  // NOLINT(cert-msc*): seeded on purpose
    std::array<std::vector<Bytes>, 2> received;
    size_t start = 0;
    int wrapped = 0;
    // Sequence numbers wrap too.
    for (uint32_t sequence = UINT32_MAX - 999; sequence != 1000; sequence += 2) {
        const std::array<RandomRequest, 2> pair{
            {{random, memory, ours.max_inline()}, {random, memory, ours.max_inline()}}};
        const std::array chain{pair[0].work, pair[1].work};
        const auto post = [&, is_chained = random() % 2 == 0](auto& qp) {
            const WorkRequest& first = chain[0];
            if (is_chained) {
                return qp.post_chain(chain, sequence, true);
            }
            const bool is_short = first.is_inline && first.local[0].length % 8 == 0;
            REQUIRE((is_short ? qp.post_inline(
                                    first.opcode,
                                    {to_pointer(first.local[0].address), first.local[0].length},
                                    first.remote)
                              : qp.post_chain({&first, 1}, 0, false)) == 0);
            return qp.post_chain({&chain[1], 1}, sequence, true);
        };
        REQUIRE((post(ours) == 0 && post(theirs) == 0));
        for (const WorkRequest& work : chain) {
            const Bytes wqe = wqe_at(ours.send_queue(), start, work);
            REQUIRE((wqe == wqe_at(theirs.send_queue(), start, work)));
            wrapped +=
                start % ours.send_queue().size() + wqe.size() > ours.send_queue().size() ? 1 : 0;
            start += round_up(wqe.size(), Mlx5QueuePair::kBlock);
        }
        for (const WorkCompletion& done :
             {await_send(direct, received[0]), await_send(verbs, received[1])}) {
            REQUIRE((done.status == 0 && done.is_signalled && done.sequence == sequence));
        }
    }
    CHECK(wrapped > 10);
    REQUIRE(received[0].size() > 300);
    CHECK((received[0] == received[1]));
}

TEST_CASE("a request that fails flushes the rest, and tells which were signalled", "[.][mlx5]") {
    const Adapter adapter;
    const PinnedBuffer memory(adapter, kHalf, Access::kAll);
    Mlx5Interface direct(adapter, interface_config(128), nullptr, init_object());
    Mlx5QueuePair qp(direct);
    CHECK(qp.send_queue().size() == 32 * kKiB);
    qp.connect(adapter.address(), qp.address());
    const Sge piece{address_of(memory.data()), 8, memory.lkey()};
    const WorkRequest beyond{Opcode::kWrite,
                             false,
                             {&piece, 1},
                             {address_of(memory.data()) + memory.size(), memory.rkey()}};
    std::vector<Bytes> received;
    qp.post_chain({&beyond, 1}, 1, false);
    const WorkCompletion first = await_send(direct, received);
    CHECK((first.status == IBV_WC_REM_ACCESS_ERR && !first.is_signalled &&
           first.qpn == qp.address().qpn));
    qp.post_chain(std::array{beyond, beyond}, 3, true);
    const WorkCompletion second = await_send(direct, received);
    CHECK((second.status == IBV_WC_WR_FLUSH_ERR && !second.is_signalled));
    const WorkCompletion third = await_send(direct, received);
    CHECK((third.status == IBV_WC_WR_FLUSH_ERR && third.is_signalled && third.sequence == 3));
}

Settings with_transport(TransportChoice transport) {
    Settings settings;
    settings.transport = transport;
    return settings;
}

TEST_CASE("an mlx5 adapter is driven directly, unless the setting says verbs", "[.][mlx5]") {
    const TransportChoice wish =
        GENERATE(TransportChoice::kAuto, TransportChoice::kMlx5, TransportChoice::kVerbs);
    FakeJob job(2, with_transport(wish));
    for (int round = 0; round < 600; ++round) {
        const Bytes data = pattern(round * round / 16, round);
        job.send(0, 1, 0, data);
        REQUIRE((job.wait(job.receive(1, 0, 0, data.size())).data == data));
    }
    const Counters counters = job.counters(0);
    CHECK(counters.doorbells >= 600);
    CHECK(counters.mlx5_doorbells == (wish == TransportChoice::kVerbs ? 0 : counters.doorbells));
    CHECK(job.process(0).fabric.fallback_reason().empty());
}

TEST_CASE("a self-test that fails leaves verbs, or an error if mlx5 is demanded", "[.][mlx5]") {
    const Adapter adapter;
    softhca::plan_failure("ibv_modify_qp@2");
    const auto transport = choose_transport(adapter, TransportChoice::kAuto);
    CHECK_THAT(transport->fallback_reason,
               Contains("direct mlx5 path") && Contains("connect a queue pair"));
    CHECK(transport->open_interface(interface_config(8))->implementation() ==
          Implementation::kVerbs);
    softhca::plan_failure("ibv_modify_qp@2");
    CHECK_THROWS_WITH(choose_transport(adapter, TransportChoice::kMlx5),
                      Contains("Unset MPIR_CVAR_CH4_IB_RMA_TRANSPORT"));
    softhca::plan_failure(nullptr);
}

TEST_CASE("any other adapter gets verbs, and cannot be forced", "[transport]") {
    const Adapter adapter;
    const auto transport = choose_transport(adapter, TransportChoice::kAuto);
    CHECK(transport->fallback_reason.empty());
    CHECK(transport->open_interface(interface_config(8))->implementation() ==
          Implementation::kVerbs);
    CHECK_THROWS_WITH(choose_transport(adapter, TransportChoice::kMlx5),
                      Contains("is no mlx5 adapter"));
}

}  // namespace
}  // namespace ib_rma
