// softhca's own functions, which tests find with dlsym.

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

}  // extern "C"
