#pragma once

#include <unordered_map>

#include "endpoint/handover.hpp"
#include "rma/gate.hpp"

namespace ib_rma::rma {

// The access epoch that covers a target. Fences and MPI_Win_start open active-target ones.
enum class Epoch : uint8_t { kNone, kActiveTarget, kShared, kExclusive };

// The passive-target locks of a window, as one rank takes them. Each is a fair readers-writer lock
// in a 64-bit word that is only ever added to. A subclass says how the words are reached.
class Locks : public Gate {
public:
    // These two take IB_RMA_ALL_RANKS.
    Task lock(int rank, bool exclusive, bool no_check);
    Task unlock(int rank);

    // Has this thread do what the service thread would otherwise have to be woken for.
    virtual void assist_service() {}
    virtual void destroy() = 0;

    Handover* handover = nullptr;     // of its VCI, if it has one
    std::optional<int> awaited_lock;  // the rank of the last that was asked for, until it is held

protected:
    using Gate::Gate;
    ~Locks() = default;

    virtual void set_epoch(int /*rank*/, Epoch /*epoch*/) {}
    // Atomically. Returns the word as it was.
    virtual Task add(int rank, uint64_t amount) = 0;
    // Completes the operations on a rank, or on all, and then adds the amount, unless it is 0.
    virtual Task release(int rank, uint64_t amount) = 0;

private:
    struct State {
        uint64_t release = 0;  // 0 unless the lock is really held
        // The last writer that a reader gave way to, and how often.
        uint16_t turn = 0;
        uint16_t meetings = 0;
    };

    Task lock_exclusive(int rank);
    Task lock_shared(int rank);
    template <class Done>
    Task watch(int rank, Done done);

    std::unordered_map<int, State> states_;
    uint32_t locked_ranks_ = 0;
};

// All that the core does for a window that lies wholly in one node's shared memory.
class SharedMemoryLocks final : private TaskQueue, public Locks {
public:
    // The gate's word comes first, and then each rank's, IB_RMA_LOCK_SPACING bytes apart.
    explicit SharedMemoryLocks(uint64_t* words) : TaskQueue(Clock::system()), Locks(*this, words) {}

    void destroy() override { delete this; }

private:
    Task change_gates(Nodes nodes, GateChange change) override;
    Task add(int rank, uint64_t amount) override;
    Task release(int rank, uint64_t amount) override { return add(rank, amount); }
};

}  // namespace ib_rma::rma
