#include "softhca/transitions.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <string>

#include "softhca/report.hpp"

namespace softhca {
namespace {

struct Masks {
    int required;
    int optional;
};

struct Transition {
    ibv_qp_state from;
    ibv_qp_state to;
    Masks rc;
    Masks ud;
};

constexpr int kRcInit = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
constexpr int kUdInit = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
constexpr int kRcReceive = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr int kRcSend =
    IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT;
constexpr int kRcRunning = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER;
constexpr int kUdRunning = IBV_QP_CUR_STATE | IBV_QP_QKEY;

constexpr std::array kTransitions{
    Transition{IBV_QPS_RESET, IBV_QPS_INIT, {kRcInit, 0}, {kUdInit, 0}},
    Transition{IBV_QPS_INIT, IBV_QPS_INIT, {0, kRcInit}, {0, kUdInit}},
    Transition{IBV_QPS_INIT,
               IBV_QPS_RTR,
               {kRcReceive, IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS},
               {0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY}},
    Transition{IBV_QPS_RTR, IBV_QPS_RTS, {kRcSend, kRcRunning}, {IBV_QP_SQ_PSN, kUdRunning}},
    Transition{IBV_QPS_RTS, IBV_QPS_RTS, {0, kRcRunning}, {0, kUdRunning}},
};

// As in Linux's mlx5 driver. A target never leaves RTR.
std::optional<Masks> dc_masks_for(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to) {
    constexpr int kPlace = IBV_QP_PKEY_INDEX | IBV_QP_PORT;
    const bool is_target = type == kDcTarget;
    if (from == IBV_QPS_RESET && to == IBV_QPS_INIT) {
        return Masks{is_target ? kRcInit : kPlace, 0};
    }
    if (from == IBV_QPS_INIT && to == IBV_QPS_RTR) {
        return is_target ? Masks{IBV_QP_PATH_MTU | IBV_QP_AV | IBV_QP_MIN_RNR_TIMER, 0}
                         : Masks{IBV_QP_PATH_MTU, IBV_QP_PKEY_INDEX | IBV_QP_AV};
    }
    require(!is_target, EINVAL, "a DC target only goes from RESET through INIT to RTR");
    if (from == IBV_QPS_INIT && to == IBV_QPS_INIT) {
        return Masks{0, kPlace};
    }
    if ((from == IBV_QPS_RTR || from == IBV_QPS_RTS) && to == IBV_QPS_RTS) {
        return Masks{from == IBV_QPS_RTR ? kRcSend : 0, IBV_QP_MIN_RNR_TIMER};
    }
    return std::nullopt;
}

Masks masks_for(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to) {
    if (const auto masks = type == kDcInitiator || type == kDcTarget ? dc_masks_for(type, from, to)
                                                                     : std::nullopt) {
        return *masks;
    }
    if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) {
        return {0, 0};
    }
    const auto* found = std::ranges::find_if(kTransitions, [=](const Transition& transition) {
        return transition.from == from && transition.to == to;
    });
    if (found == kTransitions.end()) {
        throw Refusal(EINVAL, "no transition leads from ibv_qp_state " + std::to_string(from) +
                                  " to " + std::to_string(to));
    }
    return type == IBV_QPT_RC ? found->rc : found->ud;
}

}  // namespace

void check_transition(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to, int mask) {
    const Masks masks = masks_for(type, from, to);
    if (const int missing = masks.required & ~mask) {
        throw Refusal(EINVAL, "the mask lacks the required bits " + std::to_string(missing));
    }
    if (const int extra = mask & ~(masks.required | masks.optional | IBV_QP_STATE)) {
        throw Refusal(EINVAL, "the transition does not take the bits " + std::to_string(extra));
    }
}

Connection with_changes(const Context& context, Connection connection, const ibv_qp_attr& changes,
                        int mask) {
    ibv_qp_attr& attributes = connection.attributes;
    const auto take = [&](int bit, auto field, uint64_t most, const char* name) {
        if ((mask & bit) == 0) {
            return;
        }
        if (changes.*field > most) {
            throw Refusal(EINVAL, std::string(name) + " is above " + std::to_string(most));
        }
        attributes.*field = changes.*field;
    };
    constexpr unsigned kAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
                                 IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    take(IBV_QP_PORT, &ibv_qp_attr::port_num, UINT8_MAX, "port_num");
    const Port& port = context.port(attributes.port_num);
    take(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index, port.config().pkeys.size() - 1, "pkey_index");
    take(IBV_QP_QKEY, &ibv_qp_attr::qkey, UINT32_MAX, "qkey");
    take(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags, kAccess, "qp_access_flags");
    take(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu, port.config().mtu, "path_mtu");
    take(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num, k24Bits, "dest_qp_num");
    take(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn, UINT32_MAX, "rq_psn");
    take(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn, UINT32_MAX, "sq_psn");
    take(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic, kMaxReadDepth,
         "max_dest_rd_atomic");
    take(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic, kMaxReadDepth, "max_rd_atomic");
    take(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer, 31, "min_rnr_timer");
    take(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout, 31, "timeout");
    take(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt, 7, "retry_cnt");
    take(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry, 7, "rnr_retry");
    attributes.rq_psn &= k24Bits;
    attributes.sq_psn &= k24Bits;

    connection.port = &port;
    connection.pkey = port.config().pkeys.at(attributes.pkey_index);
    if ((mask & IBV_QP_AV) != 0) {
        require(changes.path_mtu >= IBV_MTU_256, EINVAL, "path_mtu is not set");
        require(changes.ah_attr.port_num == attributes.port_num, EINVAL,
                "ah_attr.port_num is not the queue pair's port");
        ibv_ah_attr address = changes.ah_attr;
        if (connection.dynamic && address.grh.sgid_index < port.gids().size()) {
            address.grh.dgid = port.gids()[address.grh.sgid_index].gid;  // only this end counts
        }
        connection.route = port.resolve(address);
        attributes.ah_attr = changes.ah_attr;
    }
    if ((mask & IBV_QP_SQ_PSN) != 0) {
        connection.psn = attributes.sq_psn;
    }
    return connection;
}

}  // namespace softhca
