// softhca's options, its adversarial mode, and its behaviour at scale and after kills.

#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <catch2/catch.hpp>
#include <filesystem>
#include <list>
#include <map>
#include <set>
#include <thread>

#include "rig.hpp"

using namespace rig;
using Catch::Contains;

namespace {

uint64_t load(const uint64_t& word) {
    return __atomic_load_n(&word, __ATOMIC_ACQUIRE);
}

// Gives one system call of the calling thread one fate, and all the others another.
void filter_system_calls(uint32_t number, uint32_t its_fate, uint32_t others = SECCOMP_RET_ALLOW) {
    std::array<sock_filter, 4> code{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                     BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
                                     BPF_STMT(BPF_RET | BPF_K, its_fate),
                                     BPF_STMT(BPF_RET | BPF_K, others)}};
    const sock_fprog program{code.size(), code.data()};
    expect(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
               prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0,
           "seccomp");
}

// The offset in the far buffer that lies so many bytes ahead of the near one, modulo a page.
size_t offset_ahead(Pair& pair, size_t bytes) {
    return (pair.here.address() + bytes - pair.there.address()) % kPage;
}

// Keeps the calling thread on the first or second of its CPUs, so that two threads really race.
void pin_thread(int which) {
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (CPU_ISSET(cpu, &allowed) && which-- != 0) {
            CPU_CLR(cpu, &allowed);
        }
    }
    sched_setaffinity(0, sizeof allowed, &allowed);
}

// Runs `watch` over and over on one CPU while `act` runs on another.
void race(const std::function<void()>& watch, const std::function<void()>& act) {
    const std::jthread watcher([&](const std::stop_token& token) {
        pin_thread(0);
        while (!token.stop_requested()) {
            watch();
        }
    });
    std::jthread([&] {
        pin_thread(1);
        act();
    }).join();
}

long entries_of(const char* directory) {
    return std::distance(std::filesystem::directory_iterator(directory), {});
}

// Writes rising numbers over `words` words while a thread watches, and stops early if that thread
// ever finds the last word ahead of an earlier one.
bool last_word_is_seen_early(size_t words, uint64_t rounds) {
    Pair pair;
    std::atomic<bool> seen{false};
    race(
        [&] {
            const uint64_t last = load(pair.there.words[words - 1]);
            for (const size_t index : {words - 2, words / 2, size_t{0}}) {
                seen = seen || load(pair.there.words[index]) < last;
            }
        },
        [&] {
            for (uint64_t round = 1; round <= rounds && !seen; ++round) {
                std::fill_n(pair.here.words.begin(), words, round);
                pair.near.run(
                    Work(IBV_WR_RDMA_WRITE, {pair.here.sge(0, 8 * words)}).at(pair.target));
            }
        });
    expect(seen || pair.there.words[0] == rounds, "writing");
    return seen;
}

}  // namespace

