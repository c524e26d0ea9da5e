// The cases with the tag [mlx5] need `softhca --model connectx`.
#include <dlfcn.h>

#include "support/softhca.hpp"
#include "transport/choice.hpp"
#include "transport/implementations.hpp"
#include "transport/rig.hpp"

namespace ib_rma {
namespace {

using Catch::Contains;

constexpr size_t kHalf = 4096;

constexpr uint64_t kKey = 0x0123'4567'89ab'cdef;

template <class Function>
Function* from_libmlx5(const char* name) {
    void* library = dlopen("libmlx5.so.1", RTLD_LAZY | RTLD_NOLOAD);
    REQUIRE(library != nullptr);
    return reinterpret_cast<Function*>(dlsym(library, name));
}
#define LIBMLX5(name) from_libmlx5<decltype(name)>(#name)

Mlx5InitObject init_object() {
    return LIBMLX5(mlx5dv_init_obj);
}

InterfaceConfig with_dc(InterfaceConfig config = interface_config(8)) {
    config.dc_key = kKey;
    return config;
}

struct LibraryQueuePair : VerbsQueuePair {
    explicit LibraryQueuePair(VerbsInterface& interface) : VerbsQueuePair(interface) {}
    LibraryQueuePair(VerbsInterface& interface, CreatedQueuePair created)
        : VerbsQueuePair(interface, std::move(created)) {}

    std::span<const std::byte> send_queue() const {
        mlx5dv_qp queues{};
        mlx5dv_obj object{};
        object.qp = {handle(), &queues};
        REQUIRE(init_object()(&object, MLX5DV_OBJ_QP) == 0);
        return {static_cast<const std::byte*>(queues.sq.buf),
                size_t{queues.sq.wqe_cnt} * queues.sq.stride};
    }
};

struct LibraryDcInterface : VerbsInterface {
    explicit LibraryDcInterface(const Adapter& adapter)
        : VerbsInterface(adapter, interface_config(8), nullptr),
          target(adapter.create_dc_target(LIBMLX5(mlx5dv_create_qp), cq().get(), srq(), kKey)) {}

    CreatedQueuePair create_dci() const {
        return adapter().create_dc_initiator(LIBMLX5(mlx5dv_create_qp), queue_pair_config(), 18);
    }

    QueuePairHandle target;
};

// libmlx5 posts to DC only through its newer functions.
struct LibraryDcInitiator : LibraryQueuePair {
    LibraryDcInitiator(LibraryDcInterface& interface, ibv_ah* route)
        : LibraryQueuePair(interface, interface.create_dci()),
          route(route),
          target(interface.target->qp_num) {}

    int post_chain(std::span<const WorkRequest> chain, uint32_t sequence, bool signalled) override {
        ibv_qp_ex* qp = ibv_qp_to_qp_ex(handle());
        ibv_wr_start(qp);
        for (const WorkRequest& work : chain) {
            const bool signals = signalled && &work == &chain.back();
            qp->wr_id = uint64_t{sequence} << 32 | (signals ? 3 : 1);
            qp->wr_flags =
                (signals ? IBV_SEND_SIGNALED : 0) | (work.is_solicited ? IBV_SEND_SOLICITED : 0);
            const auto [address, rkey] = work.remote;
            switch (work.opcode) {
                case Opcode::kSend:
                    ibv_wr_send(qp);
                    break;
                case Opcode::kWrite:
                    ibv_wr_rdma_write(qp, rkey, address);
                    break;
                case Opcode::kRead:
                    ibv_wr_rdma_read(qp, rkey, address);
                    break;
                case Opcode::kFetchAdd:
                    ibv_wr_atomic_fetch_add(qp, rkey, address, work.compare_or_add);
                    break;
                default:
                    ibv_wr_atomic_cmp_swp(qp, rkey, address, work.compare_or_add, work.swap);
            }
            mlx5dv_wr_set_dc_addr(extension, route, target, kKey);
            if (work.is_inline) {
                ibv_wr_set_inline_data(qp, to_pointer(work.local[0].address), work.local[0].length);
            } else {
                ibv_wr_set_sge_list(qp, work.local.size(),
                                    reinterpret_cast<const ibv_sge*>(work.local.data()));
            }
        }
        return ibv_wr_complete(qp);
    }
    using QueuePair::post_inline;  // which calls the above

