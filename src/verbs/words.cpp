#include "verbs/words.hpp"

#include "base/error.hpp"

namespace ib_rma {
namespace {

const char* likely_cause(ibv_wc_status status) {
    switch (status) {
        case IBV_WC_RETRY_EXC_ERR:
        case IBV_WC_RESP_TIMEOUT_ERR:
            return "the peer has died, a link is down, or the two ports are on different networks "
                   "or partitions";
        case IBV_WC_RNR_RETRY_EXC_ERR:
            return "the peer has stopped posting receive buffers";
        case IBV_WC_WR_FLUSH_ERR:
            return "the connection had failed or been closed before";
        case IBV_WC_LOC_LEN_ERR:
            return "the message is longer than its buffer or than the port allows";
        case IBV_WC_LOC_PROT_ERR:
        case IBV_WC_LOC_ACCESS_ERR:
            return "a local buffer was freed while in use, or is not registered for this access";
        case IBV_WC_REM_ACCESS_ERR:
            return "the access lies outside the peer's buffer or window, or that has been freed";
        case IBV_WC_REM_INV_REQ_ERR:
            return "the peer's buffer is too short, an atomic operand is misaligned, or the "
                   "operation is not enabled there";
        case IBV_WC_REM_OP_ERR:
        case IBV_WC_REM_ABORT_ERR:
            return "the operation failed at the peer; see its messages";
        case IBV_WC_FATAL_ERR:
        case IBV_WC_GENERAL_ERR:
            return "the adapter or its driver has failed; see the kernel log";
        default:
            return nullptr;
    }
}

const char* likely_cause(ibv_event_type event) {
    switch (event) {
        case IBV_EVENT_PORT_ERR:
            return "the link went down; check the cable and the switch";
        case IBV_EVENT_DEVICE_FATAL:
        case IBV_EVENT_QP_FATAL:
        case IBV_EVENT_SRQ_ERR:
            return "the adapter has failed or been reset; see the kernel log";
        case IBV_EVENT_CQ_ERR:
            return "a completion queue has overflowed";
        case IBV_EVENT_QP_ACCESS_ERR:
            return "a peer reached outside a buffer or window, or into one that has been freed";
        case IBV_EVENT_QP_REQ_ERR:
            return "a peer sent a request that this connection does not allow";
        case IBV_EVENT_LID_CHANGE:
        case IBV_EVENT_GID_CHANGE:
        case IBV_EVENT_PKEY_CHANGE:
            return "the network was reconfigured, and peers may no longer reach this port";
        default:
            return nullptr;
    }
}

std::string with_cause(const char* name, const char* cause) {
    return cause == nullptr ? name : concat(name, " (likely cause: ", cause, ")");
}

}  // namespace

std::string status_text(ibv_wc_status status) {
    return with_cause(ibv_wc_status_str(status), likely_cause(status));
}

std::string event_text(ibv_event_type event) {
    return with_cause(ibv_event_type_str(event), likely_cause(event));
}

}  // namespace ib_rma
