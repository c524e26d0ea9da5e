// Stands in for MPICH: it calls the collectives of every rank of a simulated job.
#pragma once

#include <catch2/catch.hpp>

#include "plan.hpp"
#include "support/simulated_traffic.hpp"

namespace ib_rma {

// The tables of an ib_rma_node_map, from a node for each rank.
struct NodeTables {
    explicit NodeTables(const std::vector<int>& nodes) : nodes(nodes), places(nodes.size()) {
        for (int node = 0; ranks.size() < nodes.size(); ++node) {
            for (size_t rank = 0; rank < nodes.size(); ++rank) {
                if (nodes[rank] == node) {
                    places[rank] = static_cast<int>(ranks.size());
                    ranks.push_back(static_cast<int>(rank));
                }
            }
            sizes.push_back(static_cast<int>(ranks.size()) - starts.back());
            starts.push_back(static_cast<int>(ranks.size()));
        }
    }
    ib_rma_node_map map(int rank) const {
        ib_rma_node_map map{};
        map.count = static_cast<int>(sizes.size());
        if (sizes.size() > 1 && sizes.size() < nodes.size()) {
            const bool is_sorted = std::ranges::is_sorted(nodes);
            map = {map.count,
                   nodes[rank],
                   std::ranges::min(sizes),
                   std::ranges::max(sizes),
                   starts.data(),
                   is_sorted ? nullptr : ranks.data(),
                   is_sorted ? nullptr : places.data()};
        }
        return map;
    }

    std::vector<int> nodes, places, ranks, sizes, starts{0};
};

// Does the glue's part for all ranks, one step at a time.
class Host {
    using enum Algorithm;
    using enum Collective;

public:
    // A rank's calls on one communicator, one after the other. Several may share a communicator.
    struct Thread : ib_rma_coll_call {
        bool is_idle() const { return step == IB_RMA_COLL_DONE && plans.empty(); }

        Host* host;
        size_t lane;
        ib_rma_coll_request request;
        std::deque<Plan> plans;
        Plan plan;
        int step;
        int calls, failures;
        Words in, out;
        std::vector<ib_rma_coll_block> blocks;
    };

    // Each lane has a thread on every rank, and a communicator unless all share one.
    Host(SimulatedJob& job, uint32_t most_rings, int lanes = 1, bool share = false)
        : job_(job), nodes_(job.nodes) {
        for (int rank = 0; rank < job.size(); ++rank) {
            ib_rma_vci& vci = *job.vci(rank);
            vci.collectives.emplace(vci.engine, vci.sender, vci.receiver,
                                    coll::Scheduler::Config{most_rings, 1, 0});
            vci.receiver.match_apart(1, 64);
            ib_rma_own_address(&job.process(rank), &addresses_.emplace_back());
        }
        for (int index = 0; index < lanes * job.size(); ++index) {
            Thread& thread = threads.emplace_back(Thread{});
            thread.host = this;
            thread.lane = index / job.size();
            states.emplace_back().map = {
                addresses_.data(), sizeof(ib_rma_address), nullptr, 0, 1, 1};
            states.back().nodes = nodes_.map(index % job.size());
            thread.state = &states[share ? index % job.size() : index];
            thread.context = share ? 0 : 2 * thread.lane;
            thread.tag = 100 + static_cast<int>(thread.lane);
            thread.rank = index % job.size();
            thread.ranks = job.size();
            thread.peer = [](ib_rma_coll_call* call, int other) {
                return static_cast<Thread*>(call)->host->job_.peer(call->rank, other);
            };
        }
    }

    void add(Plan plan, size_t lane = 0) {
        plan.salt = ++salt_ << 8;
        for (Thread& thread : threads) {
            if (thread.lane == lane) {
                thread.plans.push_back(plan);
            }
        }
    }
    void run(const Plan& plan, int times) {
        for (; times != 0; --times) {
            add(plan);
        }
        run_all();
    }
    void run_all() {
        // Each step gets the whole time limit, since shared memory leaves the network idle.
        while (!std::ranges::all_of(threads, &Thread::is_idle)) {
            job_.run_until([this, before = steps_] {
                take_turn(threads[job_.draw(threads.size())]);
                return steps_ != before;
            });
        }
    }

