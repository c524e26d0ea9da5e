#pragma once

// How exported functions turn exceptions into the conventions of libibverbs.

#include <cerrno>
#include <exception>

#include "softhca/config.hpp"
#include "softhca/event_queue.hpp"
#include "softhca/failing_calls.hpp"
#include "softhca/report.hpp"

namespace softhca {

// Runs the body, unless the call is to fail; returns 0, or an errno value that is also left in
// errno.
template <typename Body>
int status_of(const char* call, Body body) {
    if (const int error = injected_failure(call)) {
        return error;
    }
    try {
        body();
        return 0;
    } catch (const Refusal& refusal) {
        return refuse(call, refusal.code(), refusal.what());
    } catch (const std::exception& failure) {
        return refuse(call, ENOMEM, failure.what());
    }
}

// For the calls that report failure as -1.
template <typename Body>
int minus_one_on_failure(const char* call, Body body) {
    return status_of(call, body) == 0 ? 0 : -1;
}

// For failures that lie in how softhca was started or called, which the program could not explain.
template <typename Body>
int report_failure(const char* call, Body body) {
    return status_of(call, [&] {
        try {
            body();
        } catch (const Refusal& refusal) {
            if (!verbose()) {
                report("%s: %s", call, refusal.what());
            }
            throw;
        }
    });
}

// Before the call that reads the environment is counted. That call reports a bad value.
inline void adopt_failure_plan() {
    try {
        plan_failure_from_environment();
    } catch (const std::exception&) {
        plan_failure({});
    }
}

// A call that is to fail leaves the event in the queue.
inline std::optional<EventQueue::Event> next_event(const char* call, EventQueue& events) {
    if (failure_is_planned() && count_call(call, events.empty()) != 0) {
        return std::nullopt;
    }
    return events.pop();
}

}  // namespace softhca