TEST_CASE("options shape the adapter", "[.options][generic]") {
    SECTION("InfiniBand by default") {
        const Node node;
        CHECK(node.port.link_layer == IBV_LINK_LAYER_INFINIBAND);
        CHECK(node.port.lid != 0);
        __be16 pkey = 0;
        CHECK((ibv_query_pkey(node.context.get(), 1, 0, &pkey) == 0 && pkey == 0xffff));
    }
    SECTION("RoCE") {
        const Setting roce("SOFTHCA_LINK_LAYER", "roce");
        Node node;
        CHECK(std::tuple(node.port.link_layer, node.port.lid, node.gid.gid_index,
                         node.gid.gid_type) ==
              std::tuple(IBV_LINK_LAYER_ETHERNET, 0, 3, IBV_GID_TYPE_ROCE_V2));
        ibv_gid_entry entry{};
        CHECK(ibv_query_gid_ex(node.context.get(), 1, 4, &entry, 0) == ENODATA);
        const Endpoint endpoint(node);
        ibv_ah_attr route = endpoint.route_to(endpoint.address());
        route.is_global = 0;
        CHECK(ibv_create_ah(node.pd.get(), &route) == nullptr);
    }
    SECTION("MTU") {
        const Setting mtu("SOFTHCA_MTU", "512");
        Pair pair({.type = IBV_QPT_UD});
        CHECK(pair.here.port.active_mtu == IBV_MTU_512);
        ibv_ah_attr route = pair.near.route_to(pair.target);
        const auto ah = own(ibv_create_ah(pair.here.pd.get(), &route));
        CHECK(pair.near.run(Work(IBV_WR_SEND, {pair.here.sge(0, 513)}).to(ah.get(), 0)) ==
              IBV_WC_LOC_LEN_ERR);
    }
    SECTION("largest message") {
        const Setting size("SOFTHCA_MAX_MSG_SIZE", "5000");
        Pair pair;
        CHECK(pair.here.port.max_msg_sz == 5000);
        CHECK(pair.near.run(Work(IBV_WR_RDMA_WRITE, {pair.here.sge(0, 5000)}).at(pair.target)) ==
              IBV_WC_SUCCESS);
        CHECK(pair.near.run(Work(IBV_WR_RDMA_WRITE, {pair.here.sge(0, 5001)}).at(pair.target)) ==
              IBV_WC_LOC_LEN_ERR);
    }
    SECTION("inline size") {
        const Setting size("SOFTHCA_MAX_INLINE", "16");
        Node node;
        CHECK_NOTHROW(Endpoint(node, {.inline_bytes = 16}));
        CHECK_THROWS(Endpoint(node, {.inline_bytes = 17}));
    }
    SECTION("missing features") {
        const Setting no_srq("SOFTHCA_NO_SRQ", "1");
        const Setting no_atomics("SOFTHCA_NO_ATOMICS", "1");
        const Setting unordered("SOFTHCA_NO_DATA_IN_ORDER", "1");
        Pair pair;
        ibv_device_attr device{};
        ibv_query_device(pair.here.context.get(), &device);
        CHECK(std::tuple(device.max_srq, device.atomic_cap) == std::tuple(0, IBV_ATOMIC_NONE));
        CHECK_THROWS(pair.here.make_srq(1));
        CHECK(pair.near.try_post({Work(IBV_WR_ATOMIC_CMP_AND_SWP, {pair.here.sge(0, 8)})}) ==
              EINVAL);
        CHECK(ibv_query_qp_data_in_order(pair.far.qp.get(), IBV_WR_RDMA_WRITE, 0) == 0);
    }
    SECTION("adapters and hosts have addresses of their own, and reach each other") {
        const Setting two("SOFTHCA_ADAPTERS", "2");
        Node first(kPage, 0);
        const Node second(kPage, 1);
        const Setting host("SOFTHCA_HOST", "5");
        Node third(kPage, 1);
        CHECK(std::set{first.port.lid, second.port.lid, third.port.lid}.size() == 3);
        const Endpoint near(first);
        const Endpoint far(third);
        near.connect(far.address());
        far.connect(near.address());
        CHECK(near.run(Work(IBV_WR_RDMA_WRITE, {})) == IBV_WC_SUCCESS);
    }
}

TEST_CASE("datagrams are lost at the chosen rate", "[.options]") {
    const Setting loss("SOFTHCA_UD_LOSS", "0.25");
    Pair pair({.type = IBV_QPT_UD, .depth = 1000, .cq_depth = 1000});
    ibv_ah_attr route = pair.near.route_to(pair.target);
    const auto ah = own(ibv_create_ah(pair.here.pd.get(), &route));
    for (int index = 0; index < 1000; ++index) {
        pair.far.receive({pair.there.sge(0, kGrhBytes)});
        REQUIRE(pair.near.run(Work(IBV_WR_SEND, {}).to(ah.get(), pair.target.qp_number)) ==
                IBV_WC_SUCCESS);
    }
    std::vector<ibv_wc> arrived(1000);
    CHECK(ibv_poll_cq(pair.far.cq.get(), 1000, arrived.data()) == Approx(750).margin(80));
}

TEST_CASE("a write's last word comes last where that is promised", "[.options]") {
    CHECK(ibv_query_qp_data_in_order(Pair().far.qp.get(), IBV_WR_RDMA_WRITE, 0) == 1);
    CHECK_FALSE(last_word_is_seen_early(GENERATE(4, 100, 2000), 3000));
}

