#pragma once

// How exported functions turn exceptions into the conventions of libibverbs.

#include <cerrno>
#include <exception>

#include "softhca/report.hpp"

namespace softhca {

// Runs the body; returns 0, or an errno value that is also left in errno.
template <typename Body>
int status_of(const char* call, Body body) {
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

}  // namespace softhca
