#include "rma/gate.hpp"

#include <array>
#include <atomic>
#include <catch2/catch.hpp>
#include <functional>
#include <future>

#include "support/fake_windows.hpp"

namespace ib_rma::rma {
namespace {

// One rank's view of the gates of two nodes.
class Visitor final : public Gates {
public:
    using Words = std::array<uint64_t, 2>;

    Visitor(Words& words, int node) : words_(words), node_(node) {}

    void enter(Entrant entrant) { enter_gate(words_[node_], entrant, epochs_, *this); }
    void leave(Entrant entrant) { leave_gate(words_[node_], entrant, epochs_); }
    void lock(LockWord& word) { lock_behind_gate(word, words_[node_], epochs_, *this); }
    uint64_t change(Which which, GateChange change) override {
        const uint64_t first = change_gate(words_[0], change);
        std::this_thread::yield();
        return which == Which::kAll ? first | change_gate(words_[1], change) : first;
    }
    void idle() override {
        has_waited = true;
        std::this_thread::yield();
    }
    void await_waiting() const {
        while (!has_waited) {
            std::this_thread::yield();
        }
    }

    std::atomic<bool> has_waited{false};

private:
    Words& words_;
    int node_;
    uint32_t epochs_ = 0;
};

Entrant opposite(Entrant entrant) {
    return entrant == Entrant::kLockAll ? Entrant::kExclusive : Entrant::kLockAll;
}

TEST_CASE("gates that cannot empty let their own kind in again, and no other", "[rma]") {
    const Entrant kind = GENERATE(Entrant::kLockAll, Entrant::kExclusive);
    Visitor::Words words{};
    Visitor first(words, 0);
    Visitor second(words, 1);
    Visitor other(words, 1);
    first.enter(kind);
    std::atomic<bool> other_is_inside{false};
    std::thread thread([&] {
        other.enter(opposite(kind));
        other_is_inside = true;
    });
    other.await_waiting();

    first.enter(kind);
    CHECK(!first.has_waited);
    second.enter(kind);
    first.leave(kind);
    second.leave(kind);
    CHECK(!other_is_inside);
    first.leave(kind);
    thread.join();
}

TEST_CASE("a writer that waits for a reader does not keep lock_all out", "[rma]") {
    struct Word final : LockWord {
        uint64_t add(uint64_t amount) override { return value.fetch_add(amount); }
        void idle() override {
            has_waited = true;
            std::this_thread::yield();
        }
        std::atomic<uint64_t> value{0};
        std::atomic<bool> has_waited{false};
    } word;
    Visitor::Words words{};
    Visitor writer(words, 0);
    Visitor other(words, 1);
    uint32_t history = 0;
    const uint64_t release = lock_shared(word, false, history);
    std::atomic<bool> has_lock{false};
    std::thread thread([&] {
        writer.lock(word);
        has_lock = true;
    });
    while (!word.has_waited) {
        std::this_thread::yield();
    }

    other.enter(Entrant::kLockAll);
    writer.has_waited = false;
    word.add(release);
    writer.await_waiting();
    CHECK(!has_lock);
    other.leave(Entrant::kLockAll);
    thread.join();
    CHECK(has_lock);
}

TEST_CASE("the two kinds of epoch never meet, and all get in", "[rma]") {
    constexpr int kRanks = 6;
    Visitor::Words words{};
    std::array<std::atomic<int>, 2> inside{};
    std::atomic<int> meetings{0};
    std::vector<std::thread> threads;
    threads.reserve(kRanks);
    for (int rank = 0; rank < kRanks; ++rank) {
        threads.emplace_back([&, rank] {
            Visitor visitor(words, rank % 2);
            std::minstd_rand random(rank + 1);
            for (int round = 0; round < 40; ++round) {
                const size_t kind = random() % 2;
                visitor.enter(static_cast<Entrant>(kind));
                ++inside[kind];
                std::this_thread::yield();
                meetings += inside[1 - kind];
                --inside[kind];
                visitor.leave(static_cast<Entrant>(kind));
            }
        });
    }
    for (std::thread& thread : threads) {
        thread.join();
    }
    CHECK(meetings == 0);
    CHECK(words[0] == words[1]);
    CHECK(words[0] <= 1);
}

TEST_CASE("lock_all sends nothing, and only a turn asks one rank of each node", "[rma]") {
    FakeWindows windows(8, 0);
    FakeJob job(4, Settings{});
    windows.ranks_per_node = 2;
    windows.create(job);
    const auto sent_by = [&](int rank, const std::function<void(ib_rma_window*)>& epoch) {
        const Counters before = job.counters(rank);
        epoch(windows.at(rank));
        const Counters after = job.counters(rank);
        return std::pair(after.rma_packets - before.rma_packets,
                         after.rma_lock_steps - before.rma_lock_steps);
    };
    const auto lock_all = [&](ib_rma_window* window) {
        checked(ib_rma_lock_all(window, false));
        checked(ib_rma_unlock(window, IB_RMA_ALL_RANKS));
    };
    const auto lock = [&](ib_rma_window* window) {
        checked(ib_rma_lock(window, 3, true, false));
        checked(ib_rma_unlock(window, 3));
    };
    using Sent = std::pair<uint64_t, uint64_t>;
    constexpr uint64_t kTurn = 2 + 2 * 2;  // twice the first gate, and twice all
    CHECK(sent_by(1, lock_all) == Sent(0, 0));
    CHECK(sent_by(1, lock) == Sent(kTurn, 2));
    CHECK(sent_by(1, lock) == Sent(0, 2));
    CHECK(sent_by(3, lock) == Sent(0, 2));
    CHECK(sent_by(3, lock_all) == Sent(kTurn, 0));
    CHECK(sent_by(0, lock_all) == Sent(0, 0));
    windows.free();
}

TEST_CASE("lock_all gets past a rank that takes exclusive locks one after another", "[rma]") {
    FakeWindows windows(8, 0);
    FakeJob job(4, Settings{});
    windows.create(job);
    windows.polled = 0;
    const Bytes early = pattern(8, 1);
    const Bytes late = pattern(8, 2);
    checked(ib_rma_lock_all(windows.at(0), false));
    windows.put(0, 3, early);
    checked(ib_rma_flush(windows.at(0), 3, true));

    std::atomic<bool> has_first_lock{false};
    std::future<void> writer = std::async(std::launch::async, [&] {
        for (const int target : {2, 3}) {
            checked(ib_rma_lock(windows.at(1), target, true, false));
            has_first_lock = true;
            windows.put(1, target, late);
        }
        checked(ib_rma_unlock(windows.at(1), 3));
        checked(ib_rma_unlock(windows.at(1), 2));
    });
    // Rank 0's service VCI has answered once the writer has come to the gate.
    const auto has_answered = [&] {
        Service& service = job.process(0).fabric.service();
        const auto held = service.lock();
        return service.engine().counters().work_requests >= 3;
    };
    job.poll_until([&] { return has_first_lock || has_answered(); }, {0});
    CHECK(!has_first_lock);
    windows.put(0, 2, early);
    checked(ib_rma_unlock(windows.at(0), IB_RMA_ALL_RANKS));
    writer.get();
    CHECK(windows.memory(2) == late);
    CHECK(windows.memory(3) == late);
    windows.free();
}

}  // namespace
}  // namespace ib_rma::rma
