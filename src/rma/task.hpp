// How RMA waits without blocking. Whatever cannot finish in its call is a coroutine, whose state
// lies in its VCI's TaskQueue. Progress tests what it awaits, on whichever thread has the VCI.
//
// g++ 11 and 12 miscompile co_await inside a condition, so each has a statement to itself.
#pragma once

#include <array>
#include <coroutine>
#include <optional>
#include <utility>
#include <vector>

#include "base/clock.hpp"
#include "ib_rma/rma.h"
#include "memory/object_pool.hpp"

namespace ib_rma::rma {

// What a task can co_await.
class Condition {
public:
    // May do work. It is not called again once it has returned true.
    virtual bool test() = 0;

    bool await_ready() { return test(); }
    template <class Promise>
    void await_suspend(std::coroutine_handle<Promise> task) {
        task.promise().awaited = this;
    }
    void await_resume() const {}

protected:
    ~Condition() = default;
};

// A member function that may co_await. Its class has tasks(), and it begins at its first test.
class [[nodiscard]] Task final : public Condition {
public:
    // NOLINTBEGIN(readability-*): the language names these, and calls them on an object
    struct promise_type {
        // Unless it is inlined, g++ takes it for a mismatch with the operator below.
        [[gnu::always_inline]] static void* operator new(size_t size, auto& owner, const auto&...) {
            return owner.tasks().allocate(size);
        }
        static void operator delete(void* frame);

        Task get_return_object() { return Task(Handle::from_promise(*this)); }
        std::suspend_always initial_suspend() noexcept { return {}; }
        std::suspend_always final_suspend() noexcept { return {}; }
        void return_value(uint64_t value) { result = value; }
        void unhandled_exception() { throw; }

        Condition* awaited = nullptr;
        uint64_t result = 0;
    };
    // NOLINTEND(readability-*)

    Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
    ~Task() {
        if (handle_) {
            handle_.destroy();
        }
    }

    bool test() override {
        Condition* awaited = handle_.promise().awaited;
        if (!handle_.done() && (awaited == nullptr || awaited->test())) {
            handle_.resume();
        }
        return handle_.done();
    }
    uint64_t await_resume() const { return handle_.promise().result; }

private:
    using Handle = std::coroutine_handle<promise_type>;

    explicit Task(Handle handle) : handle_(handle) {}

    Handle handle_;
};

// The tasks that calls of the C interface have left pending.
class TaskQueue {
public:
    explicit TaskQueue(const Clock& clock) : clock(clock) {}

    // These two return the task's result, or its ticket while it is pending.
    int start(Task task);
    int collect(int ticket);
    bool is_idle() const { return pending_.empty(); }
    void progress() {
        if (!is_idle()) [[unlikely]] {
            test_all();
        }
    }

    // Meanwhile the caller polls the service VCI too, unless the wait is for an adapter alone.
    template <class Predicate>
    auto until(Predicate predicate, bool awaits_peer = true) {
        return Until<Predicate>(predicate, awaits_peer ? this : nullptr);
    }
    // Lasts for at least one round of progress.
    auto sleep(Clock::duration time = {}) {
        return until([this, end = clock.now() + time, is_first = true]() mutable {
            return !std::exchange(is_first, false) && clock.now() >= end;
        });
    }
    bool take_wish_for_service() { return std::exchange(wants_service_, false); }

    void* allocate(size_t size);
    static void deallocate(void* memory);

    const Clock& clock;

private:
    template <class Predicate>
    class Until final : public Condition {
    public:
        Until(Predicate predicate, TaskQueue* queue) : predicate_(predicate), queue_(queue) {}

        bool test() override {
            const bool is_met = predicate_();
            if (!is_met && queue_ != nullptr) {
                queue_->wants_service_ = true;
            }
            return is_met;
        }

    private:
        Predicate predicate_;
        TaskQueue* queue_;
    };

    struct Frame {
        alignas(std::max_align_t) std::array<std::byte, 1024> bytes;
        ObjectPool<Frame>* pool;
    };

    void test_all();

    ObjectPool<Frame> frames_{4};
    std::vector<std::optional<Task>> pending_;  // by ticket
    bool wants_service_ = false;
};

}  // namespace ib_rma::rma
