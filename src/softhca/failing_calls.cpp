#include "softhca/failing_calls.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <mutex>

#include "softhca/parse.hpp"

namespace softhca {
namespace {

struct Call {
    Text name;
    int error;
    bool releases = false;
};

// A post fails with EINVAL, since ENOMEM would say that its queue is full.
constexpr auto kCalls = std::to_array<Call>({
    {"get_device_list", ENOMEM},
    {"open_device", ENOMEM},
    {"fork_init", ENOMEM},
    {"query_device", EIO},
    {"query_device_ex", EIO},
    {"query_port", EIO},
    {"query_port_speed", EIO},
    {"query_gid", EIO},
    {"query_gid_ex", EIO},
    {"query_gid_table", EIO},
    {"query_gid_type", EIO},
    {"query_pkey", EIO},
    {"get_pkey_index", EIO},
    {"alloc_pd", ENOMEM},
    {"reg_mr", ENOMEM},
    {"create_comp_channel", EMFILE},
    {"create_cq", ENOMEM},
    {"create_srq", ENOMEM},
    {"modify_srq", EIO},
    {"query_srq", EIO},
    {"create_qp", ENOMEM},
    {"modify_qp", EIO},
    {"query_qp", EIO},
    {"create_ah", ENOMEM},
    {"init_ah_from_wc", EIO},
    {"post_send", EINVAL},
    {"post_recv", EINVAL},
    {"post_srq_recv", EINVAL},
    {"poll_cq", EIO},
    {"req_notify_cq", EIO},
    {"get_cq_event", EIO},
    {"get_async_event", EIO},
    {"close_device", EIO, true},
    {"dealloc_pd", EIO, true},
    {"dereg_mr", EIO, true},
    {"destroy_comp_channel", EIO, true},
    {"destroy_cq", EIO, true},
    {"destroy_srq", EIO, true},
    {"destroy_qp", EIO, true},
    {"destroy_ah", EIO, true},
});

const Call* find_call(Text name) {
    for (const Text prefix : {"_ibv_", "ibv_"}) {
        name.remove_prefix(name.starts_with(prefix) ? prefix.size() : 0);
    }
    const auto* found = std::ranges::find(kCalls, name, &Call::name);
    return found != kCalls.end() ? found : nullptr;
}

Text environment_plan() {
    const char* text = std::getenv("SOFTHCA_FAIL");
    return text != nullptr ? text : "";
}

// Nothing here has a destructor, since programs make verbs calls while they exit.
struct State {
    void adopt(const FailurePlan& wanted) {
        plan = wanted;
        calls = 0;
        environment_hash = std::hash<Text>{}(environment_plan());
        failure_planned = plan.number != 0;
    }

    std::mutex mutex;
    FailurePlan plan;
    uint64_t calls = 0;
    long injected = 0;
    size_t environment_hash = 0;
};

constinit State state;

}  // namespace

FailurePlan parse_failure_plan(Text text) {
    const std::vector<Text> parts = split(text, '@');
    require(parts.size() == 2, EINVAL, "expected CALL@N or CALL@N+");
    const Call* call = find_call(parts[0]);
    if (call == nullptr && parts[0] != "any") {
        std::string names = "any";
        for (const Call& known : kCalls) {
            names.append(", ibv_").append(known.name);
        }
        throw Refusal(EINVAL, "expected one of these calls: " + names);
    }
    const bool lasting = parts[1].ends_with('+');
    return {call != nullptr ? call->name : Text(),
            integer(parts[1].substr(0, parts[1].size() - (lasting ? 1 : 0)), 1), lasting};
}

void plan_failure(const FailurePlan& plan) {
    const std::lock_guard lock(state.mutex);
    state.adopt(plan);
}

void plan_failure_from_environment() {
    const Text text = environment_plan();
    const std::lock_guard lock(state.mutex);
    if (std::hash<Text>{}(text) != state.environment_hash) {
        state.adopt(text.empty() ? FailurePlan{} : parse_failure_plan(text));
    }
}

long failures_injected() {
    const std::lock_guard lock(state.mutex);
    return state.injected;
}

int count_call(const char* call, bool idle) {
    const Call* known = find_call(call);
    const std::lock_guard lock(state.mutex);
    const FailurePlan& plan = state.plan;
    if (known == nullptr || !failure_is_planned() ||
        (plan.call.empty() ? idle || known->releases : plan.call != known->name) ||
        ++state.calls < plan.number) {
        return 0;
    }
    failure_planned = plan.lasting;
    ++state.injected;
    report("injected failure of ibv_%s", std::string(known->name).c_str());
    errno = known->error;
    return known->error;
}

}  // namespace softhca