    void take_turn(Thread& thread) {
        if (thread.is_idle() || thread.step == IB_RMA_COLL_PENDING) {
            return;
        }
        if (thread.step == IB_RMA_COLL_DONE) {
            start(thread);
        } else if (thread.plan.form == Form::kBlocking) {
            follow(thread,
                   checked(ib_rma_coll_resume(job_.vci(thread.rank), &thread, thread.step)));
        } else {
            follow(thread,
                   checked(ib_rma_coll_resume_request(job_.vci(thread.rank), &thread.request)));
        }
    }
    void start(Thread& thread) {
        const Plan& plan = thread.plan = thread.plans.front();
        thread.plans.pop_front();
        set_buffers(thread);
        thread.collective = static_cast<ib_rma_collective>(plan.collective);
        thread.root = plan.root;
        thread.is_ordered = !plan.commutes;
        thread.is_exclusive = plan.is_variant;
        thread.element_size = plan.commutes ? 8 : 0;
        thread.element = plan.commutes ? IB_RMA_UINT64 : IB_RMA_OPAQUE;
        thread.operation = IB_RMA_SUM;
        thread.failed = false;
        const std::span<const Algorithm> names = algorithms_of(plan.collective);
        thread.state->forced[thread.collective] =
            plan.algorithm
                ? static_cast<int>(std::ranges::find(names, *plan.algorithm) - names.begin()) + 1
                : 0;
        thread.request = {.call = &thread,
                          .notify =
                              [](ib_rma_coll_request* request, int step) {
                                  auto& owner = *static_cast<Thread*>(request->call);
                                  owner.host->follow(owner, step);
                              },
                          .is_persistent = plan.form == Form::kPersistent,
                          .algorithm = 0,
                          .sequence = 0,
                          .next = nullptr};
        coll::Scheduler& scheduler = scheduler_of(thread.rank);
        follow(thread, checked(guarded(*job_.vci(thread.rank), int{IB_RMA_ERROR}, [&] {
                   if (plan.form == Form::kBlocking) {
                       return scheduler.start(thread, choice_);
                   }
                   const int answer = scheduler.prepare(thread.request, choice_);
                   return answer != IB_RMA_COLL_DONE ? answer
                                                     : scheduler.submit(thread.request, choice_);
               })));
    }
    coll::Scheduler& scheduler_of(int rank) { return job_.vci(rank)->collectives.value(); }

    std::deque<Thread> threads;
    std::deque<ib_rma_coll_state> states;

private:
    static void set_buffers(Thread& thread) {
        const Plan& plan = thread.plan;
        const Collective collective = plan.collective;
        const bool has_root =
            collective == kReduce || collective == kGather || collective == kScatter;
        thread.in_place = plan.in_place && (!has_root || thread.rank == plan.root);
        thread.in = plan.input(thread.rank, thread.ranks);
        thread.out.assign(
            collective == kScan ? plan.words : plan.output(thread.rank, thread.ranks).size(), 0);
        if (thread.in_place && collective == kScatter) {
            thread.out.clear();
        } else if (thread.in_place || collective == kBcast) {
            const bool gathers =
                collective == kGather || collective == kAllgather || collective == kAllgatherv;
            thread.out.resize(std::max(thread.out.size(), thread.in.size()));
            std::ranges::copy(thread.in,
                              thread.out.data() + (gathers ? plan.words_before(thread.rank) : 0));
        }
        const auto buffer = [](const Words& words, size_t first, size_t count) {
            return ib_rma_buffer{address_of(words.data()) + 8 * first, 8 * count, nullptr};
        };
        thread.input = buffer(thread.in, 0, thread.in.size());
        thread.output = buffer(thread.out, 0, collective == kAllgatherv ? 0 : thread.out.size());
        thread.blocks.clear();
        for (int rank = 0;
             rank < thread.ranks && (collective == kAllgatherv || plan.has_uneven_blocks());
             ++rank) {
            thread.blocks.push_back(
                {buffer(thread.out, plan.words_before(rank), plan.block_words(rank)), rank});
        }
        thread.receives = thread.blocks.empty() ? nullptr : thread.blocks.data();
        thread.receive_count = static_cast<int>(thread.blocks.size());
    }

    void follow(Thread& thread, int step) {
        thread.step = step;
        steps_ += step != IB_RMA_COLL_POLL ? 1 : 0;
        if (step == IB_RMA_COLL_HOSTS_CHOICE) {
            FAIL("the core has left " << name_of(thread.plan.collective) << " to the host");
        } else if (step == IB_RMA_COLL_DONE) {
            check_result(thread);
        } else if (step == IB_RMA_COLL_COMBINE) {
            const auto* left =
                reinterpret_cast<uint64_t*>(to_pointer(thread.source.buffer.address));
            auto* right =
                reinterpret_cast<uint64_t*>(to_pointer(thread.destination.buffer.address));
            for (size_t index = 0; index < thread.destination.buffer.size / 8; ++index) {
                right[index] = thread.plan.combine(left[index], right[index]);
            }
        }
    }

    void check_result(Thread& thread) {
        const Plan& plan = thread.plan;
        CAPTURE(name_of(plan.collective), name_of(plan.algorithm.value_or(kMpich)), plan.words,
                plan.root, plan.in_place, plan.is_variant, plan.commutes, thread.rank);
        ++thread.calls;
        thread.failures += thread.failed ? 1 : 0;
        int wrong = 0;
        for (const Thread& other : threads) {
            const int started = other.calls + (other.step != IB_RMA_COLL_DONE ? 1 : 0);
            const bool is_behind = other.lane == thread.lane && started < thread.calls;
            wrong += plan.collective == kBarrier && is_behind ? 1 : 0;
        }
        if (!thread.failed && !(plan.collective == kScatter && thread.in_place)) {
            const Words expected = plan.output(thread.rank, thread.ranks);
            wrong += std::equal(expected.begin(), expected.end(), thread.out.begin()) ? 0 : 1;
        }
        REQUIRE(wrong == 0);
    }

    SimulatedJob& job_;
    NodeTables nodes_;
    std::vector<ib_rma_address> addresses_;
    Choice choice_{Settings()};
    uint64_t salt_ = 0;
    uint64_t steps_ = 0;
};

}  // namespace ib_rma
