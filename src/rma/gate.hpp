#pragma once

#include <atomic>

#include "rma/task.hpp"

namespace ib_rma::rma {

// Flags of a gate to set and to clear.
struct GateChange {
    uint32_t set = 0;
    uint32_t clear = 0;
};

// Atomically. Returns the word as it was.
uint64_t change_gate(uint64_t& gate, GateChange change);

// A lock that admits any number of lock_all epochs, or any number of exclusive ones, but never both
// kinds. So lock_all needs no lock of any rank.
//
// Each node has a gate: a word that only CPUs touch. All are open to the same kind, at first
// lock_all, whose epochs enter and leave by a local atomic. An epoch of the other kind must turn
// the gates: close them all, wait until they are empty, and open them to its own kind.
class Gate {
public:
    enum class Kind : uint8_t { kLockAll, kExclusive };
    enum class Nodes : uint8_t { kFirst, kAll };

    TaskQueue& tasks() const { return tasks_; }
    uint64_t* shared_word() const { return shared_word_; }

protected:
    // With no word that it shares, the rank is a node by itself.
    Gate(TaskQueue& tasks, uint64_t* shared_word) : tasks_(tasks), shared_word_(shared_word) {}
    ~Gate() = default;

    uint64_t& gate_word() { return shared_word_ != nullptr ? *shared_word_ : own_word_; }
    Task enter(Kind kind);
    // Does nothing for a rank that has not entered.
    void leave(Kind kind);
    bool is_closed() const;

    // Returns the bitwise or of the words as they were.
    virtual Task change_gates(Nodes nodes, GateChange change) = 0;

private:
    Task await_turn(Kind kind);
    Task try_to_turn(Kind kind);
    Task empty_within(Clock::duration limit, GateChange change, Kind leaving);

    TaskQueue& tasks_;
    uint64_t* shared_word_;
    uint64_t own_word_ = 0;
    std::atomic_ref<uint64_t> word_{gate_word()};
    uint32_t epochs_ = 0;  // the word counts a rank once for them all
};

}  // namespace ib_rma::rma
