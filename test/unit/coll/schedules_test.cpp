// The collectives of several ranks on one thread, under every order of events that some seeds give.
#include "simulated_host.hpp"

namespace ib_rma {
namespace {

using namespace std::chrono_literals;
using enum Algorithm;
using enum Collective;

Plan random_plan(SimulatedJob& job) {
    for (;;) {
        const Collective collective = kCollectives[job.draw(kCollectives.size())];
        const std::span<const Algorithm> own = algorithms_of(collective).subspan(1);
        const Algorithm algorithm = job.draw(3) == 0 ? kSlots : own[job.draw(own.size())];
        const size_t words = collective == kBarrier ? 0 : 1 + job.draw(job.draw(4) == 0 ? 255 : 9);
        Plan plan{collective, algorithm, words, static_cast<int>(job.draw(job.size()))};
        plan.commutes = job.draw(2) == 0;
        plan.in_place = job.draw(3) == 0;
        plan.form = job.draw(2) == 0 ? Form::kBlocking : static_cast<Form>(1 + job.draw(2));
        plan.is_variant = job.draw(2) == 0;
        plan.commutes |= collective != kReduce && collective != kAllreduce && collective != kScan;
        const size_t all = 8 * plan.words_before(job.size());
        const CallShape shape{job.size(), (all + job.size() - 1) / job.size(),
                              plan.commutes ? 8U : 0U, plan.in_place};
        if (applies(collective, algorithm, shape)) {
            return plan;
        }
    }
}

void send_messages(SimulatedJob& job, int from, int to, int count) {
    for (int tag = 0; tag < count; ++tag) {
        job.send(from, to, tag, pattern(8, tag));
        REQUIRE((job.wait(job.receive(to, from, tag, 8)).data == pattern(8, tag)));
    }
}

TEST_CASE("collectives on two communicators give exact results", "[coll][simulation]") {
    Counters total;
    for (uint32_t seed = 0; seed < 14; ++seed) {
        CAPTURE(seed);
        const int ranks = 2 + static_cast<int>(seed % 7);
        SimulatedJob job(ranks, seed, cramped_settings(),
                         {.places_in_order = seed % 2 == 0, .max_inline = seed % 5 * 16},
                         std::vector<int>(seed % 3 == 2 ? ranks : 0));
        Host host(job, seed % 4, 2);
        for (int batch = 0; batch < 3; ++batch) {
            for (int call = 0; call < 30; ++call) {
                host.add(random_plan(job), job.draw(2));
            }
            host.run_all();
            // Other messages share the rings, which outlive a queue pair.
            send_messages(job, 1, 0, 20);
            if (job.nodes.empty()) {
                endpoint(job, 0, ranks - 1).close();
            }
        }
        for (int rank = 0; rank < job.size(); ++rank) {
            CHECK(host.threads[rank].failures + host.threads[job.size() + rank].failures == 0);
            total += job.counters(rank);
        }
    }
    CHECK(total.coll_refused == 0);
    CHECK(std::min({total.coll_slot_writes, total.coll_slot_bypassed, total.coll_set_aside,
                    total.coll_slot_grants, total.ring_promotions, total.coll_nonblocking,
                    total.coll_persistent, total.shm_ring_sent, total.shm_inbox_sent}) > 10);
}

TEST_CASE("collectives are exact on uneven nodes, however the ranks lie", "[coll][simulation]") {
    const auto nodes = GENERATE(values<std::vector<int>>(
        {{0, 0, 1, 1}, {0, 1, 1, 1, 2}, {0, 1, 0, 1, 0, 1, 0}, {0, 0, 1, 2, 2, 1, 3, 0, 2}}));
    const int ranks = static_cast<int>(nodes.size());
    SimulatedJob job(ranks, ranks, cramped_settings(), network_for(ranks), nodes);
    Host host(job, 24, 2);
    for (int call = 0; call < 150; ++call) {
        Plan plan = random_plan(job);
        if (job.draw(3) != 0) {
            plan.algorithm.reset();
        }
        host.add(plan, job.draw(2));
    }
    host.run_all();
    const Counters total = sum(job);
    CHECK(std::min({total.coll_barrier_by_node, total.coll_bcast_by_node, total.coll_reduce_by_node,
                    total.coll_allreduce_by_node, total.coll_allgather_by_node,
                    total.coll_alltoall_by_node}) > 0);
    CHECK(std::ranges::none_of(host.threads, &Host::Thread::failures));
}

TEST_CASE("long data goes between nodes through several leaders", "[coll][simulation]") {
    const Collective collective = GENERATE(kBcast, kReduce, kAllreduce);
    const size_t words = GENERATE(20'001, 270'001);
    SimulatedJob job(5, 1, cramped_settings(), {}, {0, 1, 0, 1, 1});
    Host host(job, 24);
    host.run({collective, std::nullopt, words, 4, true, words > 100'000}, 1);
    int leaders = 0;
    for (int rank = 0; rank < job.size(); ++rank) {
        leaders += job.counters(rank).connections != 0 ? 1 : 0;
    }
    CHECK(leaders == 4);
}

TEST_CASE("a short alltoall sends one message from each node to each other", "[coll][simulation]") {
    std::vector<int> nodes(32);
    std::ranges::generate(nodes, [rank = 0]() mutable { return rank++ / 8; });
    SimulatedJob job(32, 1, cramped_settings(), {}, nodes);
    Host host(job, 24);
    host.run({kAlltoall, std::nullopt, 1}, 1);
    const Counters total = sum(job);
    CHECK(total.send_inline + total.send_eager + total.send_rendezvous + total.coll_slot_writes +
              total.coll_slot_bypassed ==
          4 * 3);
}

TEST_CASE("long schedules keep a window of transfers", "[coll][simulation]") {
    SECTION("pipelined broadcasts") {
        SimulatedJob job(4, 1);
        Host host(job, 0);
        host.run({kBcast, kPipelinedTree, 6 * kPipelinePiece / 8 + 1, 1}, 1);
        host.run({kBcast, kPipelinedChain, 6 * kPipelinePiece / 8, 3}, 1);
    }
    SECTION("more ranks than transfers in flight") {
        SimulatedJob job(coll::Team::kMostInFlight + 3, 1);
        Host host(job, 0);
        host.run({kAlltoall, kScattered, 1}, 1);
        host.run({kReduce, kRing, 40, 5}, 1);
    }
}

TEST_CASE("polls alone complete a collective that has started", "[coll][simulation]") {
    SimulatedJob job(5, GENERATE(1U, 2U));
    Host host(job, 24);
    host.run({kAllreduce, kSlots, 1}, GENERATE(0, 10));
    host.add({kAllreduce, kSlots, 3});
    for (Host::Thread& thread : host.threads) {
        host.start(thread);
    }
    job.run_until([&] {
        return std::ranges::all_of(host.threads, [](const Host::Thread& thread) {
            return thread.out == thread.plan.output(0, 5);
        });
    });
    host.run_all();
}

TEST_CASE("the service threads alone complete a request", "[coll][simulation]") {
    const int ranks = GENERATE(3, 4);
    SimulatedJob job(ranks, ranks, cramped_settings(), {},
                     std::vector<int>(GENERATE(0, 1) * ranks));
    Host host(job, 24);
    int calls = 0;
    for (const Collective collective : kCollectives) {
        for (const Algorithm algorithm : algorithms_of(collective).subspan(1)) {
            // One reduction is longer than a slice.
            const size_t words = collective == kBarrier                            ? 0
                                 : algorithm == kSlots || algorithm == kSlotsBruck ? 2
                                 : algorithm == kBinomial ? coll::Team::kSlice / 8 + 9
                                                          : 5000;
            if (!applies(collective, algorithm, {ranks, 8 * words, 8})) {
                continue;
            }
            CAPTURE(name_of(collective), name_of(algorithm));
            const Form form = ++calls % 2 == 0 ? Form::kNonBlocking : Form::kPersistent;
            host.add({collective, algorithm, words, calls % ranks, true, false, form});
            // The last to start waits, and no other makes a call.
            Host::Thread& waiter = host.threads[(calls + 1) % ranks];
            for (Host::Thread& thread : host.threads) {
                if (&thread != &waiter) {
                    host.start(thread);
                    job.computing.insert(thread.rank);
                }
            }
            host.start(waiter);
            job.run_until([&] {
                return waiter.is_idle() && std::ranges::all_of(host.states, [](const auto& state) {
                           return state.places_taken == 0;
                       });
            });
            job.computing.clear();
            host.run_all();
        }
    }
    CHECK(job.counters(0).coll_served_steps > 10);
}

TEST_CASE("a reduction of the host's waits for the application", "[coll][simulation]") {
    SimulatedJob job(2, GENERATE(1U, 2U));
    Host host(job, 24);
    host.add({kAllreduce, kSlots, 2, 0, false, false, Form::kNonBlocking});
    host.start(host.threads[0]);
    job.computing.insert(0);
    job.run_until([&] { return host.take_turn(host.threads[1]), host.threads[1].is_idle(); });
    job.run_for(50ms);
    CHECK(host.threads[0].step == IB_RMA_COLL_PENDING);
    job.computing.clear();
    host.run_all();
}

TEST_CASE("many requests of one communicator are under way at once", "[coll][simulation]") {
    constexpr int kLanes = 2 * coll::Scheduler::kWindow + 5;
    const Form form = GENERATE(Form::kNonBlocking, Form::kPersistent);
    SimulatedJob job(3, 1);
    Host host(job, 24, kLanes, true);
    for (int lane = 0; lane < kLanes; ++lane) {
        Plan plan = random_plan(job);
        plan.form = form;
        host.add(plan, lane);
    }
    for (int rank = 0; rank < job.size(); ++rank) {
        for (int turn = 0; turn < kLanes; ++turn) {
            const int lane = form == Form::kPersistent && rank == 1 ? kLanes - 1 - turn : turn;
            host.start(host.threads[lane * job.size() + rank]);
        }
    }
    host.run_all();
    CHECK(job.counters(0).coll_queued ==
          (form == Form::kPersistent ? 0 : kLanes - coll::Scheduler::kWindow));
}

TEST_CASE("a peer's one ring is polled only while other messages need that", "[coll][simulation]") {
    SimulatedJob job(2, GENERATE(1U, 2U), cramped_settings(), {.places_in_order = true});
    Host host(job, 1);
    const auto barriers_in_ring = [&] {
        host.run({}, 10);
        send_messages(job, 0, 1, 1);  // behind any offer
        const uint64_t before = job.counters(1).coll_slot_writes;
        host.run({}, 10);
        return job.counters(1).coll_slot_writes - before;
    };
    const auto messages_in_ring = [&](int count) {
        const uint64_t before = job.counters(1).ring_sent;
        send_messages(job, 1, 0, count);
        return job.counters(1).ring_sent - before;
    };
    const RingSet& rings = job.vci(0)->engine.rings();

    CHECK(barriers_in_ring() == 10);
    CHECK(messages_in_ring(5) == 0);
    REQUIRE((rings.unpolled().size() == 1 && rings.polled().empty()));
    const Ring* ring = rings.unpolled().front().get();

    messages_in_ring(80);
    CHECK(messages_in_ring(5) == 5);
    CHECK(barriers_in_ring() == 10);
    REQUIRE((rings.unpolled().empty() && rings.polled().size() == 1));
    CHECK(rings.polled().front().get() == ring);

    // Collectives alone do not keep it from a sender who needs it.
    for (int second = 0; job.counters(0).ring_demotions == 0; ++second) {
        REQUIRE(second < 100);
        job.clock.advance(600ms);
        host.run({}, 10);
    }
    CHECK(barriers_in_ring() == 10);
    CHECK((rings.unpolled().size() == 1 && rings.polled().empty()));
}

TEST_CASE("a full ring holds a root back until the receiver polls", "[coll][simulation]") {
    constexpr int kCalls = 40;
    const uint32_t seed = GENERATE(1U, 2U, 3U, 4U);
    SimulatedJob job(2, seed, cramped_settings(), {.places_in_order = seed % 2 == 0});
    Host host(job, 1);
    host.run({}, 10);
    send_messages(job, 1, 0, 1);
    for (int call = 0; call < kCalls; ++call) {
        host.add({kBcast, kSlots, 1 + job.draw(255)});
    }
    Host::Thread& root = host.threads[0];
    job.computing.insert(1);
    for (int turn = 0; turn < 3000; ++turn) {
        job.take_turn();
        host.take_turn(root);
    }
    CHECK(root.step == IB_RMA_COLL_POLL);
    CHECK(root.plans.size() > kCalls / 4);

    job.computing.clear();
    job.run_until([&] { return host.take_turn(root), root.is_idle(); });
    host.run_all();
    CHECK(job.counters(0).coll_slot_writes > kCalls / 3);
    CHECK(job.counters(1).coll_slot_acks > 0);
}

TEST_CASE("a wrong size fails every rank that hears of it", "[coll][simulation]") {
    SimulatedJob job(4, GENERATE(1U, 2U));
    Host host(job, 24);
    host.add({kAllreduce, kSlots, 2});
    host.threads[3].plans.front().words = 1;
    host.run_all();
    host.run({kAllreduce, kSlots, 2}, 1);
    for (const Host::Thread& thread : host.threads) {
        CHECK(thread.failures == 1);
    }
    CHECK((host.threads[2].found_size == 8 && host.threads[2].expected_size == 16));
}

TEST_CASE("a collective that waits for a lost peer ends in an error", "[coll][simulation]") {
    SimulatedJob job(2, GENERATE(1U, 2U));
    job.vci(0)->engine.keepalive().on_lost = nullptr;
    Host host(job, 24);
    host.run({}, 10);
    job.cut(1);
    const Algorithm algorithm = GENERATE(kSlots, kBinomial);
    host.add({kBcast, algorithm, 1, 1, true, false, GENERATE(Form::kBlocking, Form::kNonBlocking)});
    CHECK_THROWS_WITH(job.run_until([&] { return host.take_turn(host.threads[0]), false; }),
                      Catch::Contains("rank 1"));
}

}  // namespace
}  // namespace ib_rma