TEST_CASE("the adversary does what verbs allows", "[.options]") {
    const Setting adversarial("SOFTHCA_ADVERSARIAL", "1");
    Pair pair;
    const Work write = Work(IBV_WR_RDMA_WRITE, {pair.here.sge(0, 8)}).at(pair.target);
    uint64_t round = 0;
    SECTION("it scatters writes") {
        CHECK(ibv_query_qp_data_in_order(pair.far.qp.get(), IBV_WR_RDMA_WRITE, 0) == 0);
        CHECK(last_word_is_seen_early(GENERATE(4, 2000), 100000));
    }
    SECTION("it reads buffers late") {
        CHECK(eventually([&] {
            pair.here.words[0] = 1;
            pair.near.post(write);
            pair.here.words[0] = 2;
            pair.near.wait();
            return pair.there.words[0] == 2;
        }));
    }
    SECTION("it lets a write overtake a read") {
        CHECK(eventually([&] {
            pair.here.words[0] = ++round;
            pair.near.post(Work(IBV_WR_RDMA_READ, {pair.here.sge(8, 8)}).at(pair.target).flags(0));
            pair.near.run(write);
            return pair.here.words[1] == round;
        }));
    }
    SECTION("it lets one queue pair overtake another") {
        const Endpoint second_near(pair.here);
        const Endpoint second_far(pair.there);
        second_near.connect(second_far.address());
        second_far.connect(second_near.address());
        CHECK(eventually([&] {
            pair.here.words[0] = ++round;
            pair.near.post(write);
            second_near.run(Work(IBV_WR_RDMA_READ, {pair.here.sge(8, 8)}).at(pair.target));
            pair.near.wait();
            return pair.here.words[1] != round;
        }));
    }
    SECTION("it finishes delayed work unprompted") {
        for (round = 1; round <= 50; ++round) {
            pair.here.words[0] = round;
            pair.near.post(write);
            REQUIRE(eventually([&] { return load(pair.there.words[0]) == round; }));
        }
    }
}

TEST_CASE("adaptive routing lets a write overtake, but nothing overtake a write", "[.options]") {
    const Setting adversarial("SOFTHCA_ADVERSARIAL", "1");
    const Setting routing("SOFTHCA_ADAPTIVE_ROUTING", "repeat");
    Pair pair;
    const auto write = [&](size_t word, unsigned flags = 0) {
        return Work(IBV_WR_RDMA_WRITE, {pair.here.sge(8 * word, 8)}).at(pair.target).flags(flags);
    };
    const Work read = Work(IBV_WR_RDMA_READ, {pair.here.sge(16, 8)}).at(pair.target);
    pair.here.words[0] = 1;
    pair.here.words[1] = 2;
    SECTION("the earlier of two writes can win, fence or not") {
        const unsigned fence = GENERATE(0U, unsigned{IBV_SEND_FENCE});
        CHECK(eventually([&] {
            pair.near.try_post({write(0), write(1, IBV_SEND_SIGNALED | fence)});
            return pair.near.wait().status == IBV_WC_SUCCESS && pair.there.words[0] == 1;
        }));
    }
    SECTION("a read sees an earlier write, and a fence behind it orders the next") {
        for (int round = 0; round < 200; ++round) {
            pair.near.try_post(
                {write(0), Work(read).flags(0), write(1, IBV_SEND_SIGNALED | IBV_SEND_FENCE)});
            pair.near.wait();
            REQUIRE(std::pair(pair.here.words[2], pair.there.words[0]) == std::pair(1UL, 2UL));
        }
    }
    SECTION("a write lands again after it was seen, until a later message arrives") {
        // The message finds no receive, so the write behind it cannot be acknowledged.
        const Work message = Work(IBV_WR_SEND, {}).flags(0);
        const auto take = [&] {
            return __atomic_exchange_n(pair.there.words.data(), 0, __ATOMIC_SEQ_CST) != 0;
        };
        CHECK(eventually([&] {
            pair.near.try_post({message, write(0), Work(IBV_WR_SEND, {})});
            expect(eventually(take), "a write that overtakes a message");
            pair.far.receive({});
            pair.far.receive({});
            pair.far.wait();
            pair.far.wait();
            const bool repeated = take();
            pair.near.wait();
            expect(!take(), "no repeat behind a message");
            return repeated;
        }));
    }
    SECTION("a bad write fails in its turn") {
        Address wrong = pair.target;
        ++wrong.rkey;
        pair.near.try_post({Work(IBV_WR_SEND, {}), write(0).at(wrong)});
        CHECK(pair.near.stays_quiet());
        pair.far.receive({});
        CHECK(pair.near.wait().status == IBV_WC_SUCCESS);
        CHECK(pair.near.wait().status == IBV_WC_REM_ACCESS_ERR);
    }
}

