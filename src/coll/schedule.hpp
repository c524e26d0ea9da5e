#pragma once

#include "coll/team.hpp"

namespace ib_rma::coll {

// An algorithm, as a coroutine whose first parameter is its team. It runs at once, until a step has
// to wait, and may await another schedule. Its frame lies in the team's scratch memory and is never
// destroyed, so its variables must own nothing. All that it takes of that memory is free again when
// it ends.
class Schedule : public std::suspend_always {
public:
    // NOLINTBEGIN(readability-*): the language fixes this interface
    class promise_type {
    public:
        // Unless it is inlined, g++ warns that a template cannot match the operator delete.
        [[gnu::always_inline]] static void* operator new(size_t size, Team& team,
                                                         const auto&... /*others*/) {
            return team.scratch(size).data();
        }
        static void operator delete(void* /*frame*/) {}
        explicit promise_type(Team& team, const auto&... /*others*/)
            : team_(team), caller_(team.innermost_), blocks_before_(team.blocks_used_ - 1) {}

        Schedule get_return_object() {
            team_.innermost_ = std::coroutine_handle<promise_type>::from_promise(*this);
            return Schedule(team_.innermost_);
        }
        std::suspend_never initial_suspend() { return {}; }
        // No other frame comes to lie there before its caller has gone on.
        void return_void() {
            // NOLINTNEXTLINE(*.CallAndMessage): the analyzer does not see a promise made
            team_.innermost_ = caller_;
            team_.blocks_used_ = blocks_before_;
        }
        std::suspend_always final_suspend() noexcept { return {}; }
        void unhandled_exception() { throw; }

    private:
        Team& team_;
        std::coroutine_handle<> caller_;
        size_t blocks_before_;
    };
    // NOLINTEND(readability-*)

    bool await_ready() const { return handle_.done(); }

private:
    explicit Schedule(std::coroutine_handle<> handle) : handle_(handle) {}

    std::coroutine_handle<> handle_;
};

}  // namespace ib_rma::coll
