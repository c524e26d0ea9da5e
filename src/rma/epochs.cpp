// The part of Window that opens and closes epochs.
#include <boost/container/small_vector.hpp>

#include "rma/window.hpp"

namespace ib_rma::rma {

uint64_t Window::change(Which which, GateChange change) {
    if (gatekeepers_.empty()) {
        for (int rank = 0; rank < spec_.ranks; ++rank) {
            if ((exposure_of(rank).flags & Exposure::kKeepsGate) != 0) {
                gatekeepers_.push_back(rank);
            }
        }
    }
    struct Answer {
        uint64_t old = 0;
        Mark mark;
    };
    boost::container::small_vector<Answer, 16> answers(which == Which::kAll ? gatekeepers_.size()
                                                                            : 1);
    for (size_t i = 0; i < answers.size(); ++i) {
        if (gatekeepers_[i] == spec_.rank) {
            answers[i].old = change_gate(*exposed_.gate, change);
        } else {
            answers[i].mark = target(gatekeepers_[i]).ask_to_change_gate(change, answers[i].old);
        }
    }
    uint64_t all = 0;
    for (size_t i = 0; i < answers.size(); ++i) {
        if (gatekeepers_[i] != spec_.rank) {
            target(gatekeepers_[i]).await(answers[i].mark);
        }
        all |= answers[i].old;
    }
    return all;
}

void Window::idle() {
    origin().fabric.service().assist();
    make_progress();
}

void Window::lock(int rank, bool exclusive, bool no_check) {
    ++locks_;
    Target& locked = target(rank);
    if (!no_check && exclusive) {
        locked.release = lock_behind_gate(locked, *exposed_.gate, epochs_in_gate_, *this);
    } else if (!no_check) {
        locked.release = lock_shared(locked, locks_ > 1, locked.lock_history);
    }
    locked.hold = exclusive ? Target::Hold::kExclusive : Target::Hold::kShared;
}

void Window::unlock(int rank) {
    Target& locked = target(rank);
    const bool is_in_gate = locked.hold == Target::Hold::kExclusive && locked.release != 0;
    locked.await(locked.unlock());
    locked.hold = Target::Hold::kNone;
    --locks_;
    if (is_in_gate) {
        leave_gate(*exposed_.gate, Entrant::kExclusive, epochs_in_gate_);
    }
}

void Window::lock_all(bool no_check) {
    if (!no_check) {
        enter_gate(*exposed_.gate, Entrant::kLockAll, epochs_in_gate_, *this);
    }
    has_locked_all_ = true;
}

void Window::unlock_all() {
    flush_all(true);
    has_locked_all_ = false;
    leave_gate(*exposed_.gate, Entrant::kLockAll, epochs_in_gate_);
}

void Window::flush(int rank, bool remote) {
    if (Target* target = targets_[rank].get(); target != nullptr) {
        target->await(target->flush(remote));
    }
}

void Window::flush_all(bool remote) {
    // A copy of the list, which other threads may change during a wait.
    boost::container::small_vector<std::pair<Target*, Mark>, 16> marks;
    for (Target* target : context_.busy) {
        marks.emplace_back(target, Mark{});
    }
    for (auto& [target, mark] : marks) {
        mark = target->flush(remote);
    }
    for (const auto& [target, mark] : marks) {
        target->await(mark);
    }
    std::erase_if(context_.busy, [](Target* target) { return target->retire(); });
}

// A fence that closes no epoch need not communicate: targets hold early packets back. But RDMA must
// then first ask each target, which costs more than a barrier. So the ranks go by their last such
// epoch. Nor could an origin learn in time that a region has been detached.
ib_rma_fence_rest Window::fence(bool no_precede) {
    const bool could_be_silent = no_precede && !spec_.is_dynamic;
    const bool takes_vote = std::exchange(could_open_silently_, could_be_silent);
    ib_rma_fence_rest rest = IB_RMA_FENCE_DONE;
    if (could_be_silent && !expects_rdma_) {
        flush_all(true);
        context_.opening = origin().server.open_epoch(own_.window);
        rest = IB_RMA_FENCE_NODE_BARRIER;
    } else if (spec_.ranks == 2 && !target(1 - spec_.rank).is_on_this_node()) {
        const bool has_used_rdma = exchange_fences(target(1 - spec_.rank));
        expects_rdma_ = takes_vote ? has_used_rdma : expects_rdma_;
        context_.opening = 0;
    } else {
        // With a third rank, or with shared memory, something could overtake operations that are
        // still to be applied. So their replies must come before the barrier.
        flush_all(true);
        context_.opening = 0;
        rest = !takes_vote              ? IB_RMA_FENCE_BARRIER
               : context_.has_used_rdma ? IB_RMA_FENCE_VOTE_YES
                                        : IB_RMA_FENCE_VOTE_NO;
    }
    context_.has_used_rdma = false;
    return rest;
}

bool Window::exchange_fences(Target& other) {
    flush(spec_.rank, true);
    other.close_epoch(Request::kFence);
    ++fences_;
    context_.serve_until([this] { return exposed_.fences >= fences_; });
    other.settle();
    return context_.has_used_rdma || exposed_.fence_followed_rdma[fences_ % 2];
}

void Window::post(std::span<const int> origins) {
    for (const int rank : origins) {
        target(rank).signal(Request::kPost);
    }
    for (const int rank : origins) {
        context_.serve_until([&] { return target(rank).endpoint().is_clear(); });
    }
}

void Window::start(std::span<const int> targets) {
    context_.serve_until([&] {
        const auto held = origin().fabric.service().lock();
        while (!targets.empty() && exposed_.take_post(targets.front())) {
            targets = targets.subspan(1);
        }
        return targets.empty();
    });
}

void Window::complete(std::span<const int> targets) {
    for (const int rank : targets) {
        target(rank).flush(false);
    }
    for (const int rank : targets) {
        target(rank).close_epoch(Request::kComplete);
    }
    for (const int rank : targets) {
        target(rank).settle();
    }
}

// No origin can complete the next epoch before this one has ended, so a count will do.
bool Window::end_exposure(uint64_t origins, bool wait) {
    const auto has_ended = [&] { return exposed_.completes >= completes_ + origins; };
    if (wait) {
        context_.serve_until(has_ended);
    } else if (!has_ended()) {
        origin().fabric.service().assist();
        make_progress();
    }
    const bool ended = has_ended();
    completes_ += ended ? origins : 0;
    return ended;
}

}  // namespace ib_rma::rma
