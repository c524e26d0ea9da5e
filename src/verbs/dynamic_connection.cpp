// The adapter's queue pairs for mlx5's dynamically connected (DC) transport. Linux accepts exactly
// the attributes that are given here.
#include <infiniband/mlx5dv.h>

#include <bit>

#include "verbs/adapter.hpp"

namespace ib_rma {
namespace {

mlx5dv_qp_init_attr role_of(mlx5dv_dc_type type, uint64_t key = 0) {
    mlx5dv_qp_init_attr role{};
    role.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_DC;
    role.dc_init_attr.dc_type = type;
    role.dc_init_attr.dct_access_key = key;  // NOLINT(*-union-access)
    return role;
}

}  // namespace

QueuePairHandle Adapter::create_dc_target(Mlx5CreateQp create, ibv_cq* cq, ibv_srq* srq,
                                          uint64_t key) const {
    ibv_qp_init_attr_ex queues{};
    queues.qp_type = IBV_QPT_DRIVER;
    queues.send_cq = queues.recv_cq = cq;
    queues.srq = srq;
    queues.comp_mask = IBV_QP_INIT_ATTR_PD;
    queues.pd = pd();  // libmlx5 would miscount the users of a parent domain
    mlx5dv_qp_init_attr role = role_of(MLX5DV_DCTYPE_DCT, key);
    QueuePairHandle target(create(context(), &queues, &role));
    if (!target) {
        refuse_qp(errno, "a DC target", {.srq = srq});
    }
    ibv_qp_attr attributes = dc_attributes();
    attributes.qp_access_flags = supported_flags(Access::kAll) & ~IBV_ACCESS_LOCAL_WRITE;
    modify(target.get(), attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
           "initialise a DC target");
    attributes.qp_state = IBV_QPS_RTR;  // only this makes it in the adapter, and numbers it
    modify(target.get(), attributes, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_MIN_RNR_TIMER,
           "make a DC target ready to receive");
    return target;
}

CreatedQueuePair Adapter::create_dc_initiator(Mlx5CreateQp create, const QueuePairConfig& config,
                                              uint8_t timeout) const {
    CreatedQueuePair created = create_qp(IBV_QPT_DRIVER, config, [&](ibv_qp_init_attr_ex* queues) {
        mlx5dv_qp_init_attr role = role_of(MLX5DV_DCTYPE_DCI);
        return create(context(), queues, &role);
    });
    const std::string step = "make a DC initiator ready to send";
    ibv_qp_attr attributes = dc_attributes();
    attributes.timeout = timeout;
    modify(created.qp.get(), attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT, step);
    attributes.qp_state = IBV_QPS_RTR;
    modify(created.qp.get(), attributes, IBV_QP_AV | IBV_QP_PATH_MTU, step);
    attributes.qp_state = IBV_QPS_RTS;
    modify(created.qp.get(), attributes, kSendingAttributes, step);
    return created;
}

// Those of an RC connection to a port like this one. Of the route, only what concerns this end is
// used: service level, GID index, traffic class and hop limit.
ibv_qp_attr Adapter::dc_attributes() const {
    const ConnectConfig usual;
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_INIT;
    attributes.pkey_index = choice_.pkey_index;
    attributes.port_num = port();
    attributes.ah_attr = route_to(address_);
    attributes.path_mtu = static_cast<ibv_mtu>(address_.mtu);
    attributes.min_rnr_timer = usual.min_rnr_timer;
    attributes.max_rd_atomic =
        std::bit_floor(std::min(limits_.initiator_depth, limits_.responder_depth));
    attributes.retry_cnt = usual.retry_count;
    attributes.rnr_retry = usual.rnr_retry;
    return attributes;
}

}  // namespace ib_rma
