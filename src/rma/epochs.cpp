// The part of Window that opens and closes epochs.
#include <bit>
#include <boost/container/small_vector.hpp>

#include "rma/window.hpp"

namespace ib_rma::rma {

// An epoch for some ranks also ends the one that a fence has opened for all.
void Window::set_epoch(int rank, Epoch epoch) {
    context_.epoch = rank == IB_RMA_ALL_RANKS ? epoch : Epoch::kNone;
    if (rank != IB_RMA_ALL_RANKS) {
        target(rank).set_epoch(epoch);
    }
}

Task Window::release(int rank, uint64_t amount) {
    return rank == IB_RMA_ALL_RANKS ? flush(rank, true) : target(rank).unlock(amount);
}

Task Window::change_gates(Nodes nodes, GateChange change) {
    if (gate_ranks_.empty()) {
        for (int rank = 0; rank < spec_.ranks; ++rank) {
            if ((descriptor_of(rank).flags & WindowDescriptor::kKeepsGate) != 0) {
                gate_ranks_.push_back(rank);
            }
        }
    }
    struct Answer {
        uint64_t old = 0;
        uint64_t reply = 0;
    };
    std::vector<Answer> answers(nodes == Nodes::kAll ? gate_ranks_.size() : 1);
    for (size_t i = 0; i < answers.size(); ++i) {
        if (gate_ranks_[i] == spec_.rank) {
            answers[i].old = change_gate(gate_word(), change);
        } else {
            answers[i].reply = target(gate_ranks_[i])
                                   .requests()
                                   .ask(Request::kChangeGate, std::bit_cast<uint64_t>(change),
                                        std::as_writable_bytes(std::span(&answers[i].old, 1)));
        }
    }
    uint64_t all = 0;
    for (size_t i = 0; i < answers.size(); ++i) {
        if (gate_ranks_[i] != spec_.rank) {
            co_await target(gate_ranks_[i]).reached({0, answers[i].reply});
        }
        all |= answers[i].old;
    }
    co_return all;
}

Task Window::flush(int rank, bool remote) {
    // A copy of the list, which other threads may change during a wait.
    boost::container::small_vector<std::pair<Target*, Mark>, 16> marks;
    if (rank == IB_RMA_ALL_RANKS) {
        for (Target* target : context_.busy) {
            marks.emplace_back(target, Mark{});
        }
    } else if (find(rank) != nullptr) {
        marks.emplace_back(find(rank), Mark{});
    }
    for (auto& entry : marks) {
        co_await tasks().until([&] { return entry.first->begin_flush(remote, entry.second); });
    }
    for (const auto& entry : marks) {
        co_await entry.first->reached(entry.second);
    }
    if (rank == IB_RMA_ALL_RANKS) {
        std::erase_if(context_.busy, [](Target* target) { return target->retire(); });
    }
    co_return 0;
}

// A fence that closes no epoch need not communicate: targets hold early packets back. But RDMA must
// then first ask each target, which costs more than a barrier. So the ranks go by their last such
// epoch. Nor could an origin learn in time that a region has been detached.
Task Window::fence(bool no_precede, bool no_succeed) {
    context_.epoch = no_succeed ? Epoch::kNone : Epoch::kActiveTarget;
    ib_rma_fence_rest rest = IB_RMA_FENCE_DONE;
    if (no_precede && no_succeed) {
        co_return rest;
    }
    const bool could_be_silent = no_precede && !spec_.is_dynamic;
    const bool takes_vote = std::exchange(could_open_silently_, could_be_silent);
    if (could_be_silent && !expects_rdma_) {
        co_await flush(IB_RMA_ALL_RANKS, true);
        context_.opening = origin().server.open_epoch(own_.window);
        rest = IB_RMA_FENCE_NODE_BARRIER;
    } else if (spec_.ranks == 2 && !target(1 - spec_.rank).is_on_this_node()) {
        Target& other = target(1 - spec_.rank);
        co_await flush(spec_.rank, true);
        co_await tasks().until([&] { return other.close_epoch(Request::kFence); });
        ++fences_;
        co_await tasks().until([&] { return local_.fences >= fences_ && other.is_settled(); });
        if (takes_vote) {
            expects_rdma_ = context_.has_used_rdma || local_.fence_followed_rdma[fences_ % 2];
        }
        context_.opening = 0;
    } else {
        // With a third rank, or with shared memory, something could overtake operations that are
        // still to be applied. So their replies must come before the barrier.
        co_await flush(IB_RMA_ALL_RANKS, true);
        context_.opening = 0;
        rest = !takes_vote              ? IB_RMA_FENCE_BARRIER
               : context_.has_used_rdma ? IB_RMA_FENCE_VOTE_YES
                                        : IB_RMA_FENCE_VOTE_NO;
    }
    context_.has_used_rdma = false;
    co_return rest;
}

Task Window::post(std::span<const int> origins, bool no_check) {
    expected_completes_ += origins.size();
    if (!no_check) {
        for (const int rank : origins) {
            target(rank).requests().signal(Request::kPost);
        }
        for (const int rank : origins) {
            co_await tasks().until([&] { return target(rank).requests().endpoint().is_clear(); });
        }
    }
    co_return 0;
}

Task Window::start(std::span<const int> targets, bool no_check) {
    IB_RMA_ASSERT(started_.empty());
    for (const int rank : targets) {
        set_epoch(rank, Epoch::kActiveTarget);
        started_.push_back(find(rank));
    }
    if (no_check) {
        co_return 0;
    }
    co_await tasks().until([&] {
        const auto held = origin().fabric.service().lock();
        while (!targets.empty() && local_.take_post(targets.front())) {
            targets = targets.subspan(1);
        }
        awaited_post_ = targets.empty() ? std::nullopt : std::optional(targets.front());
        return targets.empty();
    });
    co_return 0;
}

Task Window::complete() {
    for (Target* target : started_) {
        Mark unused;
        target->begin_flush(false, unused);
        target->set_epoch(Epoch::kNone);
    }
    for (Target* target : started_) {
        co_await tasks().until([&] { return target->close_epoch(Request::kComplete); });
    }
    for (Target* target : started_) {
        co_await tasks().until([&] { return target->is_settled(); });
    }
    started_.clear();
    co_return 0;
}

}  // namespace ib_rma::rma