TEST_CASE("adapter atomics lose updates against the CPU", "[.options]") {
    const Setting mode("SOFTHCA_ADVERSARIAL", "1");
    Pair pair;
    CHECK(eventually([&] {
        pair.there.words[0] = 0;
        uint64_t by_cpu = 0;
        std::jthread cpu([&](const std::stop_token& token) {
            for (; !token.stop_requested(); ++by_cpu) {
                __atomic_fetch_add(pair.there.words.data(), 1, __ATOMIC_SEQ_CST);
                std::this_thread::yield();
            }
        });
        for (int count = 0; count < 50; ++count) {
            pair.near.run(Work(IBV_WR_ATOMIC_FETCH_AND_ADD, {pair.here.sge(0, 8)})
                              .at(pair.target)
                              .operands(1));
        }
        cpu = {};
        return pair.there.words[0] < by_cpu + 50;
    }));
}

TEST_CASE("a chain shares one system call, or two if its words would be torn",
          "[.options][generic]") {
    const Setting stats("SOFTHCA_STATS", "1");
    const size_t ahead = GENERATE(0, 16);
    const std::string messages = messages_of([&] {
        Pair pair;
        const size_t offset = offset_ahead(pair, ahead);
        std::vector chain(63,
                          Work(IBV_WR_RDMA_WRITE, {pair.here.sge(0, 32)}).at(pair.target, offset));
        chain.push_back(Work(IBV_WR_SEND, {pair.here.sge(0, 8)}));
        pair.far.receive({pair.there.sge(2 * kPage, 8)});
        pair.near.try_post(chain);
    });
    CHECK_THAT(messages,
               Contains("doorbells=1 requests=64 copies=" + std::to_string(1 + ahead / 16) +
                        " rnr_waits=0 registrations=1 objects_left=0"));
}

TEST_CASE("long chains survive every alignment of source and destination", "[.softhca]") {
    constexpr size_t kCount = 300;
    const size_t ahead = GENERATE(0, 1, 16, kPage - 8);
    const uint32_t size = GENERATE(3, 24, 200);
    Pair pair({.depth = 2 * kCount});
    const size_t offset = offset_ahead(pair, ahead);
    const size_t back = 32 * kPage;
    pair.here.fill(0, kCount * size, 1);
    std::vector<Work> chain;
    for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
        for (size_t start = 0; start < kCount * size; start += size) {
            const size_t local = start + (opcode == IBV_WR_RDMA_READ ? back : 0);
            std::vector parts{pair.here.sge(local, size)};
            if (start % 7 == 0) {
                parts = {pair.here.sge(local, 1), pair.here.sge(local + 1, size - 1)};
            }
            chain.push_back(Work(opcode, parts).at(pair.target, offset + start).flags(0));
        }
    }
    chain.back().flags(IBV_SEND_SIGNALED);
    REQUIRE(pair.near.try_post(chain) == 0);
    REQUIRE(pair.near.wait().status == IBV_WC_SUCCESS);
    CHECK(pair.there.holds(offset, kCount * size, 1));
    CHECK(pair.here.holds(back, kCount * size, 1));
}

TEST_CASE("an aligned word is never seen half written", "[.options]") {
    constexpr uint64_t kEveryByte = 0x0101010101010101;
    Pair pair;
    const size_t offset = offset_ahead(pair, 13);
    const size_t source = 8 - offset % 8;
    const uint64_t* watched = &pair.there.words[(source + offset) / 8];
    uint64_t torn = 0;
    race(
        [&] {
            for (size_t look = 0; look < 999; ++look) {
                const uint64_t value = load(watched[look % 3]);
                torn += value != value % 256 * kEveryByte ? 1 : 0;
            }
        },
        [&] {
            for (int round = 1; round <= 50001; ++round) {
                std::fill_n(pair.here.bytes(source), 24, round);
                pair.near.run(Work(IBV_WR_RDMA_WRITE, {pair.here.sge(source, 24)})
                                  .at(pair.target, source + offset));
            }
        });
    CHECK(watched[2] == 50001 % 256 * kEveryByte);
    CHECK(torn == 0);
}

TEST_CASE("polling and posting a receive make no system call", "[.options][generic]") {
    Child child([](const Pipe& /*parent*/) {
        const Pair pair;
        pair.near.post(Work(IBV_WR_RDMA_WRITE, {}));
        filter_system_calls(SYS_exit_group, SECCOMP_RET_ALLOW, SECCOMP_RET_KILL_PROCESS);
        ibv_wc wc{};
        const bool right = ibv_poll_cq(pair.near.cq.get(), 1, &wc) == 1 &&
                           ibv_poll_cq(pair.near.cq.get(), 1, &wc) == 0 &&
                           pair.near.try_receive({}) == 0;
        syscall(SYS_exit_group, right ? 0 : 1);
    });
    CHECK(child.succeeds());
}

