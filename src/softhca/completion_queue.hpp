#pragma once

#include <infiniband/verbs.h>

#include <mutex>

#include "softhca/context.hpp"
#include "softhca/mlx5_queues.hpp"

namespace softhca {

struct CompletionChannel : ibv_comp_channel {
    explicit CompletionChannel(Context& owner) : ibv_comp_channel{&owner.context, -1, 0} {
        fd = events.fd();
    }
    static CompletionChannel& of(ibv_comp_channel* channel) {
        return *static_cast<CompletionChannel*>(channel);
    }
    void close() const { users.require_unused(); }

    EventQueue events;
    UseCount users;
};

// Adds a completion to a queue of any process, and wakes that process's engine if an event is due.
void complete(Slot& owner, SharedCq& queue, const Completion& completion, bool solicited,
              const CqeExtras& extras);

class CompletionQueue final : public ibv_cq, private Engine::Client {
public:
    CompletionQueue(Context& owner, int depth, void* user_context, ibv_comp_channel* events,
                    int vector, const Mlx5Buffer& mlx5 = {}, bool ignores_overrun = false);
    void close();

    static CompletionQueue& of(ibv_cq* cq) { return *static_cast<CompletionQueue*>(cq); }

    bool empty() const {
        return shared_->head.load(std::memory_order_relaxed) ==
               shared_->tail.load(std::memory_order_relaxed);
    }
    int poll(int most, ibv_wc* results) {
        if (empty()) {
            return overrun() ? -EOVERFLOW : 0;
        }
        return take(most, results);
    }
    void arm(bool solicited_only);
    // As mlx5 arms: what has completed from the consumer's index on, and since the last event, is
    // new. The sequence number counts the events that the program has read; a stale one is ignored.
    void arm_from(uint32_t index, uint32_t sequence, bool solicited_only);
    void push(const Completion& completion, const CqeExtras& extras) {
        complete(owner_.slot(), *shared_, completion, false, extras);
    }
    // Removes a queue pair's completions, as if they had been polled.
    void purge(uint32_t qp_number);

    bool overrun() const { return shared_->overrun.load(std::memory_order_relaxed); }
    SharedCq& shared() { return *shared_; }
    Offset offset() const { return offset_; }
    UseCount& users() { return users_; }

private:
    int take(int most, ibv_wc* results);
    void attend() override;

    Context& owner_;
    size_t bytes_ = 0;
    Offset offset_ = 0;
    SharedCq* shared_ = nullptr;
    std::mutex consumers_;
    UseCount users_;
    bool overrun_reported_ = false;
};

}  // namespace softhca
