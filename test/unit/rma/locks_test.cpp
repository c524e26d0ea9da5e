#include "rma/locks.hpp"

#include <catch2/catch.hpp>

#include "support/fake_windows.hpp"

namespace ib_rma::rma {
namespace {

using namespace std::chrono_literals;

// The words of a window on two nodes. Each access takes a random time, on a clock of its own.
struct Words final : Clock {
    explicit Words(unsigned seed) : random(seed) {}
    time_point now() const override { return time; }

    std::minstd_rand random;
    time_point time;
    duration longest_access = 3ms;
    std::array<uint64_t, 2> gates{};
    std::array<uint64_t, 2> locks{};
};

class Rank final : public Locks {
public:
    Rank(Words& words, int node) : Locks(queue_, &words.gates[node]), words_(words) {}

    void begin_lock(int rank, bool exclusive) {
        ticket_ = queue_.start(lock(rank, exclusive, false));
    }
    void begin_unlock(int rank) { ticket_ = queue_.start(unlock(rank)); }
    bool is_waiting() const { return ticket_ != 0; }
    void poll() { ticket_ = is_waiting() ? queue_.collect(ticket_) : 0; }
    void destroy() override {}

private:
    Task travel() {
        if (words_.longest_access != 0ms) {
            co_await queue_.sleep(words_.random() % 100 * words_.longest_access / 100);
        }
        co_return 0;
    }
    Task change_gates(Nodes nodes, GateChange change) override {
        uint64_t all = 0;
        for (int node = 0; node < (nodes == Nodes::kAll ? 2 : 1); ++node) {
            co_await travel();
            all |= change_gate(words_.gates[node], change);
        }
        co_return all;
    }
    Task add(int rank, uint64_t amount) override {
        co_await travel();
        const uint64_t old = std::exchange(words_.locks[rank], words_.locks[rank] + amount);
        co_await travel();
        co_return old;
    }
    Task release(int rank, uint64_t amount) override {
        return rank == IB_RMA_ALL_RANKS ? travel() : add(rank, amount);
    }

    Words& words_;
    TaskQueue queue_{words_};
    int ticket_ = 0;
};

struct LockScene {
    explicit LockScene(unsigned seed) : words(seed) {
        for (int rank = 0; rank < 6; ++rank) {
            ranks.emplace_back(words, rank % 2);
        }
    }
    // True if the rank's call ends within that time.
    bool ends(int rank, Clock::duration limit = 2s) {
        for (const auto end = words.time + limit; ranks[rank].is_waiting() && words.time < end;) {
            step();
        }
        return !ranks[rank].is_waiting();
    }
    void step() {
        words.time += 100us;
        ranks[words.random() % ranks.size()].poll();
    }
    bool locks(int rank, int target, bool exclusive, Clock::duration limit = 2s) {
        ranks[rank].begin_lock(target, exclusive);
        return ends(rank, limit);
    }
    bool unlocks(int rank, int target) {
        ranks[rank].begin_unlock(target);
        return ends(rank);
    }

