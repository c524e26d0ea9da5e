// The libibverbs calls that put codes into words.

#include <infiniband/verbs.h>

#include <array>
#include <span>

namespace {

const char* name_of(int code, std::span<const char* const> names) {
    return static_cast<size_t>(code) < names.size() ? names[code] : "unknown";
}

}  // namespace

extern "C" {

const char* ibv_wc_status_str(ibv_wc_status status) {
    static constexpr std::array kNames{
        "success",
        "local length error",
        "local QP operation error",
        "local EE context operation error",
        "local protection error",
        "Work Request Flushed Error",
        "memory management operation error",
        "bad response error",
        "local access error",
        "remote invalid request error",
        "remote access error",
        "remote operation error",
        "transport retry counter exceeded",
        "RNR retry counter exceeded",
        "local RDD violation error",
        "remote invalid RD request",
        "aborted error",
        "invalid EE context number",
        "invalid EE context state",
        "fatal error",
        "response timeout error",
        "general error",
    };
    static_assert(kNames.size() == IBV_WC_GENERAL_ERR + 1);
    return name_of(status, kNames);
}

const char* ibv_event_type_str(ibv_event_type event) {
    static constexpr std::array kNames{
        "CQ error",
        "local work queue catastrophic error",
        "invalid request local work queue error",
        "local access violation work queue error",
        "communication established",
        "send queue drained",
        "path migrated",
        "path migration request error",
        "local catastrophic error",
        "port active",
        "port error",
        "LID change",
        "P_Key change",
        "SM change",
        "SRQ catastrophic error",
        "SRQ limit reached",
        "last WQE reached",
        "client reregistration",
        "GID table change",
        "WQ fatal",
    };
    static_assert(kNames.size() == IBV_EVENT_WQ_FATAL + 1);
    return name_of(event, kNames);
}

const char* ibv_node_type_str(ibv_node_type node_type) {
    static constexpr std::array kNames{"unknown", "InfiniBand channel adapter", "InfiniBand switch",
                                       "InfiniBand router", "iWARP NIC"};
    return name_of(node_type, kNames);
}

}  // extern "C"
