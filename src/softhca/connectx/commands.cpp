// The uverbs commands: each is translated for softhca's own objects, which apply the rules.

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/mlx5-abi.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "softhca/connectx/driver.hpp"
#include "softhca/entry_point.hpp"

namespace softhca::connectx {
namespace {

constexpr uint16_t kIn = UVERBS_ATTR_CORE_IN;
constexpr uint16_t kOut = UVERBS_ATTR_CORE_OUT;
constexpr uint16_t kMlx5In = UVERBS_ATTR_UHW_IN;
constexpr uint16_t kMlx5Out = UVERBS_ATTR_UHW_OUT;

// The kernel's structures and those of verbs.h name their fields alike. These copy either way.
template <typename To, typename From>
void copy_path(To& to, const From& from) {
    to.dlid = from.dlid;
    to.sl = from.sl;
    to.src_path_bits = from.src_path_bits;
    to.static_rate = from.static_rate;
    to.is_global = from.is_global;
    to.port_num = from.port_num;
}

template <typename To, typename From>
void copy_global_route(To& to, const From& from) {
    std::memcpy(&to.dgid, &from.dgid, sizeof(ibv_gid));
    to.flow_label = from.flow_label;
    to.sgid_index = from.sgid_index;
    to.hop_limit = from.hop_limit;
    to.traffic_class = from.traffic_class;
}

template <typename To, typename From>
void copy_capacity(To& to, const From& from) {
    to.max_send_wr = from.max_send_wr;
    to.max_recv_wr = from.max_recv_wr;
    to.max_send_sge = from.max_send_sge;
    to.max_recv_sge = from.max_recv_sge;
    to.max_inline_data = from.max_inline_data;
}

template <typename To, typename From>
void copy_qp_attributes(To& to, const From& from) {
    to.qp_state = static_cast<decltype(to.qp_state)>(from.qp_state);
    to.cur_qp_state = static_cast<decltype(to.cur_qp_state)>(from.cur_qp_state);
    to.path_mtu = static_cast<decltype(to.path_mtu)>(from.path_mtu);
    to.qkey = from.qkey;
    to.rq_psn = from.rq_psn;
    to.sq_psn = from.sq_psn;
    to.dest_qp_num = from.dest_qp_num;
    to.qp_access_flags = from.qp_access_flags;
    to.pkey_index = from.pkey_index;
    to.max_rd_atomic = from.max_rd_atomic;
    to.max_dest_rd_atomic = from.max_dest_rd_atomic;
    to.min_rnr_timer = from.min_rnr_timer;
    to.port_num = from.port_num;
    to.timeout = from.timeout;
    to.retry_cnt = from.retry_cnt;
    to.rnr_retry = from.rnr_retry;
}

// The plain form of some commands is the extended one, cut short and behind the answer's address.
template <typename Plain, typename Extended>
Extended either_form(const Command& command) {
    if (command.extended()) {
        return command.get<Extended>(kIn);
    }
    const auto plain = command.get<std::array<char, sizeof(Plain)>>(kIn);
    Extended result{};
    std::memcpy(&result, &plain[sizeof(uint64_t)], plain.size() - sizeof(uint64_t));
    return result;
}

// Half of a CQE can hold data.
uint32_t room_in_cqe(CompletionQueue& queue) {
    return queue.shared().mlx5.stride / 2;
}

// The extended answer goes on with a mask and its own length.
void answer_create_qp(const Command& command, const ib_uverbs_ex_create_qp& in, uint32_t handle,
                      uint32_t number) {
    command.put(kOut, std::array<uint32_t, 10>{handle, number, in.max_send_wr, in.max_recv_wr,
                                               in.max_send_sge, in.max_recv_sge, in.max_inline_data,
                                               0, 0, 10 * sizeof(uint32_t)});
}

}  // namespace

int Driver::invoke(const Command& command) {
    struct Handler {
        uint32_t code;
        const char* verb;
        void (Driver::*run)(const Command&);
    };
    static constexpr auto kHandlers = std::to_array<Handler>({
        {IB_USER_VERBS_CMD_QUERY_DEVICE, "ibv_query_device", &Driver::query_device},
        {IB_USER_VERBS_CMD_QUERY_PORT, "ibv_query_port", &Driver::query_port},
        {IB_USER_VERBS_CMD_ALLOC_PD, "ibv_alloc_pd", &Driver::alloc_pd},
        {IB_USER_VERBS_CMD_DEALLOC_PD, "ibv_dealloc_pd", &Driver::dealloc_pd},
        {IB_USER_VERBS_CMD_REG_MR, "ibv_reg_mr", &Driver::reg_mr},
        {IB_USER_VERBS_CMD_DEREG_MR, "ibv_dereg_mr", &Driver::dereg_mr},
        {IB_USER_VERBS_CMD_CREATE_AH, "ibv_create_ah", &Driver::create_ah},
        {IB_USER_VERBS_CMD_DESTROY_AH, "ibv_destroy_ah", &Driver::destroy_ah},
        {IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL, "ibv_create_comp_channel",
         &Driver::create_comp_channel},
        {IB_USER_VERBS_CMD_CREATE_CQ, "ibv_create_cq", &Driver::create_cq},
        {IB_USER_VERBS_CMD_DESTROY_CQ, "ibv_destroy_cq", &Driver::destroy_cq},
        {IB_USER_VERBS_CMD_CREATE_SRQ, "ibv_create_srq", &Driver::create_srq},
        {IB_USER_VERBS_CMD_CREATE_XSRQ, "ibv_create_srq", &Driver::create_srq},
        {IB_USER_VERBS_CMD_MODIFY_SRQ, "ibv_modify_srq", &Driver::modify_srq},
        {IB_USER_VERBS_CMD_QUERY_SRQ, "ibv_query_srq", &Driver::query_srq},
        {IB_USER_VERBS_CMD_DESTROY_SRQ, "ibv_destroy_srq", &Driver::destroy_srq},
        {IB_USER_VERBS_CMD_CREATE_QP, "ibv_create_qp", &Driver::create_qp},
        {IB_USER_VERBS_CMD_MODIFY_QP, "ibv_modify_qp", &Driver::modify_qp},
        {IB_USER_VERBS_CMD_QUERY_QP, "ibv_query_qp", &Driver::query_qp},
        {IB_USER_VERBS_CMD_DESTROY_QP, "ibv_destroy_qp", &Driver::destroy_qp},
    });
    const auto* handler = std::ranges::find(kHandlers, command.code(), &Handler::code);
    if (handler == kHandlers.end()) {
        return refuse("a uverbs command", EOPNOTSUPP, "the model does not have it");
    }
    if (context_->inherited()) {
        return refuse(handler->verb, EACCES, "the device belongs to the parent process");
    }
    const std::lock_guard lock(mutex_);
    return status_of(handler->verb, [&] { (this->*handler->run)(command); });
}

void Driver::query_device(const Command& command) {
    const ibv_device_attr device = device_.attributes();
    ib_uverbs_ex_query_device_resp answer{};
    ib_uverbs_query_device_resp& out = answer.base;
    out.fw_ver = uint64_t{16} << 32 | 35 << 16;
    out.vendor_id = 0x2c9;
    out.vendor_part_id = 0x1017;
    out.node_guid = out.sys_image_guid = device.node_guid;
    out.max_mr_size = device.max_mr_size;
    out.page_size_cap = device.page_size_cap;
    out.device_cap_flags = answer.device_cap_flags_ex = device.device_cap_flags;
    out.max_qp = device.max_qp;
    out.max_qp_wr = device.max_qp_wr;
    out.max_sge = out.max_sge_rd = device.max_sge;
    out.max_cq = device.max_cq;
    out.max_cqe = kMaxMlx5CqDepth;
    out.max_mr = device.max_mr;
    out.max_pd = out.max_ah = device.max_pd;
    out.max_qp_rd_atom = out.max_qp_init_rd_atom = device.max_qp_rd_atom;
    out.max_res_rd_atom = device.max_res_rd_atom;
    out.atomic_cap = device.atomic_cap;
    out.max_srq = device.max_srq;
    out.max_srq_wr = std::max(device.max_srq_wr - 1, 0);  // one entry ends the list
    out.max_srq_sge = device.max_srq_sge;
    out.max_pkeys = device.max_pkeys;
    out.phys_port_cnt = device.phys_port_cnt;
    answer.response_length = std::min<size_t>(sizeof answer, command.size_of(kOut));
    command.put(kOut, answer);
    mlx5_ib_query_device_resp mlx5{};
    mlx5.flags = MLX5_IB_QUERY_DEV_RESP_FLAGS_SCAT2CQE_DCT;
    command.put(kMlx5Out, mlx5);
}

void Driver::query_port(const Command& command) {
    const ibv_port_attr port =
        context_->port(command.get<ib_uverbs_query_port>(kIn).port_num)
            .attributes(context_->faults().ports_down() || context_->faults().fatal());
    ib_uverbs_query_port_resp out{};
    out.state = port.state;
    out.phys_state = port.phys_state;
    out.link_layer = port.link_layer;
    out.flags = port.flags;
    out.port_cap_flags = port.port_cap_flags;
    out.max_mtu = port.max_mtu;
    out.active_mtu = port.active_mtu;
    out.max_msg_sz = port.max_msg_sz;
    out.gid_tbl_len = port.gid_tbl_len;
    out.pkey_tbl_len = port.pkey_tbl_len;
    out.lid = port.lid;
    out.sm_lid = port.sm_lid;
    out.max_vl_num = port.max_vl_num;
    out.active_width = port.active_width;
    out.active_speed = port.active_speed;
    command.put(kOut, out);
}

void Driver::alloc_pd(const Command& command) {
    const auto& [handle, entry] =
        create(domains_, [&](Events&) { return std::make_unique<ProtectionDomain>(*context_); });
    command.put(kOut, handle);
    command.put(kMlx5Out, mlx5_ib_alloc_pd_resp{entry.object->handle});
}

void Driver::dealloc_pd(const Command& command) {
    destroy(domains_, command.get<ib_uverbs_dealloc_pd>(kIn).pd_handle);
}

void Driver::reg_mr(const Command& command) {
    const auto& [handle, entry] = create(regions_, [&](Events&) {
        const auto in = command.get<ib_uverbs_reg_mr>(kIn);
        return std::make_unique<MemoryRegion>(entry_of(domains_, in.pd_handle).object.get(),
                                              reinterpret_cast<void*>(in.start), in.length,
                                              in.hca_va, in.access_flags);
    });
    command.put(kOut, std::array{handle, entry.object->lkey, entry.object->rkey});
}

void Driver::dereg_mr(const Command& command) {
    destroy(regions_, command.get<ib_uverbs_dereg_mr>(kIn).mr_handle);
}

// libmlx5 asks only on RoCE, for the MAC address. The fabric has none, and routes by GID.
void Driver::create_ah(const Command& command) {
    const auto& [handle, entry] = create(addresses_, [&](Events&) {
        const auto in = command.get<ib_uverbs_create_ah>(kIn);
        ibv_ah_attr address{};
        copy_path(address, in.attr);
        copy_global_route(address.grh, in.attr.grh);
        return std::make_unique<AddressHandle>(entry_of(domains_, in.pd_handle).object.get(),
                                               address);
    });
    command.put(kOut, handle);
    command.put(kMlx5Out, mlx5_ib_create_ah_resp{sizeof(mlx5_ib_create_ah_resp), {}, {}});
}

void Driver::destroy_ah(const Command& command) {
    destroy(addresses_, command.get<ib_uverbs_destroy_ah>(kIn).ah_handle);
}

void Driver::create_comp_channel(const Command& command) {
    int fd = -1;
    const auto& [handle, entry] = create(channels_, [&](Events&) {
        auto channel = std::make_unique<CompletionChannel>(*context_);
        fd = share(channel->fd);
        return channel;
    });
    channel_handles_[fd] = handle;
    command.put(kOut, ib_uverbs_create_comp_channel_resp{static_cast<uint32_t>(fd)});
}

void Driver::create_cq(const Command& command) {
    const auto in = either_form<ib_uverbs_create_cq, ib_uverbs_ex_create_cq>(command);
    const auto mlx5 = command.get<mlx5_ib_create_cq>(kMlx5In);
    require(mlx5.cqe_size == 64 || mlx5.cqe_size == 128, EINVAL, "a CQE has 64 or 128 bytes");
    require((in.flags & ~IB_UVERBS_CQ_FLAGS_IGNORE_OVERRUN) == 0 && mlx5.cqe_comp_en == 0,
            EOPNOTSUPP, "the model has no timestamps and no CQE compression");
    ibv_comp_channel* channel =
        in.comp_channel < 0
            ? nullptr
            : entry_of(channels_, entry_of(channel_handles_, in.comp_channel)).object.get();
    const auto& [handle, entry] = create(cqs_, [&](Events& events) {
        events.user_handle = in.user_handle;
        return std::make_unique<CompletionQueue>(
            *context_, in.cqe, &events, channel, in.comp_vector,
            Mlx5Buffer{mlx5.buf_addr, mlx5.db_addr, std::bit_ceil(in.cqe + 1), mlx5.cqe_size},
            in.flags != 0);
    });
    doorbells_->add(*entry.object);
    // The extended answer goes on with a mask and its own length.
    command.put(kOut, std::array<uint32_t, 4>{handle, in.cqe, 0, 4 * sizeof(uint32_t)});
    command.put(kMlx5Out, mlx5_ib_create_cq_resp{entry.object->handle, 0});
}

void Driver::destroy_cq(const Command& command) {
    const uint32_t handle = command.get<ib_uverbs_destroy_cq>(kIn).cq_handle;
    CompletionQueue& queue = *entry_of(cqs_, handle).object;
    queue.users().require_unused();
    doorbells_->remove(queue);
    const auto [asynchronous, completions] = destroy(cqs_, handle);
    command.put(kOut, ib_uverbs_destroy_cq_resp{completions, asynchronous});
}

void Driver::create_srq(const Command& command) {
    const auto make = [&](const auto& in) {
        const auto mlx5 = command.get<mlx5_ib_create_srq>(kMlx5In);
        require(mlx5.flags == 0, EOPNOTSUPP, "the model has no WQE signatures");
        require(in.max_sge <= kMaxSge, EINVAL, "max_sge is above max_srq_sge");
        const uint32_t segments = std::bit_ceil(std::max(in.max_sge, 1U) + 1);
        const Mlx5Buffer buffer{mlx5.buf_addr, mlx5.db_addr, std::bit_ceil(in.max_wr + 1),
                                segments * uint32_t{sizeof(mlx5_wqe_data_seg)}};
        const auto& [handle, entry] = create(srqs_, [&](Events& events) {
            events.user_handle = in.user_handle;
            return std::make_unique<Srq>(
                entry_of(domains_, in.pd_handle).object.get(),
                ibv_srq_init_attr{&events, {in.max_wr, std::min(segments - 1, kMaxSge), 0}},
                buffer);
        });
        doorbells_->add(*entry.object);
        command.put(kOut, std::array{handle, in.max_wr, in.max_sge, handle});
        command.put(kMlx5Out, mlx5_ib_create_srq_resp{handle, 0});
    };
    if (command.code() == IB_USER_VERBS_CMD_CREATE_SRQ) {
        make(command.get<ib_uverbs_create_srq>(kIn));
        return;
    }
    const auto in = command.get<ib_uverbs_create_xsrq>(kIn);
    require(in.srq_type == IBV_SRQT_BASIC, EOPNOTSUPP, "the model has no XRC or tag matching");
    make(in);
}

void Driver::modify_srq(const Command& command) {
    const auto in = command.get<ib_uverbs_modify_srq>(kIn);
    entry_of(srqs_, in.srq_handle)
        .object->modify({in.max_wr, 0, in.srq_limit}, static_cast<int>(in.attr_mask));
}

void Driver::query_srq(const Command& command) {
    const ibv_srq_attr srq =
        entry_of(srqs_, command.get<ib_uverbs_query_srq>(kIn).srq_handle).object->attributes();
    command.put(kOut, ib_uverbs_query_srq_resp{srq.max_wr, srq.max_sge, srq.srq_limit, 0});
}

void Driver::destroy_srq(const Command& command) {
    const uint32_t handle = command.get<ib_uverbs_destroy_srq>(kIn).srq_handle;
    Srq& queue = *entry_of(srqs_, handle).object;
    queue.users().require_unused();
    doorbells_->remove(queue);
    command.put(kOut, ib_uverbs_destroy_srq_resp{destroy(srqs_, handle).first});
}

// As Linux chooses: a register of its own while they last, then the least used of the shared ones.
// The first has no BlueFlame.
uint32_t Driver::choose_register() const {
    const auto first = register_users_.begin();
    const auto own = std::find(first + shared_registers_, register_users_.end(), 0);
    if (own != register_users_.end()) {
        return own - first;
    }
    return shared_registers_ > 1 ? std::min_element(first + 1, first + shared_registers_) - first
                                 : 0;
}

void Driver::create_qp(const Command& command) {
    constexpr uint32_t kDcFlags = MLX5_QP_FLAG_TYPE_DCT | MLX5_QP_FLAG_TYPE_DCI;
    constexpr uint32_t kKnownFlags = MLX5_QP_FLAG_SCATTER_CQE | MLX5_QP_FLAG_ALLOW_SCATTER_CQE |
                                     MLX5_QP_FLAG_BFREG_INDEX | kDcFlags;
    const auto in = either_form<ib_uverbs_create_qp, ib_uverbs_ex_create_qp>(command);
    const auto mlx5 = command.get<mlx5_ib_create_qp>(kMlx5In);
    const bool dynamic = (mlx5.flags & MLX5_QP_FLAG_BFREG_INDEX) != 0;
    require((mlx5.flags & ~kKnownFlags) == 0 && in.create_flags == 0 && in.comp_mask == 0,
            EOPNOTSUPP, "the model lacks a feature that the queue pair asks for");
    require(!dynamic || mlx5.bfreg_index < kDynamicRegisters, EINVAL, "no such doorbell register");
    require(in.max_send_sge <= kMaxSge, EINVAL, "max_send_sge is above max_sge");
    const bool is_dc = in.qp_type == IBV_QPT_DRIVER;
    require(std::popcount(mlx5.flags & kDcFlags) == (is_dc ? 1 : 0), EINVAL,
            "IBV_QPT_DRIVER is for a DC target or a DC initiator");
    require(!is_dc || config().dc, EOPNOTSUPP, "the adapter has no DC");
    if ((mlx5.flags & MLX5_QP_FLAG_TYPE_DCT) != 0) {
        create_dc_target(command);
        return;
    }

    CompletionQueue& send_cq = *entry_of(cqs_, in.send_cq_handle).object;
    CompletionQueue& receive_cq = *entry_of(cqs_, in.recv_cq_handle).object;
    const uint32_t receive_stride = 1U << mlx5.rq_wqe_shift;
    ibv_qp_init_attr attributes{};
    attributes.send_cq = &send_cq;
    attributes.recv_cq = &receive_cq;
    attributes.srq = in.is_srq != 0 ? entry_of(srqs_, in.srq_handle).object.get() : nullptr;
    attributes.qp_type = static_cast<ibv_qp_type>(in.qp_type);
    attributes.sq_sig_all = in.sq_sig_all;
    // A slot of the send queue is a basic block, and a WQE may be of any size.
    attributes.cap = {mlx5.sq_wqe_count, mlx5.rq_wqe_count, kMaxSge,
                      receive_stride / uint32_t{sizeof(mlx5_wqe_data_seg)}, kLargestWqe};
    const bool scatters = (mlx5.flags & MLX5_QP_FLAG_SCATTER_CQE) != 0 && in.qp_type != IBV_QPT_UD;
    const Mlx5QpSetup setup{{mlx5.buf_addr, mlx5.db_addr, mlx5.rq_wqe_count, receive_stride},
                            mlx5.uidx,
                            scatters ? room_in_cqe(receive_cq) : 0,
                            is_dc};
    auto& [handle, entry] = create(qps_, [&](Events& events) {
        events.user_handle = in.user_handle;
        attributes.qp_context = &events;
        return std::make_unique<QueuePair>(entry_of(domains_, in.pd_handle).object.get(),
                                           attributes, setup);
    });

    const uint32_t doorbell = dynamic ? mlx5.bfreg_index : choose_register();
    if (!dynamic) {
        entry.doorbell = doorbell;
        ++register_users_[doorbell];
    }
    copy_capacity(entry.capacity, in);
    entry.ring.queue_pair = entry.object.get();
    entry.ring.buffer = {mlx5.buf_addr + uint64_t{mlx5.rq_wqe_count} * receive_stride, mlx5.db_addr,
                         mlx5.sq_wqe_count, MLX5_SEND_WQE_BB};
    entry.ring.uar = {dynamic, doorbell / kRegistersInUar};
    if (scatters && (in.sq_sig_all != 0 || (mlx5.flags & MLX5_QP_FLAG_ALLOW_SCATTER_CQE) != 0)) {
        entry.ring.bytes_in_cqe = room_in_cqe(send_cq);
    }
    doorbells_->add(entry.ring);

    answer_create_qp(command, in, handle, entry.object->qp_num);
    mlx5_ib_create_qp_resp placed{};
    // libmlx5 also numbers the two registers of each UAR that are not for doorbells.
    placed.bfreg_index =
        doorbell / kRegistersInUar * 2 * kRegistersInUar + doorbell % kRegistersInUar;
    command.put(kMlx5Out, placed);
}

// It has no queue of its own, and tells its number only once it is in RTR.
void Driver::create_dc_target(const Command& command) {
    const auto in = either_form<ib_uverbs_create_qp, ib_uverbs_ex_create_qp>(command);
    const auto mlx5 = command.get<mlx5_ib_create_qp>(kMlx5In);
    require(in.is_srq != 0, EINVAL, "a DC target needs an SRQ");
    CompletionQueue& cq = *entry_of(cqs_, in.recv_cq_handle).object;
    const Mlx5QpSetup setup{{},
                            mlx5.uidx,
                            (mlx5.flags & MLX5_QP_FLAG_SCATTER_CQE) != 0 ? room_in_cqe(cq) : 0,
                            true,
                            mlx5.access_key};
    const auto& created = create(qps_, [&](Events& events) {
        events.user_handle = in.user_handle;
        ibv_qp_init_attr attributes{
            &events, &cq, &cq, entry_of(srqs_, in.srq_handle).object.get(), {}, kDcTarget, 0};
        return std::make_unique<QueuePair>(entry_of(domains_, in.pd_handle).object.get(),
                                           attributes, setup);
    });
    answer_create_qp(command, in, created.first, 0);
    command.put(kMlx5Out, mlx5_ib_create_qp_resp{});
}

void Driver::modify_qp(const Command& command) {
    const auto in = command.get<ib_uverbs_modify_qp>(kIn);
    ibv_qp_attr changes{};
    copy_qp_attributes(changes, in);
    copy_path(changes.ah_attr, in.dest);
    copy_global_route(changes.ah_attr.grh, in.dest);
    QpEntry& entry = entry_of(qps_, in.qp_handle);
    mlx5_ib_modify_qp_resp mlx5{};
    if (entry.object->qp_type == kDcTarget) {
        require(config().atomics || (in.qp_access_flags & IBV_ACCESS_REMOTE_ATOMIC) == 0,
                EOPNOTSUPP, "the adapter has no atomic operations");
        entry.object->modify(changes, static_cast<int>(in.attr_mask));
        mlx5.response_length = sizeof mlx5;
        mlx5.dctn = entry.object->qp_num;
    } else {
        doorbells_->modify(entry.ring, changes, static_cast<int>(in.attr_mask));
    }
    command.put(kOut, ib_uverbs_ex_modify_qp_resp{0, sizeof(ib_uverbs_ex_modify_qp_resp)});
    command.put(kMlx5Out, mlx5);
}

void Driver::query_qp(const Command& command) {
    const QpEntry& entry = entry_of(qps_, command.get<ib_uverbs_query_qp>(kIn).qp_handle);
    ibv_qp_attr attributes{};
    ibv_qp_init_attr initial{};
    entry.object->query(attributes, initial);
    ib_uverbs_query_qp_resp out{};
    copy_qp_attributes(out, attributes);
    copy_path(out.dest, attributes.ah_attr);
    copy_global_route(out.dest, attributes.ah_attr.grh);
    copy_capacity(out, entry.capacity);
    out.sq_sig_all = initial.sq_sig_all;
    command.put(kOut, out);
}

void Driver::destroy_qp(const Command& command) {
    const uint32_t handle = command.get<ib_uverbs_destroy_qp>(kIn).qp_handle;
    QpEntry& entry = entry_of(qps_, handle);
    if (entry.object->qp_type != kDcTarget) {
        doorbells_->remove(entry.ring);
    }
    if (entry.doorbell) {
        --register_users_[*entry.doorbell];
    }
    command.put(kOut, ib_uverbs_destroy_qp_resp{destroy(qps_, handle).first});
}

}  // namespace softhca::connectx