    Words words;
    std::deque<Rank> ranks;
};

TEST_CASE("a free lock is taken without waiting, also when its tickets wrap around", "[rma]") {
    LockScene scene(1);
    scene.words.longest_access = 0ms;
    bool has_waited = false;
    for (int round = 0; round < 70000; ++round) {
        has_waited |= !scene.locks(0, 0, true, 0s) || !scene.unlocks(0, 0);
        has_waited |= !scene.locks(0, 0, false, 0s) || !scene.locks(1, 0, false, 0s);
        has_waited |= !scene.unlocks(0, 0) || !scene.unlocks(1, 0);
    }
    CHECK(!has_waited);
    const uint64_t turns = 70000 % 65536;
    CHECK(scene.words.locks[0] == (turns << 48 | turns << 32));
}

TEST_CASE("a reader passes a waiting writer only if it holds other locks", "[rma]") {
    const bool holds_others = GENERATE(false, true);
    LockScene scene(GENERATE(range(1U, 6U)));
    REQUIRE(scene.locks(0, 0, false));
    REQUIRE(!scene.locks(1, 0, true));
    REQUIRE((!holds_others || scene.locks(2, 1, false)));
    CHECK(!scene.locks(2, 0, false, 40ms));
    CHECK(scene.ends(2) == holds_others);

    REQUIRE(scene.unlocks(0, 0));
    const int first = holds_others ? 2 : 1;
    CHECK(scene.ends(first));
    CHECK(!scene.ends(3 - first));
    REQUIRE(scene.unlocks(first, 0));
    CHECK(scene.ends(3 - first));
}

TEST_CASE("gates that cannot empty let their own kind in again, and no other", "[rma]") {
    const bool exclusive = GENERATE(false, true);
    LockScene scene(GENERATE(range(1U, 6U)));
    REQUIRE(scene.locks(0, exclusive ? 0 : IB_RMA_ALL_RANKS, exclusive));
    REQUIRE(!scene.locks(1, exclusive ? IB_RMA_ALL_RANKS : 0, !exclusive, 40ms));

    CHECK(!scene.locks(3, exclusive ? 1 : IB_RMA_ALL_RANKS, exclusive, 10ms));
    CHECK(scene.ends(3));
    REQUIRE(scene.unlocks(0, exclusive ? 0 : IB_RMA_ALL_RANKS));
    CHECK(!scene.ends(1));
    REQUIRE(scene.unlocks(3, exclusive ? 1 : IB_RMA_ALL_RANKS));
    CHECK(scene.ends(1));
}

TEST_CASE("a writer that waits for a reader does not keep lock_all out", "[rma]") {
    LockScene scene(GENERATE(range(1U, 6U)));
    REQUIRE(scene.locks(0, 0, false));
    REQUIRE(!scene.locks(1, 0, true));

    CHECK(scene.locks(2, IB_RMA_ALL_RANKS, false));
    REQUIRE(scene.unlocks(0, 0));
    CHECK(!scene.ends(1));
    REQUIRE(scene.unlocks(2, IB_RMA_ALL_RANKS));
    CHECK(scene.ends(1));
}

TEST_CASE("lock_all gets past a rank that takes exclusive locks one after another", "[rma]") {
    LockScene scene(GENERATE(range(1U, 6U)));
    REQUIRE(scene.locks(0, 0, true));
    REQUIRE(!scene.locks(1, IB_RMA_ALL_RANKS, false, 40ms));

    CHECK(scene.locks(0, 1, true));
    REQUIRE((scene.unlocks(0, 1) && scene.unlocks(0, 0)));
    CHECK(scene.ends(1));
}

TEST_CASE("locks that conflict are never held at once, and all get in", "[rma]") {
    struct Wish {
        int target = 0;
        bool exclusive = false;
        bool is_locking = false;
        int rounds = 0;
    };
    const unsigned seed = GENERATE(range(1U, 41U));
    CAPTURE(seed);
    LockScene scene(seed);
    std::array<Wish, 6> wishes;
    const auto holds = [&](int rank) {
        return wishes[rank].is_locking && !scene.ranks[rank].is_waiting();
    };
    int conflicts = 0;
    const auto is_over = [&](const Wish& wish) { return wish.rounds == 8; };
    while (!std::ranges::all_of(wishes, is_over) && scene.words.time < Clock::time_point(60s)) {
        scene.step();
        const int rank = static_cast<int>(scene.words.random() % wishes.size());
        Wish& wish = wishes[rank];
        for (int other = 0; other < 6 && holds(rank) && wish.exclusive; ++other) {
            const int target = wishes[other].target;
            conflicts += other != rank && holds(other) &&
                         (target == IB_RMA_ALL_RANKS || target == wish.target);
        }
        if (scene.ranks[rank].is_waiting() || is_over(wish) || scene.words.random() % 8 != 0) {
            continue;
        }
        if (std::exchange(wish.is_locking, !wish.is_locking)) {
            scene.ranks[rank].begin_unlock(wish.target);
            ++wish.rounds;
        } else {
            wish.target = static_cast<int>(scene.words.random() % 3) - 1;
            wish.exclusive = wish.target != IB_RMA_ALL_RANKS && scene.words.random() % 2 == 0;
            scene.ranks[rank].begin_lock(wish.target, wish.exclusive);
        }
    }
    CHECK(conflicts == 0);
    for (int rank = 0; rank < 6; ++rank) {
        CHECK((is_over(wishes[rank]) && scene.ends(rank)));
    }
    CHECK(scene.words.gates[0] == scene.words.gates[1]);
    CHECK(scene.words.gates[0] <= 1);
}

TEST_CASE("lock_all sends nothing, and only a turn asks one rank of each node", "[rma]") {
    FakeWindows windows(8, 0);
    FakeJob job(4, Settings{});
    windows.ranks_per_node = 2;
    windows.create(job);
    const auto sent_by = [&](int rank, int target) {
        const Counters before = job.counters(rank);
        windows.call(rank, ib_rma_lock, target, target != IB_RMA_ALL_RANKS, false);
        windows.call(rank, ib_rma_unlock, target);
        const Counters after = job.counters(rank);
        return std::pair(after.rma_packets - before.rma_packets,
                         after.rma_lock_steps - before.rma_lock_steps);
    };
    using Sent = std::pair<uint64_t, uint64_t>;
    constexpr uint64_t kTurn = 2 + 2 * 2;  // twice the first gate, and twice all
    CHECK(sent_by(1, IB_RMA_ALL_RANKS) == Sent(0, 0));
    CHECK(sent_by(1, 3) == Sent(kTurn, 2));
    CHECK(sent_by(1, 3) == Sent(0, 2));
    CHECK(sent_by(3, 3) == Sent(0, 2));
    CHECK(sent_by(3, IB_RMA_ALL_RANKS) == Sent(kTurn, 0));
    CHECK(sent_by(0, IB_RMA_ALL_RANKS) == Sent(0, 0));
    windows.free();
}

}  // namespace
}  // namespace ib_rma::rma
