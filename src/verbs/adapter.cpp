#include "verbs/adapter.hpp"

#include <fcntl.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>

#include "verbs/memlock.hpp"
#include "verbs/port_probe.hpp"

namespace ib_rma {
namespace {

// Must precede every registration. If another library's came first it is too late, and there is
// nothing more to be done.
bool prepare_for_fork() {
    if (ibv_is_fork_initialized() == IBV_FORK_UNNEEDED) {
        return true;
    }
    ibv_fork_init();
    return false;
}

bool make_nonblocking(int descriptor) {
    const int flags = fcntl(descriptor, F_GETFL);
    return flags >= 0 && fcntl(descriptor, F_SETFL, flags | O_NONBLOCK) == 0;
}

DeviceLimits limits_of(const ibv_device_attr& device, const PortInfo& port) {
    constexpr uint32_t kSoftRoceVendor = 0xffffff;
    const auto count = [](int value) { return static_cast<uint32_t>(std::max(value, 0)); };
    const auto depth = [](int value) { return static_cast<uint8_t>(std::clamp(value, 0, 128)); };
    return {
        .max_msg_sz = std::min(port.max_msg_sz, uint32_t{1} << 31),
        .mtu_bytes = mtu_bytes(static_cast<uint8_t>(port.mtu)),
        .max_sge = count(device.max_sge),
        // Some drivers leave this unset; one element always works.
        .max_sge_rd = count(std::max(1, std::min(device.max_sge_rd, device.max_sge))),
        .max_cqe = count(device.max_cqe),
        .max_qp = count(device.max_qp),
        .max_qp_wr = count(device.max_qp_wr),
        .max_srq_wr = count(device.max_srq_wr),
        .initiator_depth = depth(device.max_qp_init_rd_atom),
        .responder_depth = depth(device.max_qp_rd_atom),
        .has_srq = device.max_srq > 0 && device.max_srq_wr > 0,
        .atomics = device.atomic_cap,
        .counts_rnr_as_retry = device.vendor_id == kSoftRoceVendor,
    };
}

// The firmware of mlx5 answers the first to a limit, and the second to a lack of resources.
bool is_shortage(int error) {
    return error == ENOMEM || error == EAGAIN || error == ENOSPC;
}

// On failure the result is empty and errno says why.
CreatedQueuePair try_create_qp(ibv_pd* pd, bool has_atomics, ibv_qp_type type,
                               const QueuePairConfig& config, uint32_t inline_bytes,
                               const std::function<ibv_qp*(ibv_qp_init_attr_ex*)>& by_driver) {
    ibv_qp_init_attr attributes{};
    attributes.send_cq = config.send_cq;
    attributes.recv_cq = config.recv_cq;
    attributes.srq = config.srq;
    attributes.qp_type = type;
    attributes.cap.max_send_wr = config.send_depth;
    attributes.cap.max_send_sge = config.send_sge;
    attributes.cap.max_inline_data = inline_bytes;
    if (config.srq == nullptr) {
        attributes.cap.max_recv_wr = config.recv_depth;
        attributes.cap.max_recv_sge = config.recv_sge;
    }
    // A driver that knows which operations will come makes smaller slots. Not all can be told.
    if (type != IBV_QPT_UD) {
        ibv_qp_init_attr_ex extended{};
        std::memcpy(&extended, &attributes, offsetof(ibv_qp_init_attr_ex, comp_mask));
        extended.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
        extended.pd = pd;
        extended.send_ops_flags =
            IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ |
            (has_atomics ? IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD
                         : 0);
        if (QueuePairHandle qp{by_driver ? by_driver(&extended)
                                         : ibv_create_qp_ex(pd->context, &extended)};
            qp || by_driver || is_shortage(errno)) {
            return {std::move(qp), extended.cap};
        }
    }
    QueuePairHandle qp(ibv_create_qp(pd, &attributes));
    return {std::move(qp), attributes.cap};
}

}  // namespace

uint8_t timeout_code(std::chrono::seconds all_tries) {
    constexpr std::chrono::nanoseconds kUnit{4096};
    const auto units = static_cast<uint64_t>(all_tries / kUnit) / (ConnectConfig::kRetries + 1);
    return static_cast<uint8_t>(std::bit_width(units + units / 3) - 1);  // the nearest power of two
}

Adapter::Adapter(const AdapterConfig& config)
    : Adapter(choose_port(take_inventory(), config, datagram_arrives)) {}

Adapter::Adapter(PortChoice choice)
    : choice_(std::move(choice)),
      kernel_is_fork_safe_(prepare_for_fork()),
      context_(open_adapter(name())),
      pd_(ibv_alloc_pd(context())),
      address_(choice_.address()) {
    if (!pd_) {
        refuse(errno, "allocate a protection domain");
    }
    if (!make_nonblocking(context_->async_fd)) {
        refuse(errno, "set up asynchronous events");
    }
    ibv_device_attr device{};
    if (const int error = ibv_query_device(context(), &device)) {
        refuse(error, "query the adapter's limits");
    }
    limits_ = limits_of(device, choice_.port);
    address_.responder_depth = limits_.responder_depth;
}

std::string Adapter::describe() const {
    constexpr double kMegabitsPerGigabit = 1000;
    return concat(port_name(choice_.port), " (", to_string(address_), " at index ",
                  choice_.gid.index, ", ", choice_.port.megabits_per_second / kMegabitsPerGigabit,
                  " Gb/s, MTU ", limits_.mtu_bytes, ")");
}

bool Adapter::is_port_down() const {
    ibv_port_attr attributes{};
    return ibv_query_port(context(), port(), &attributes) == 0 &&
           attributes.state != IBV_PORT_ACTIVE;
}

CompletionChannel Adapter::create_channel() const {
    CompletionChannel channel(ibv_create_comp_channel(context()));
    if (!channel || !make_nonblocking(channel->fd)) {
        refuse(errno, "create a completion channel");
    }
    return channel;
}

CompletionQueue Adapter::create_cq(uint32_t entries, ibv_comp_channel* channel,
                                   void* cq_context) const {
    CompletionQueue cq(ibv_create_cq(context(), static_cast<int>(entries), cq_context, channel, 0));
    if (!cq) {
        const int error = errno;
        refuse(error, concat("create a completion queue of ", entries,
                             " entries (the adapter allows ", limits_.max_cqe, ")"));
    }
    return cq;
}

ThreadDomain Adapter::create_thread_domain() const {
    ibv_td_init_attr plain{};
    ThreadDomain domain{{ibv_alloc_td(context(), &plain), ibv_dealloc_td}, nullptr};
    if (domain.threads) {
        ibv_parent_domain_init_attr attributes{};
        attributes.pd = pd();
        attributes.td = domain.threads.get();
        domain.parent.reset(ibv_alloc_parent_domain(context(), &attributes));
    }
    return domain;
}

SharedReceiveQueue Adapter::create_srq(uint32_t depth, uint32_t sge, ibv_pd* domain) const {
    ibv_srq_init_attr attributes{};
    attributes.attr.max_wr = depth;
    attributes.attr.max_sge = sge;
    SharedReceiveQueue srq(ibv_create_srq(domain != nullptr ? domain : pd(), &attributes));
    if (!srq) {
        const int error = errno;
        refuse(error,
               concat("create a shared receive queue of ", depth, " entries with ", sge,
                      " elements each (the adapter allows ", limits_.max_srq_wr, " entries)"));
    }
    return srq;
}

// Verbs has no query for the inline size, so the first refusal starts a bisection.
CreatedQueuePair Adapter::create_qp(
    ibv_qp_type type, const QueuePairConfig& config,
    const std::function<ibv_qp*(ibv_qp_init_attr_ex*)>& by_driver) const {
    const auto [sizes, kind] = type == IBV_QPT_RC   ? std::pair(&rc_inline_, "an RC queue pair")
                               : type == IBV_QPT_UD ? std::pair(&ud_inline_, "a UD queue pair")
                                                    : std::pair(&dc_inline_, "a DC initiator");
    const auto attempt = [&](uint32_t bytes) {
        return try_create_qp(config.domain != nullptr ? config.domain : pd(),
                             limits_.atomics != IBV_ATOMIC_NONE, type, config, bytes, by_driver);
    };

    uint32_t refused = std::min(config.inline_bytes, sizes->limit.load());
    CreatedQueuePair created = attempt(refused);
    // A shortage of memory says nothing of the adapter's limit, and must not lower it for good.
    const bool short_of_memory = !created.qp && is_shortage(errno);
    const bool is_known_size = short_of_memory && refused <= sizes->granted;
    if (!created.qp && refused > 0 && !is_known_size && attempt(0).qp) {
        uint32_t accepted = 0;
        while (refused - accepted > 1) {
            const uint32_t middle = accepted + (refused - accepted) / 2;
            (attempt(middle).qp ? accepted : refused) = middle;
        }
        if (!short_of_memory) {
            sizes->limit = accepted;
        }
        created = attempt(accepted);
    }
    if (!created.qp) {
        refuse_qp(errno, kind, config);
    }
    sizes->granted = std::max(sizes->granted.load(), created.granted.max_inline_data);
    return created;
}

void Adapter::refuse_qp(int error, const char* kind, const QueuePairConfig& config) const try {
    refuse(error,
           concat("create ", kind, " for ", config.send_depth, " sends of ", config.send_sge,
                  " elements and ", config.srq != nullptr ? 0 : config.recv_depth, " receives of ",
                  config.recv_sge, " (the adapter allows ", limits_.max_qp, " queue pairs, ",
                  limits_.max_qp_wr, " requests and ", limits_.max_sge, " elements)"));
} catch (const Error& refusal) {
    if (is_shortage(error)) {
        throw OutOfQueuePairs(refusal.what());
    }
    throw;
}

CreatedQueuePair Adapter::create_rc_qp(const QueuePairConfig& config, Access remote_access) const {
    CreatedQueuePair created = create_qp(IBV_QPT_RC, config);
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_INIT;
    attributes.pkey_index = choice_.pkey_index;
    attributes.port_num = port();
    attributes.qp_access_flags = supported_flags(remote_access) & ~IBV_ACCESS_LOCAL_WRITE;
    modify(created.qp.get(), attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
           "initialise an RC queue pair");
    return created;
}

CreatedQueuePair Adapter::create_ud_qp(const QueuePairConfig& config, uint32_t qkey) const {
    CreatedQueuePair created = create_qp(IBV_QPT_UD, config);
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_INIT;
    attributes.pkey_index = choice_.pkey_index;
    attributes.port_num = port();
    attributes.qkey = qkey;
    modify(created.qp.get(), attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
           "initialise a UD queue pair");
    attributes.qp_state = IBV_QPS_RTR;
    modify(created.qp.get(), attributes, 0, "make a UD queue pair ready to receive");
    attributes.qp_state = IBV_QPS_RTS;
    modify(created.qp.get(), attributes, IBV_QP_SQ_PSN, "make a UD queue pair ready to send");
    return created;
}

AddressHandle Adapter::create_ah(const PortAddress& remote) const {
    ibv_ah_attr route = route_to(remote);
    AddressHandle handle(ibv_create_ah(pd(), &route));
    if (!handle) {
        const int error = errno;
        refuse(error, "create an address handle for " + to_string(remote));
    }
    return handle;
}

void Adapter::connect(ibv_qp* qp, const ConnectConfig& config) const {
    const std::string step = "connect a queue pair to " + to_string(config.remote);
    ibv_qp_attr receiving{};
    receiving.qp_state = IBV_QPS_RTR;
    receiving.ah_attr = route_to(config.remote);
    receiving.path_mtu = static_cast<ibv_mtu>(std::min(address_.mtu, config.remote.mtu));
    receiving.dest_qp_num = config.remote_qpn;
    receiving.rq_psn = config.remote_psn & kMost24Bits;
    receiving.max_dest_rd_atomic = address_.responder_depth;
    receiving.min_rnr_timer = config.min_rnr_timer;
    modify(qp, receiving,
           IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
               IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
           step);

    ibv_qp_attr sending{};
    sending.qp_state = IBV_QPS_RTS;
    sending.sq_psn = config.local_psn & kMost24Bits;
    // Adapters round a depth up to a power of two, which the peer might not be able to serve.
    sending.max_rd_atomic = std::bit_floor(
        std::min({config.rd_atomic, limits_.initiator_depth, config.remote.responder_depth}));
    sending.retry_cnt = config.retry_count;
    sending.rnr_retry = config.rnr_retry;
    sending.timeout = config.timeout;
    modify(qp, sending, kSendingAttributes, step);
}

void Adapter::disconnect(ibv_qp* qp) const {
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_ERR;
    modify(qp, attributes, 0, "stop a queue pair");
}

MemoryRegion Adapter::register_memory(const void* address, size_t length, Access access) const {
    MemoryRegion region = try_register_memory(address, length, access);
    if (!region) {
        const int error = errno;
        refuse(error, concat("register ", length, " bytes at ", address), length);
    }
    return region;
}

MemoryRegion Adapter::try_register_memory(const void* address, size_t length,
                                          Access access) const noexcept {
    const bool is_relaxed =
        choice_.relaxed_ordering &&
        (access_flags(access) & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) == 0;
    return MemoryRegion(
        ibv_reg_mr(pd(), const_cast<void*>(address), length,
                   supported_flags(access) | (is_relaxed ? IBV_ACCESS_RELAXED_ORDERING : 0)));
}

void Adapter::modify(ibv_qp* qp, ibv_qp_attr& attributes, int mask, const std::string& step) const {
    if (const int error = ibv_modify_qp(qp, &attributes, mask | IBV_QP_STATE)) {
        refuse(error, step);
    }
}

ibv_ah_attr Adapter::route_to(const PortAddress& remote) const {
    check_reachable(address_, remote);
    ibv_ah_attr route{};
    route.port_num = port();
    route.dlid = remote.lid;
    route.sl = choice_.service_level;
    if (needs_global_route(address_, remote)) {
        route.is_global = 1;
        route.grh.dgid = std::bit_cast<ibv_gid>(remote.gid);
        route.grh.sgid_index = static_cast<uint8_t>(choice_.gid.index);
        route.grh.hop_limit = UINT8_MAX;
        route.grh.traffic_class = choice_.traffic_class;
    }
    return route;
}

unsigned Adapter::supported_flags(Access access) const {
    const unsigned unsupported = limits_.atomics == IBV_ATOMIC_NONE ? IBV_ACCESS_REMOTE_ATOMIC : 0;
    return access_flags(access) & ~unsupported;
}

void Adapter::refuse(int error, const std::string& action, size_t bytes) const {
    const std::string reason = concat("cannot ", action, " on ", port_name(choice_.port),
                                      " of host ", host_name(), ": ", errno_text(error));
    std::string advice;
    switch (error) {
        case ENOMEM:
        case EAGAIN:
            advice = ". " + memlock_advice(bytes);
            break;
        case EPERM:
            // The kernel's answer to any pinning under a limit of zero.
            advice = memlock_limit() == 0 ? ". " + memlock_advice(bytes) : "";
            break;
        case EMFILE:
            advice = ". Raise the limit on open files (ulimit -n)";
            break;
        case EFAULT:
            advice = ". The memory is not mapped, lacks the rights asked for, or cannot be pinned";
            break;
        case ETIMEDOUT:
        case ENETUNREACH:
        case EHOSTUNREACH:
            throw NoRoute(concat(reason, ". There is no route from ", to_string(address_.gid),
                                 ": check with ping, or choose another address with "
                                 "MPIR_CVAR_CH4_IB_RMA_GID_INDEX"));
        default:
            break;
    }
    fail(reason, advice);
}

}  // namespace ib_rma
