// RMA's synchronisation, under every order of events that some seeds give.
#include <catch2/catch.hpp>

#include "support/fake_windows.hpp"
#include "support/simulated_job.hpp"

namespace ib_rma::rma {
namespace {

constexpr int kAll = IB_RMA_ALL_RANKS;

// A window on a simulated job, and the threads of its ranks, which are lists of calls.
class Scene {
public:
    // What a call returns in order to be made again.
    static constexpr int kAgain = -2;

    class Thread {
    public:
        Thread(Scene& scene, int rank) : scene_(scene), rank_(rank) {}

        void call(auto function, auto... arguments) {
            steps_.emplace_back([=, this] { return function(window(), arguments...); });
        }
        void run(const std::function<void()>& code) {
            steps_.emplace_back([code] { return code(), 0; });
        }
        void await(const std::function<bool()>& condition) {
            steps_.emplace_back([condition] { return condition() ? 0 : kAgain; });
        }
        void put(const Bytes& data, int to, int64_t at) {
            call(ib_rma_put, data.data(), data.size(), to, at, nullptr);
        }
        void get(Bytes& data, int from, int64_t at) {
            call(ib_rma_get, data.data(), data.size(), from, at, nullptr);
        }
        // With the rest that the glue does. Each rank is a node.
        void fence(bool no_precede) {
            steps_.emplace_back([=, this] {
                expects_rest_ = true;
                return ib_rma_fence(window(), no_precede, false);
            });
            Vote& vote = scene_.votes_[fences_++];
            run([this, &vote] {
                ++vote.ranks;
                vote.is_yes |= rest_ == IB_RMA_FENCE_VOTE_YES;
                scene_.rests.insert(rest_);
            });
            await([this, &vote] {
                return rest_ < IB_RMA_FENCE_BARRIER || vote.ranks == scene_.job.size();
            });
            run([this, &vote] {
                if (rest_ >= IB_RMA_FENCE_VOTE_NO) {
                    ib_rma_fence_voted(window(), vote.is_yes);
                }
            });
        }

        bool is_done() const { return result_ == 0 && steps_.empty(); }
        bool is_pending() const { return result_ != 0; }
        void advance() {
            if (is_pending()) {
                result_ = checked(ib_rma_test(window(), result_));
            } else if (const int result = is_done() ? kAgain : steps_.front()(); result != kAgain) {
                steps_.pop_front();
                result_ = checked(result);
            }
            if (result_ < IB_RMA_PENDING && std::exchange(expects_rest_, false)) {
                rest_ = std::exchange(result_, 0);
            }
            if (result_ != 0 && result_ < IB_RMA_PENDING) {
                FAIL("a call of rank " << rank_ << " returned " << result_);
            }
        }

    private:
        ib_rma_window* window() { return scene_.windows.at(rank_); }

        Scene& scene_;
        int rank_;
        std::deque<std::function<int()>> steps_;
        int result_ = 0;
        bool expects_rest_ = false;
        int rest_ = 0;
        int fences_ = 0;
    };

    Scene(int ranks, uint32_t seed, size_t bytes, const ib_rma_window_spec& spec = {})
        : windows(bytes, 0),
          job(ranks, seed, cramped_settings(), {.places_in_order = seed % 2 == 0}) {
        windows.ranks_per_node = ranks == 4 ? 2 : 1;
        windows.take_turn = [this] { job.run_for(std::chrono::microseconds(1)); };
        windows.create(job, spec);
    }

    Thread& thread(int rank) { return threads_.emplace_back(*this, rank); }
    Bytes& keep(Bytes bytes) { return buffers_.emplace_back(std::move(bytes)); }
    bool holds(int rank, size_t at, const Bytes& expected) {
        return std::equal(expected.begin(), expected.end(), &windows.memory(rank)[at]);
    }
    void run() {
        job.run_until([this] {
            threads_[job.draw(threads_.size())].advance();
            most_pending =
                std::max(most_pending, std::ranges::count_if(threads_, &Thread::is_pending));
            return std::ranges::all_of(threads_, &Thread::is_done);
        });
    }

private:
    struct Vote {
        int ranks = 0;
        bool is_yes = false;
    };

