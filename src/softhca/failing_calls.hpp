#pragma once

// Verbs calls that fail on purpose. The plan and its count belong to the whole process.

#include <atomic>
#include <cstdint>
#include <string_view>

namespace softhca {

struct FailurePlan {
    std::string_view call;  // without "ibv_"; empty for any
    uint64_t number = 0;    // of the call that fails, from 1; 0 for none
    bool lasting = false;
};

// From CALL@N or CALL@N+. Throws a Refusal that says what is valid.
FailurePlan parse_failure_plan(std::string_view text);

// Restarts the count, and overrides the present value of SOFTHCA_FAIL.
void plan_failure(const FailurePlan& plan);
// Adopts SOFTHCA_FAIL if it has changed, so that listing devices again does not restart the count.
void plan_failure_from_environment();
long failures_injected();

[[gnu::visibility("hidden")]] inline std::atomic<bool> failure_planned{false};

// Counts a call, and returns the errno value that it must fail with, or 0. An idle call has nothing
// to return; how many of those there are depends on timing, so `any` leaves them out.
[[gnu::cold]] int count_call(const char* call, bool idle);

inline bool failure_is_planned() {
    return failure_planned.load(std::memory_order_relaxed);
}

inline int injected_failure(const char* call) {
    return failure_is_planned() ? count_call(call, false) : 0;
}

}  // namespace softhca
