#include "softhca/completion_queue.hpp"

#include <bit>

#include "softhca/report.hpp"

namespace softhca {
namespace {

void notify(SharedCq& queue) {
    queue.arming = Arming::None;
    queue.notified_tail = queue.tail;
    ++queue.events;
    ++queue.notifications;
}

}  // namespace

void complete(Slot& owner, SharedCq& queue, const Completion& completion, bool solicited,
              const CqeExtras& extras) {
    std::unique_lock lock(queue.producers);
    const uint32_t tail = queue.tail.load(std::memory_order_relaxed);
    if (queue.overrun) {
        return;
    }
    if (queue.mlx5 ? !has_room_for_cqe(owner.pid, queue)
                   : tail - queue.head.load(std::memory_order_acquire) == queue.depth) {
        queue.overrun = true;
        lock.unlock();
        owner.announce_async_event();
        return;
    }
    const bool urgent = solicited || completion.wc.status != IBV_WC_SUCCESS;
    if (queue.mlx5) {
        queue.tail = tail + 1;  // first, so that the consumer's index is never ahead of it
        queue.urgent_tail = urgent ? tail + 1 : queue.urgent_tail;
        write_cqe(owner.pid, queue.mlx5, tail, completion.wc, extras);
    } else {
        queue.entry(tail) = completion;
        queue.tail.store(tail + 1, std::memory_order_release);
    }
    if (queue.arming == Arming::Any || (queue.arming == Arming::Solicited && urgent)) {
        notify(queue);
        lock.unlock();
        owner.doorbell.ring();
    }
}

CompletionQueue::CompletionQueue(Context& owner, int depth, void* user_context,
                                 ibv_comp_channel* events, int vector, const Mlx5Buffer& mlx5,
                                 bool ignores_overrun)
    : ibv_cq{}, owner_(owner) {
    require(depth >= 1 && depth <= static_cast<int>(mlx5 ? kMaxMlx5CqDepth : kMaxCqDepth), EINVAL,
            "the depth is not between 1 and max_cqe");
    require(vector >= 0 && vector < owner.context.num_comp_vectors, EINVAL,
            "no such completion vector");
    require(events == nullptr || events->context == &owner.context, EINVAL,
            "the channel belongs to another context");
    context = &owner.context;
    channel = events;
    cq_context = user_context;
    handle = owner.new_handle();
    cqe = depth;

    const uint32_t entries = mlx5 ? 1 : std::bit_ceil(static_cast<uint32_t>(depth));
    bytes_ = sizeof(SharedCq) + entries * sizeof(Completion);
    offset_ = owner.allocate(bytes_);
    shared_ = new (&owner.window().at<SharedCq>(offset_)) SharedCq;
    shared_->depth = depth;
    shared_->mask = entries - 1;
    shared_->mlx5 = mlx5;
    shared_->ignores_overrun = ignores_overrun;
    owner.engine().watch(
        *this, channel != nullptr ? Engine::Interest::EveryWakeUp : Engine::Interest::AsyncEvents);
    owner.faults().add(*shared_);
    if (channel != nullptr) {
        CompletionChannel::of(channel).users.add();
    }
}

void CompletionQueue::close() {
    users_.require_unused();
    owner_.faults().remove(*shared_);
    owner_.engine().forget(*this);
    owner_.async_events().retire(static_cast<ibv_cq*>(this));
    if (channel != nullptr) {
        CompletionChannel::of(channel).events.retire(static_cast<ibv_cq*>(this));
        CompletionChannel::of(channel).users.remove();
    }
    owner_.release(offset_, bytes_);
}

int CompletionQueue::take(int most, ibv_wc* results) {
    const std::lock_guard lock(consumers_);
    const uint32_t head = shared_->head.load(std::memory_order_relaxed);
    const auto waiting = static_cast<int>(shared_->tail.load(std::memory_order_acquire) - head);
    int count = 0;
    for (; count < std::min(most, waiting); ++count) {
        const Completion& completion = shared_->entry(head + count);
        results[count] = completion.wc;
        std::atomic<uint32_t>& freed = *completion.freed;
        const uint32_t slots = completion.slots;
        // The entry first: a thread that reuses the freed slot may need room for its completion.
        shared_->head.store(head + count + 1, std::memory_order_release);
        freed += slots;
    }
    return count;
}

void CompletionQueue::arm(bool solicited_only) {
    const std::lock_guard lock(shared_->producers);
    shared_->arming = std::max(shared_->arming, solicited_only ? Arming::Solicited : Arming::Any);
}

void CompletionQueue::arm_from(uint32_t index, uint32_t sequence, bool solicited_only) {
    constexpr uint32_t kSequenceMask = 3;
    const std::lock_guard lock(shared_->producers);
    if (((sequence ^ shared_->events) & kSequenceMask) != 0) {
        return;
    }
    const uint32_t waiting =
        std::min((shared_->tail - index) & kCqIndexMask, shared_->tail - shared_->notified_tail);
    if (waiting > (solicited_only ? shared_->tail - shared_->urgent_tail : 0)) {
        notify(*shared_);
        owner_.slot().doorbell.ring();
    } else {
        shared_->arming =
            std::max(shared_->arming, solicited_only ? Arming::Solicited : Arming::Any);
    }
}

void CompletionQueue::purge(uint32_t qp_number) {
    if (shared_->mlx5) {
        return;  // libmlx5 does it
    }
    const std::lock_guard lock(consumers_);
    const uint32_t head = shared_->head;
    uint32_t first_kept = shared_->tail;
    for (uint32_t position = first_kept; position != head; --position) {
        const Completion completion = shared_->entry(position - 1);
        if (completion.wc.qp_num == qp_number) {
            *completion.freed += completion.slots;
        } else {
            shared_->entry(--first_kept) = completion;
        }
    }
    shared_->head = first_kept;
}

void CompletionQueue::attend() {
    if (channel != nullptr) {
        for (uint32_t due = shared_->notifications.exchange(0); due > 0; --due) {
            CompletionChannel::of(channel).events.push({static_cast<ibv_cq*>(this), 0});
        }
    }
    if (overrun() && !overrun_reported_) {
        overrun_reported_ = true;
        refuse("completion queue", EOVERFLOW, "more completions are waiting than its depth");
        owner_.async_events().push({static_cast<ibv_cq*>(this), IBV_EVENT_CQ_ERR});
    }
}

}  // namespace softhca