    mlx5dv_qp_ex* extension = LIBMLX5(mlx5dv_qp_ex_from_ibv_qp_ex)(ibv_qp_to_qp_ex(handle()));
    ibv_ah* route;
    uint32_t target;
};

// The WQE that starts at a byte, without the numbers of its queue pair and DC target, and the bytes
// that mean nothing: those after inline data, what a fetch-and-add would compare with, and the
// immediate data that libmlx5's functions for DC leave as they find it.
Bytes wqe_at(std::span<const std::byte> queue, size_t start, const WorkRequest& work, bool is_dc) {
    const auto at = [&](size_t offset) { return queue[(start + offset) % queue.size()]; };
    const size_t padding = work.is_inline ? (0 - (work.local[0].length + 4)) % 16 : 0;
    Bytes bytes(static_cast<size_t>(at(7)) * 16 - padding);
    for (size_t offset = 0; offset < bytes.size(); ++offset) {
        bytes[offset] =
            (offset >= 4 && offset < 7) ||
                    (is_dc && ((offset >= 12 && offset < 16) || (offset >= 25 && offset < 28))) ||
                    (work.opcode == Opcode::kFetchAdd && offset / 8 == (is_dc ? 11 : 5))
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
        work.is_solicited = work.opcode == Opcode::kSend && random() % 4 == 0;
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

// Each of the two leads back to its own interface.
template <class Ours, class Theirs>
void compare_requests(const Adapter& adapter, Interface& direct, Ours& ours, Interface& verbs,
                      Theirs& theirs) {
    const bool is_dc = direct.dc_target() != 0;
    const PinnedBuffer memory(adapter, 2 * kHalf, Access::kAll);
    std::ranges::copy(pattern(kHalf, 1), memory.data());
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
            const bool is_short =
                first.is_inline && !first.is_solicited && first.local[0].length % 8 == 0;
            REQUIRE((is_short ? qp.post_inline(
                                    first.opcode,
                                    {to_pointer(first.local[0].address), first.local[0].length},
                                    first.remote)
                              : qp.post_chain({&first, 1}, 0, false)) == 0);
            return qp.post_chain({&chain[1], 1}, sequence, true);
        };
        REQUIRE((post(ours) == 0 && post(theirs) == 0));
        for (const WorkRequest& work : chain) {
            const Bytes wqe = wqe_at(ours.send_queue(), start, work, is_dc);
            REQUIRE((wqe == wqe_at(theirs.send_queue(), start, work, is_dc)));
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

TEST_CASE("work requests have the bytes that libmlx5 gives them", "[.][mlx5]") {
    const ScopedVariable entries("MLX5_CQE_SIZE", GENERATE("64", "128"));
    const Adapter adapter;
    Mlx5Interface direct(adapter, interface_config(8), nullptr, init_object());
    VerbsInterface verbs(adapter, interface_config(8), nullptr);
    Mlx5QueuePair ours(direct);
    LibraryQueuePair theirs(verbs);
    ours.connect(adapter.address(), ours.address());
    theirs.connect(adapter.address(), theirs.address());
    compare_requests(adapter, direct, ours, verbs, theirs);
}

TEST_CASE("DC work requests have the bytes that libmlx5 gives them", "[.][mlx5]") {
    const ScopedVariable link("SOFTHCA_LINK_LAYER", GENERATE("infiniband", "roce"));
    const Adapter adapter;
    AddressHandles routes(adapter);
    Mlx5Interface direct(adapter, with_dc(), nullptr, init_object());
    direct.open_dc(LIBMLX5(mlx5dv_create_qp), routes);
    LibraryDcInterface verbs(adapter);
    Mlx5DcInitiator ours(direct);
    LibraryDcInitiator theirs(verbs, routes.to(adapter.address()));
    ours.aim(adapter.address(), direct.dc_target(), kKey);
    compare_requests(adapter, direct, ours, verbs, theirs);
}

// An interface with a DC target, on a host of its own.
struct DcNode {
    explicit DcNode(const char* host, InterfaceConfig config = with_dc())
        : adapter(open_on(host)), interface(transport->open_interface(config)) {}

    static Adapter open_on(const char* host) {
        const ScopedVariable variable("SOFTHCA_HOST", host);
        return Adapter();
    }
    // Without waiting, and as the layers above do.
    static void send(QueuePair& initiator, const Bytes& packet, uint32_t sequence) {
        const Sge piece{address_of(packet.data()), static_cast<uint32_t>(packet.size()), 0};
        REQUIRE(with_implementation(initiator, [&](auto& qp) {
                    return qp.post(2, sequence, true, [&] {
                        return WorkRequest{Opcode::kSend, true, {&piece, 1}};
                    });
                }) == 0);
    }
    void receive(const Bytes& packet) const {
        for (int copy = 0; copy < 2; ++copy) {
            const WorkCompletion arrived = await_completion(*interface);
            REQUIRE((arrived.qpn == interface->dc_target() &&
                     std::ranges::equal(arrived.packet, packet)));
            interface->repost(arrived);
        }
    }

    Adapter adapter;
    std::unique_ptr<Transport> transport = choose_transport(adapter, TransportChoice::kMlx5);
    std::unique_ptr<Interface> interface;
};

TEST_CASE("one DC initiator serves many targets, and a target outlives its failure", "[.][mlx5]") {
    InterfaceConfig impatient = with_dc();
    impatient.peer_timeout = std::chrono::seconds(1);
    const DcNode home("1", impatient);
    const std::array<DcNode, 2> peers{DcNode("2"), DcNode("3")};
    REQUIRE(peers[0].adapter.address() != peers[1].adapter.address());
    auto initiator = home.interface->create_dc_initiator();
    const auto send = [&](const DcNode& peer, uint32_t number, uint64_t key = kKey) {
        initiator->aim(peer.adapter.address(), peer.interface->dc_target(), key);
        DcNode::send(*initiator, pattern(number * 17 + 1, number), number);
    };
    const auto serve_both = [&] {
        for (uint32_t number = 0; number < 12; ++number) {
            send(peers[number % 2], number);
            const WorkCompletion done = await_completion(*home.interface);
            REQUIRE((done.status == 0 && done.qpn == initiator->address().qpn &&
                     done.sequence == number));
            peers[number % 2].receive(pattern(number * 17 + 1, number));
        }
    };
    serve_both();
    const bool is_flushed = GENERATE(true, false);
    send(peers[0], 5, kKey + 1);
    if (is_flushed) {
        initiator->disconnect();
    }
    const WorkCompletion first = await_completion(*home.interface);
    CHECK((first.status == (is_flushed ? IBV_WC_WR_FLUSH_ERR : IBV_WC_RETRY_EXC_ERR) &&
           !first.is_signalled));
    const WorkCompletion last = await_completion(*home.interface);
    CHECK((last.status == IBV_WC_WR_FLUSH_ERR && last.is_signalled && last.sequence == 5));
    initiator = home.interface->create_dc_initiator();
    serve_both();
}

TEST_CASE("DC reaches only ports of the same MTU", "[.][mlx5]") {
    const DcNode home("1");
    const ScopedVariable mtu("SOFTHCA_MTU", "1024");
    const DcNode peer("2");
    CHECK_FALSE(dc_reaches(home.adapter.address(), peer.adapter.address()));
    CHECK_THROWS_WITH(home.interface->create_dc_initiator()->aim(peer.adapter.address(),
                                                                 peer.interface->dc_target(), kKey),
                      Contains("MTU"));
}

TEST_CASE("RC stays direct where there is no DC, and only a failure has a reason", "[.][mlx5]") {
    const ScopedVariable most("SOFTHCA_MAX_QP", "2");  // which the self-tests must do with
    const std::string cause = GENERATE("none", "unwanted", "absent", "failure");
    const ScopedVariable absent("SOFTHCA_NO_DC", cause == "absent" ? "1" : "0");
    const Adapter adapter;
    // Three for RC and two for the target come first.
    softhca::plan_failure(cause == "failure" ? "ibv_modify_qp@6" : nullptr);
    const auto transport = choose_transport(adapter, TransportChoice::kMlx5, cause != "unwanted");
    softhca::plan_failure(nullptr);
    const auto interface = transport->open_interface(with_dc());
    CHECK((transport->fallback_reason.empty() &&
           interface->implementation() == Implementation::kMlx5));
    CHECK(transport->has_dc() == (cause == "none"));
    CHECK((interface->dc_target() != 0) == (cause == "none"));
    CHECK(transport->dc_failure.empty() == (cause != "failure"));
    CHECK(transport->open_interface(interface_config(8))->dc_target() == 0);
    if (const auto initiator = interface->create_dc_initiator()) {
        CHECK_THROWS_AS(interface->create_dc_initiator(), OutOfQueuePairs);
    }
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
