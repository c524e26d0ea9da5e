// What the libraries of both models export: first the functions that tests find with dlsym.

#include "softhca/context.hpp"
#include "softhca/entry_point.hpp"

using namespace softhca;

extern "C" {

int softhca_fault(const char* kind) {
    return report_failure(__func__, [&] {
        require(Faults::strike_all(fault_kind(kind != nullptr ? kind : "")), ENODEV,
                "this process has no open device");
    });
}

int softhca_fail(const char* spec) {
    return report_failure(__func__, [&] {
        plan_failure(spec != nullptr ? parse_failure_plan(spec) : FailurePlan{});
    });
}

long softhca_failures() {
    return failures_injected();
}

long softhca_objects() {
    return live_objects;
}

long softhca_rnr_waits() {
    return all_rnr_waits;
}

long softhca_peak_queue_pairs() {
    return peak_queue_pairs;
}

// Transfers follow the parent's addresses, as if the kernel copied pinned pages on a fork.
ibv_fork_status ibv_is_fork_initialized() {
    return IBV_FORK_UNNEEDED;
}

// AddressSanitizer would refuse to start behind a preloaded library.
const char* __asan_default_options() {
    return "verify_asan_link_order=0";
}

}  // extern "C"
