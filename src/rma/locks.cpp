#include "rma/locks.hpp"

#include <algorithm>

#include "base/assert.hpp"

namespace ib_rma::rma {
namespace {

using namespace std::chrono_literals;

// Four fields of 16 bits. Writers queue by ticket. A writer has the lock if it adds its claim in
// its turn and finds no reader; a reader, if it has added itself and then finds no claim.
constexpr uint64_t kReader = 1;
constexpr uint64_t kClaim = uint64_t{1} << 16;
constexpr uint64_t kTurn = uint64_t{1} << 32;
constexpr uint64_t kTicket = uint64_t{1} << 48;

// Readers that each hold one lock and queue behind a writer for another could wait for each other
// for ever. So such a reader passes waiting writers after this long, and after twice as long each
// further time that it finds the same one, so that the writer does not starve.
constexpr Clock::duration kPatience = 50ms;
constexpr int kMostDoublings = 24;

uint16_t field(uint64_t word, uint64_t unit) {
    return static_cast<uint16_t>(word / unit);
}

uint16_t writers(uint64_t word) {
    return field(word, kTicket) - field(word, kTurn);
}

}  // namespace

// Looks ever more rarely, since each look occupies the adapter that the holder needs.
template <class Done>
Task Locks::watch(int rank, Done done) {
    for (Clock::duration pause = 1us;; pause = std::min<Clock::duration>(2 * pause, 64us)) {
        const uint64_t word = co_await add(rank, 0);
        if (done(word)) {
            co_return 0;
        }
        co_await tasks().sleep(pause);
    }
}

Task Locks::lock(int rank, bool exclusive, bool no_check) {
    locked_ranks_ += rank != IB_RMA_ALL_RANKS ? 1 : 0;
    awaited_lock = rank;
    if (!no_check && rank == IB_RMA_ALL_RANKS) {
        co_await enter(Kind::kLockAll);
    } else if (!no_check && exclusive) {
        co_await lock_exclusive(rank);
    } else if (!no_check) {
        co_await lock_shared(rank);
    }
    awaited_lock.reset();
    set_epoch(rank, exclusive ? Epoch::kExclusive : Epoch::kShared);
    co_return 0;
}

Task Locks::unlock(int rank) {
    set_epoch(rank, Epoch::kNone);
    const uint64_t amount = std::exchange(states_[rank].release, 0);
    co_await release(rank, amount);
    if (rank == IB_RMA_ALL_RANKS) {
        leave(Kind::kLockAll);
        co_return 0;
    }
    IB_RMA_ASSERT(locked_ranks_ != 0);
    --locked_ranks_;
    if (amount != 0 && amount != -kReader) {
        leave(Kind::kExclusive);
    }
    co_return 0;
}

Task Locks::lock_exclusive(int rank) {
    co_await enter(Kind::kExclusive);
    uint64_t seen = co_await add(rank, kTicket + kClaim);
    const uint16_t ticket = field(seen, kTicket);
    const auto is_free = [ticket](uint64_t now) {
        return field(now, kTurn) == ticket && field(now, kReader) == 0;
    };
    while (!is_free(seen)) {
        co_await add(rank, -kClaim);
        // A writer may wait for a reader that waits for a lock_all. So it leaves a gate that
        // closes, keeps its ticket, and enters again before it claims the lock.
        bool is_inside = true;
        co_await watch(rank, [&](uint64_t now) {
            if (!is_free(now) && is_closed() && std::exchange(is_inside, false)) {
                leave(Kind::kExclusive);
            }
            return is_free(now);
        });
        if (!is_inside) {
            co_await enter(Kind::kExclusive);
        }
        seen = co_await add(rank, kClaim);
    }
    // When the turn wraps around, its carry must not reach the tickets.
    states_[rank].release = kTurn - kClaim - (ticket == UINT16_MAX ? kTicket : 0);
    co_return 0;
}

Task Locks::lock_shared(int rank) {
    State& state = states_[rank];
    const bool holds_others = locked_ranks_ > 1;
    const uint64_t first = co_await add(rank, kReader);
    if (writers(first) != 0) {
        // Gives way to the writers that came earlier, and to no others.
        co_await add(rank, -kReader);
        const uint16_t turn = field(first, kTurn);
        const int meetings = std::exchange(state.turn, turn) == turn ? state.meetings : 0;
        state.meetings = std::min(meetings + 1, kMostDoublings);
        const Clock::time_point deadline = tasks().clock.now() + kPatience * (1 << meetings);
        co_await watch(rank, [&](uint64_t now) {
            const uint16_t served = field(now, kTurn) - turn;
            return served >= writers(first) || writers(now) == 0 ||
                   (holds_others && tasks().clock.now() > deadline);
        });
        const uint64_t second = co_await add(rank, kReader);
        if (field(second, kClaim) != 0) {
            co_await watch(rank, [](uint64_t now) { return field(now, kClaim) == 0; });
        }
    }
    state.release = -kReader;
    co_return 0;
}

Task SharedMemoryLocks::change_gates(Nodes /*nodes*/, GateChange change) {
    co_return change_gate(gate_word(), change);
}

Task SharedMemoryLocks::add(int rank, uint64_t amount) {
    const std::atomic_ref word(
        shared_word()[(rank + 1) * (IB_RMA_LOCK_SPACING / sizeof(uint64_t))]);
    co_return amount != 0 ? word.fetch_add(amount) : word.load();
}

}  // namespace ib_rma::rma
