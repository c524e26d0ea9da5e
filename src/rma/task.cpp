#include "rma/task.hpp"

#include <algorithm>

#include "base/assert.hpp"
#include "base/error.hpp"

namespace ib_rma::rma {

void Task::promise_type::operator delete(void* frame) {
    TaskQueue::deallocate(frame);
}

void* TaskQueue::allocate(size_t size) {
    // Only the compiler knows the size, and it does not tell at compile time.
    if (size > sizeof(Frame::bytes)) {
        fail("a coroutine of this build takes ", size, " bytes. Build MPI with another compiler.");
    }
    Frame* frame = frames_.get();
    frame->pool = &frames_;
    return frame;
}

void TaskQueue::deallocate(void* memory) {
    auto* frame = static_cast<Frame*>(memory);
    frame->pool->put(frame);
}

int TaskQueue::start(Task task) {
    if (task.test()) {
        return static_cast<int>(task.await_resume());
    }
    auto slot = std::ranges::find_if(pending_, [](const auto& other) { return !other; });
    if (slot == pending_.end()) {
        pending_.emplace_back();
        slot = pending_.end() - 1;
    }
    slot->emplace(std::move(task));
    return IB_RMA_PENDING + static_cast<int>(slot - pending_.begin());
}

int TaskQueue::collect(int ticket) {
    const size_t index = ticket - IB_RMA_PENDING;
    IB_RMA_ASSERT(index < pending_.size() && pending_[index]);
    if (!pending_[index]->test()) {
        return ticket;
    }
    const auto result = static_cast<int>(pending_[index]->await_resume());
    pending_[index].reset();
    while (!pending_.empty() && !pending_.back()) {
        pending_.pop_back();
    }
    return result;
}

void TaskQueue::test_all() {
    for (std::optional<Task>& task : pending_) {
        if (task) {
            task->test();
        }
    }
}

}  // namespace ib_rma::rma