    std::deque<Bytes> buffers_;  // they outlive the job
    std::deque<Thread> threads_;
    std::map<int, Vote> votes_;

public:
    FakeWindows windows;
    SimulatedJob job;
    std::set<int> rests;  // that fences have left to the glue
    ptrdiff_t most_pending = 0;
};

TEST_CASE("no update under an exclusive lock is lost, and no reader sees half of one", "[rma]") {
    constexpr int kRounds = 6;
    const uint32_t seed = GENERATE(range(0, 24));
    CAPTURE(seed);
    ib_rma_window_spec spec{};
    spec.no_locks = seed % 3 == 0;  // the service VCI then keeps the lock
    Scene scene(4, seed, 16, spec);
    int updates = 0;
    uint64_t steps_if_free = 0;
    for (int rank = 0; rank < 4; ++rank) {
        Scene::Thread& thread = scene.thread(rank);
        Bytes& pair = scene.keep(Bytes(16));
        Bytes& next = scene.keep(Bytes(8));
        for (int round = 0; round < kRounds; ++round) {
            const bool writes = round == rank || scene.job.draw(2) == 0;
            const int locked = writes || scene.job.draw(2) == 0 ? 3 : kAll;
            steps_if_free += locked == kAll ? 0 : 2;
            thread.call(ib_rma_lock, locked, writes, false);
            thread.get(pair, 3, 0);
            thread.call(ib_rma_flush, 3, false);
            thread.run([&] {
                REQUIRE(pair[0] == pair[8]);
                next[0] = static_cast<std::byte>(static_cast<int>(pair[0]) + 1);
            });
            if (writes) {
                ++updates;
                thread.put(next, 3, 0);
                thread.call(ib_rma_flush, 3, true);
                thread.put(next, 3, 8);
            }
            thread.call(ib_rma_unlock, locked);
        }
    }
    const auto steps = [&] {
        uint64_t sum = 0;
        for (int rank = 0; rank < 4; ++rank) {
            sum += scene.job.counters(rank).rma_lock_steps;
        }
        return sum;
    };
    steps_if_free += steps();
    scene.run();
    CHECK(static_cast<int>(scene.windows.memory(3)[8]) == updates);
    CHECK(steps() > steps_if_free);
}

// Each rank stores to its window between the epochs. A put that came early would be overwritten,
// and one that came late would be missed, as would a store by an early get.
TEST_CASE("an active-target epoch touches its target only between the target's calls", "[rma]") {
    constexpr size_t kPlace = 6000;
    const bool uses_fences = GENERATE(true, false);
    const int ranks = GENERATE(2, 3);
    std::set<int> rests;
    for (uint32_t seed = 0; seed < 12; ++seed) {
        CAPTURE(uses_fences, ranks, seed);
        Scene scene(ranks, seed, 2 * kPlace);
        const std::vector<int> numbers{0, 1, 2};
        std::vector<Scene::Thread*> threads(ranks);
        std::ranges::generate(threads, [&, rank = 0]() mutable { return &scene.thread(rank++); });
        for (int epoch = 0; epoch < 6; ++epoch) {
            const size_t size = std::array<size_t, 4>{8, 8, 2000, kPlace}[scene.job.draw(4)];
            const bool gets = scene.job.draw(3) == 0;
            const bool no_precede = scene.job.draw(4) != 0;
            const auto data = [=](int rank, int kind) {
                return pattern(size, epoch * 8 + rank * 2 + kind);
            };
            for (int rank = 0; rank < ranks; ++rank) {
                Scene::Thread& thread = *threads[rank];
                const int next = (rank + 1) % ranks;
                const int previous = (rank + ranks - 1) % ranks;
                Bytes& fetched = scene.keep(Bytes(size));
                thread.await([&scene] { return scene.job.draw(16) == 0; });
                thread.run([=, &memory = scene.windows.memory(rank)] {
                    std::ranges::fill(memory, std::byte{0});
                    std::ranges::copy(data(rank, 1), &memory[kPlace]);
                });
                if (uses_fences) {
                    thread.fence(no_precede);
                } else {
                    thread.call(ib_rma_post, &numbers[previous], 1, false);
                    thread.call(ib_rma_start, &numbers[next], 1, false);
                }
                thread.put(scene.keep(data(rank, 0)), next, 0);
                if (gets) {
                    thread.get(fetched, next, kPlace);
                }
                if (uses_fences) {
                    thread.fence(false);
                } else {
                    thread.call(ib_rma_complete);
                    thread.await([&, rank] {
                        return ib_rma_has_exposure_ended(scene.windows.at(rank)) == 1;
                    });
                }
                thread.run([=, &scene, &fetched] {
                    REQUIRE(scene.holds(rank, 0, data(previous, 0)));
                    REQUIRE((!gets || fetched == data(next, 1)));
                });
            }
        }
        scene.run();
        rests.merge(scene.rests);
    }
    CHECK(rests.size() == (!uses_fences ? 0 : ranks == 2 ? 2 : 4));
}

TEST_CASE("threads whose operations must wait take turns, and all take effect", "[rma]") {
    constexpr int kThreads = 3;
    constexpr size_t kWords = 20000;  // more than may be unanswered
    const uint32_t seed = GENERATE(range(0, 6));
    CAPTURE(seed);
    const std::vector<uint64_t> ones(kWords, 1);
    Scene scene(2, seed, kWords * 8);
    scene.windows.call(0, ib_rma_lock, 1, true, false);
    // Under an exclusive lock, one word goes to the adapter and more go to the target's CPU.
    const auto add = [&](ib_rma_window* window, size_t words) {
        ib_rma_accumulation sum{};
        sum.origin = {address_of(ones.data()), words * 8, nullptr};
        sum.operation = IB_RMA_SUM;
        sum.element = IB_RMA_UINT64;
        sum.element_size = 8;
        const ib_rma_target target{1, 0, {0, words * 8, nullptr}};
        return ib_rma_accumulate(window, &sum, &target);
    };
    scene.windows.call(0, add, 1);
    for (int number = 0; number < kThreads; ++number) {
        Scene::Thread& thread = scene.thread(0);
        thread.call(add, kWords);
        thread.call(add, 1);
        thread.call(ib_rma_flush, 1, true);
    }
    scene.run();
    scene.windows.call(0, ib_rma_unlock, 1);
    std::vector<uint64_t> expected(kWords, kThreads);
    expected[0] += kThreads + 1;
    CHECK(std::memcmp(scene.windows.memory(1).data(), expected.data(), kWords * 8) == 0);
    CHECK(scene.most_pending == kThreads);
    CHECK(scene.job.counters(0).rma_adapter_atomics != 0);
}

TEST_CASE("a put across attached regions asks for each key once, until a detach", "[rma]") {
    ib_rma_window_spec spec{};
    spec.is_dynamic = true;
    const Bytes data = pattern(64, 1);
    Scene scene(2, GENERATE(range(0, 6)), 64, spec);
    FakeWindows& windows = scene.windows;
    Bytes& memory = windows.memory(1);
    const auto put = [&] {
        const int result =
            windows.call(0, ib_rma_put, data.data(), 64, 1, address_of(memory.data()), nullptr);
        windows.call(0, ib_rma_flush, 1, true);
        return result;
    };
    windows.call(1, ib_rma_attach, memory.data(), 32);
    windows.call(1, ib_rma_attach, &memory[32], 32);
    CHECK(put() == IB_RMA_NO_EPOCH);
    windows.call(0, ib_rma_lock, kAll, false, false);
    CHECK(put() + put() == 0);
    CHECK(memory == data);
    CHECK(scene.job.counters(0).rma_key_lookups == 2);

    std::ranges::fill(memory, std::byte{0});
    windows.call(1, ib_rma_detach, &memory[32]);
    CHECK(put() == IB_RMA_OUT_OF_RANGE);
    CHECK(memory == Bytes(64));
}

TEST_CASE("polls alone carry a synchronisation through all its steps", "[rma]") {
    Scene scene(2, GENERATE(range(0, 6)), 8);
    const int ticket = ib_rma_lock(scene.windows.at(1), 0, true, false);
    REQUIRE(ticket >= IB_RMA_PENDING);
    scene.job.run_for(std::chrono::seconds(10));
    CHECK(ib_rma_test(scene.windows.at(1), ticket) == 0);
}

TEST_CASE("a synchronisation with a lost rank ends in an error", "[rma]") {
    const uint32_t seed = GENERATE(range(0, 6));
    const std::array<double, 1> term{1};
    Scene scene(2, seed, 8);
    scene.windows.call(0, ib_rma_lock, 1, false, false);
    scene.job.cut(1);
    Scene::Thread& thread = scene.thread(0);
    if (seed % 2 == 0) {
        scene.windows.add(0, 1, term);
    }
    thread.call(ib_rma_unlock, 1);
    CHECK_THROWS_WITH(scene.run(), Catch::Contains("to rank 1"));
}

}  // namespace
}  // namespace ib_rma::rma
