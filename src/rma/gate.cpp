#include "rma/gate.hpp"

#include <algorithm>

#include "base/assert.hpp"

namespace ib_rma::rma {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t kForExclusive = 1;
constexpr uint32_t kClosed = 2;
constexpr uint32_t kHasDelegate = 4;  // one of this node's waiters sees to the turn
constexpr uint32_t kIsTurning = 8;    // in the first gate: some delegate is at it

// An epoch may be unable to end before another of its kind has begun, as when both contain a
// barrier. So gates that do not empty reopen for this long. They stay closed for 1, 2, 1, 4, 1, 2,
// 1, 8, ... times as long, which in the end outlasts any epoch, and yet is mostly short.
constexpr Clock::duration kClosure = 50ms;

// The flags are followed by a count for each kind, of those that are inside or wait for a turn.
uint64_t unit_of(Gate::Kind kind) {
    return uint64_t{1} << (kind == Gate::Kind::kLockAll ? 32 : 48);
}

bool has_any(uint64_t word, Gate::Kind kind) {
    return static_cast<uint16_t>(word / unit_of(kind)) != 0;
}

bool is_for(uint64_t word, Gate::Kind kind) {
    return ((word & kForExclusive) != 0) == (kind == Gate::Kind::kExclusive);
}

// A look wakes service threads, so looks grow rarer as the wait grows longer.
Clock::duration pause_after(Clock::duration waited) {
    return std::min<Clock::duration>(waited / 8, 10ms);
}

}  // namespace

uint64_t change_gate(uint64_t& gate, GateChange change) {
    const std::atomic_ref word(gate);
    uint64_t old = word;
    while (!word.compare_exchange_weak(old, (old | change.set) & ~uint64_t{change.clear})) {
    }
    return old;
}

bool Gate::is_closed() const {
    return (word_ & kClosed) != 0;
}

Task Gate::enter(Kind kind) {
    if (epochs_ == 0) {
        const auto is_shut_out = [kind](uint64_t word) {
            return is_for(word, kind) && (word & kClosed) != 0;
        };
        while (is_shut_out(word_.fetch_add(unit_of(kind)))) {
            word_ -= unit_of(kind);
            co_await tasks_.until([&] { return !is_shut_out(word_); });
        }
        if (!is_for(word_, kind)) {
            co_await await_turn(kind);
        }
        // Another thread may have entered during a wait.
        if (epochs_ != 0) {
            word_ -= unit_of(kind);
        }
    }
    ++epochs_;
    co_return 0;
}

void Gate::leave(Kind kind) {
    if (epochs_ != 0 && --epochs_ == 0) {
        IB_RMA_ASSERT(has_any(word_, kind) && is_for(word_, kind));
        word_ -= unit_of(kind);
    }
}

// The waiter is counted, so the gate cannot turn back before it has left.
Task Gate::await_turn(Kind kind) {
    const Clock::time_point start = tasks_.clock.now();
    for (uint64_t word = word_; !is_for(word, kind); word = word_) {
        if ((word & (kClosed | kHasDelegate)) != 0 ||
            (word_.fetch_or(kHasDelegate) & kHasDelegate) != 0) {
            co_await tasks_.sleep();
            continue;
        }
        co_await try_to_turn(kind);
        if (!is_for(word_, kind)) {
            co_await tasks_.sleep(pause_after(tasks_.clock.now() - start));
        }
        word_ &= ~uint64_t{kHasDelegate};
    }
    co_return 0;
}

Task Gate::try_to_turn(Kind kind) {
    const uint64_t first = co_await change_gates(Nodes::kFirst, {.set = kIsTurning});
    if ((first & kIsTurning) != 0) {
        co_return 0;
    }
    const bool is_exclusive = kind == Kind::kExclusive;
    const Kind leaving = is_exclusive ? Kind::kLockAll : Kind::kExclusive;
    const GateChange turn =
        is_exclusive ? GateChange{kForExclusive, kClosed} : GateChange{0, kForExclusive | kClosed};
    for (int tries = 1; !is_for(first, kind); ++tries) {
        const uint64_t are_empty =
            co_await empty_within(kClosure * (tries & -tries), {.set = kClosed}, leaving);
        if (are_empty != 0) {
            co_await change_gates(Nodes::kAll, turn);
            break;
        }
        co_await empty_within(kClosure, {.clear = kClosed}, leaving);
    }
    co_return co_await change_gates(Nodes::kFirst, {.clear = kIsTurning});
}

// Makes the change, and returns 1 if the gates then lose all epochs of that kind in time.
Task Gate::empty_within(Clock::duration limit, GateChange change, Kind leaving) {
    for (const Clock::time_point start = tasks_.clock.now();;) {
        const uint64_t words = co_await change_gates(Nodes::kAll, change);
        const Clock::duration waited = tasks_.clock.now() - start;
        if (!has_any(words, leaving) || waited > limit) {
            co_return has_any(words, leaving) ? 0 : 1;
        }
        co_await tasks_.sleep(pause_after(waited));
    }
}

}  // namespace ib_rma::rma