TEST_CASE("failures are explained", "[.options][generic]") {
    SECTION("a bad key, on request") {
        const Setting verbose("SOFTHCA_VERBOSE", "1");
        CHECK_THAT(messages_of([] {
                       Pair pair;
                       pair.near.run(Work(IBV_WR_RDMA_WRITE, {pair.here.sge(0, 8)}));
                   }),
                   Contains("the rkey names no region"));
    }
    SECTION("a kernel that refuses the copy") {
        CHECK_THAT(messages_of([] {
                       Pair pair;
                       filter_system_calls(SYS_process_vm_writev, SECCOMP_RET_ERRNO | EPERM);
                       expect(pair.near.run(
                                  Work(IBV_WR_RDMA_WRITE, {pair.here.sge(0, 8)}).at(pair.target)) ==
                                  IBV_WC_GENERAL_ERR,
                              "the status");
                   }),
                   Contains("ptrace_scope"));
    }
    SECTION("memory that was unmapped while registered") {
        CHECK_THAT(messages_of([] {
                       Pair pair;
                       void* page =
                           mmap(nullptr, kPage, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
                       const auto mr = own(ibv_reg_mr(pair.here.pd.get(), page, kPage, 0));
                       munmap(page, kPage);
                       const ibv_sge sge{reinterpret_cast<uintptr_t>(page), 8, mr->lkey};
                       expect(pair.near.run(Work(IBV_WR_RDMA_WRITE, {sge}).at(pair.target)) ==
                                  IBV_WC_LOC_PROT_ERR,
                              "the status");
                   }),
                   Contains("has been unmapped"));
    }
}

TEST_CASE("registration checks pages on kernels that cannot populate them", "[.options]") {
    Child child([](const Pipe& /*parent*/) {
        filter_system_calls(SYS_madvise, SECCOMP_RET_ERRNO | EINVAL);
        const Node node;
        void* page = mmap(nullptr, kPage, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        own(ibv_reg_mr(node.pd.get(), page, kPage, 0));
        expect(ibv_reg_mr(node.pd.get(), page, kPage, kAllAccess) == nullptr, "refusing to write");
        munmap(page, kPage);
        expect(ibv_reg_mr(node.pd.get(), page, kPage, 0) == nullptr, "refusing a hole");
    });
    CHECK(child.succeeds());
}

TEST_CASE("a forked child that destroys its copies leaves the parent's objects alone",
          "[.softhca]") {
    auto pair = std::make_unique<Pair>();
    CHECK(Child([&](const Pipe& /*parent*/) { pair.reset(); }).succeeds());
    CHECK(pair->near.run(Work(IBV_WR_RDMA_WRITE, {pair->here.sge(0, 8)}).at(pair->target)) ==
          IBV_WC_SUCCESS);
}

TEST_CASE("closing a device leaves no thread or descriptor", "[.softhca]") {
    const long descriptors = entries_of("/proc/self/fd");
    const long threads = entries_of("/proc/self/task");
    Pair().near.run(Work(IBV_WR_RDMA_WRITE, {}));
    CHECK(entries_of("/proc/self/fd") == descriptors);
    // A thread stays listed for a while after its join, so an earlier test's may have been counted.
    CHECK(eventually([&] { return entries_of("/proc/self/task") <= threads; }));
}

TEST_CASE("a context holds thousands of queue pairs and regions", "[.softhca]") {
    Node node(kPage);
    const Endpoint first(node);
    std::list<Endpoint> endpoints;
    for (int index = 0; index < 4000; ++index) {
        Endpoint& endpoint = endpoints.emplace_back(node);
        // One completion queue serves all, or descriptors would run out.
        endpoint.qp.reset();
        endpoint.cq.reset();
        endpoint.channel.reset();
        ibv_qp_init_attr attributes{
            nullptr, first.cq.get(), first.cq.get(), nullptr, first.granted, IBV_QPT_RC, 0};
        endpoint.qp = own(ibv_create_qp(node.pd.get(), &attributes));
        endpoint.connect(endpoint.address());
    }
    std::vector<Owned<ibv_mr>> regions;
    while (regions.size() < 40000) {
        Owned<ibv_mr> mr(ibv_reg_mr(node.pd.get(), node.bytes(), 8, kAllAccess));
        if (!mr) {
            rlimit limit{};
            getrlimit(RLIMIT_MEMLOCK, &limit);
            REQUIRE((regions.size() + 3) * kPage > limit.rlim_cur);
            break;
        }
        regions.push_back(std::move(mr));
    }
    Address target = first.address();
    size_t step = 0;
    for (const Endpoint& endpoint : endpoints) {
        target.rkey = regions[(step += 10) % regions.size()]->rkey;
        endpoint.post(Work(IBV_WR_ATOMIC_FETCH_AND_ADD, {node.sge(8, 8)}).at(target).operands(1));
        first.wait();
    }
    CHECK(node.words[0] == endpoints.size());
}

TEST_CASE("128 processes flood a small SRQ while half of them are killed", "[.softhca][generic]") {
    constexpr uint64_t kProcesses = 128;
    constexpr uint64_t kEach = 20;
    std::list<Child> children;
    for (uint64_t rank = 0; rank < kProcesses; ++rank) {
        children.emplace_back([rank](const Pipe& parent) {
            Node node(kPage);
            const Endpoint endpoint(node);
            const Address target = parent.join(endpoint);
            parent.receive<bool>();
            // Odd ranks spend their lives holding the locks that the others need.
            for (uint64_t count = 0; rank % 2 == 1 || count < kEach; ++count) {
                endpoint.run(Work(IBV_WR_ATOMIC_FETCH_AND_ADD, {node.sge(0, 8)})
                                 .at(target, 8 * (rank % 2))
                                 .operands(1));
                if (rank % 2 == 0) {
                    endpoint.run(Work(IBV_WR_SEND_WITH_IMM, {}).immediate(count));
                }
            }
        });
    }
    Node node;
    const auto srq = node.make_srq(16);
    std::list<Endpoint> endpoints;
    for (const Child& child : children) {
        child.pipe().join(endpoints.emplace_back(node, Shape{.srq = srq.get()}));
    }
    for (int index = 0; index < 16; ++index) {
        endpoints.front().receive({});
    }
    for (const Child& child : children) {
        child.pipe().send(true);
    }
    for (auto child = children.begin(); child != children.end(); ++child) {
        (++child)->kill();
    }
    std::map<uint32_t, uint64_t> counts;
    uint64_t in_order = 0;
    CHECK(eventually([&] {
        for (const Endpoint& endpoint : endpoints) {
            for (ibv_wc wc{}; ibv_poll_cq(endpoint.cq.get(), 1, &wc) == 1;) {
                in_order += wc.imm_data == counts[wc.qp_num]++ ? 1 : 0;
                endpoint.receive({});
            }
        }
        return in_order == kProcesses / 2 * kEach;
    }));
    CHECK(node.words[0] == kProcesses / 2 * kEach);
}

TEST_CASE("a process holds at most max_qp queue pairs, and can replace them for ever",
          "[.options]") {
    const auto counter = [](const char* name) {
        return reinterpret_cast<long (*)()>(dlsym(RTLD_DEFAULT, name))();
    };
    const Setting most("SOFTHCA_MAX_QP", "3");
    Pair pair({.depth = 1});
    ibv_device_attr device{};
    ibv_query_device(pair.here.context.get(), &device);
    CHECK(device.max_qp == 3);
    ibv_qp_init_attr attributes{
        nullptr, pair.near.cq.get(), pair.near.cq.get(), nullptr, {1, 1, 1, 1, 0}, IBV_QPT_UD, 0};
    std::set<uint32_t> numbers;
    Owned<ibv_qp> third;
    do {
        third.reset();
        ibv_qp_init_attr granted = attributes;
        third = own(ibv_create_qp(pair.here.pd.get(), &granted));
    } while (numbers.insert(third->qp_num).second);
    CHECK_FALSE(numbers.contains(pair.near.qp->qp_num));
    const bool is_refused = ibv_create_qp(pair.here.pd.get(), &attributes) == nullptr;
    CHECK((is_refused && errno == ENOMEM));
    CHECK(counter("softhca_peak_queue_pairs") >= 3);

    const long waits = counter("softhca_rnr_waits");
    pair.near.post(Work(IBV_WR_SEND, {}));
    CHECK(eventually([&] { return counter("softhca_rnr_waits") == waits + 1; }));
    pair.far.receive({});
    CHECK(pair.near.wait().status == IBV_WC_SUCCESS);
}
