#include <random>

#include "transport/verbs_transport.hpp"

namespace ib_rma {
namespace {

static_assert(sizeof(Sge) == sizeof(ibv_sge) && offsetof(Sge, lkey) == offsetof(ibv_sge, lkey));
static_assert(static_cast<int>(Opcode::kWrite) == IBV_WR_RDMA_WRITE &&
              static_cast<int>(Opcode::kSend) == IBV_WR_SEND &&
              static_cast<int>(Opcode::kRead) == IBV_WR_RDMA_READ &&
              static_cast<int>(Opcode::kCompareSwap) == IBV_WR_ATOMIC_CMP_AND_SWP &&
              static_cast<int>(Opcode::kFetchAdd) == IBV_WR_ATOMIC_FETCH_AND_ADD);

// Without an SRQ: buffers for each queue pair, and how many queue pairs can fill theirs at once.
constexpr uint32_t kOwnReceiveBuffers = 16;
constexpr uint32_t kQueuePairsWithoutSrq = 1024;

InterfaceConfig within_limits(InterfaceConfig config, const DeviceLimits& limits) {
    config.send_depth = std::min(config.send_depth, limits.max_qp_wr);
    if (config.receive_buffers != 0) {
        config.receive_buffers = std::min(
            limits.max_cqe / 2, limits.has_srq ? std::min(config.receive_buffers, limits.max_srq_wr)
                                               : kOwnReceiveBuffers * kQueuePairsWithoutSrq);
    }
    // Drivers add an entry and round up to a power of two, so the rest is free.
    const uint32_t entries =
        std::bit_ceil(config.receive_buffers + config.send_completions + 1) - 1;
    config.send_completions = std::min(entries, limits.max_cqe) - config.receive_buffers;
    return config;
}

}  // namespace

// A second queue pair beside one that retries for ever. It carries only empty writes, which need no
// receive buffer and no running process at the peer, so it fails only if the peer is gone.
class VerbsQueuePair::KeepaliveQueuePair {
public:
    explicit KeepaliveQueuePair(const Adapter& adapter)
        : cq(adapter.create_cq(1)),
          qp(adapter
                 .create_rc_qp({.send_cq = cq.get(), .recv_cq = cq.get(), .send_depth = 1},
                               Access::kRemoteWrite)
                 .qp) {}

    bool probe() {
        ibv_wc completion{};
        if (const int count = ibv_poll_cq(cq.get(), 1, &completion); count != 0) {
            is_probing = false;
            has_failed |= count < 0 || completion.status != IBV_WC_SUCCESS;
        }
        if (!has_failed && !std::exchange(is_probing, true)) {
            ibv_send_wr request{};
            request.opcode = IBV_WR_RDMA_WRITE;
            request.send_flags = IBV_SEND_SIGNALED;
            ibv_send_wr* refused = nullptr;
            has_failed = ibv_post_send(qp.get(), &request, &refused) != 0;
        }
        return !has_failed;
    }

    CompletionQueue cq;
    QueuePairHandle qp;
    bool is_connected = false;
    bool is_probing = false;
    bool has_failed = false;
};

VerbsInterface::VerbsInterface(const Adapter& adapter, const InterfaceConfig& config,
                               ibv_comp_channel* channel, Implementation implementation)
    : adapter_(adapter),
      config_(within_limits(config, adapter.limits())),
      domain_(adapter.create_thread_domain()),
      cq_(adapter, config_.receive_buffers + config_.send_completions, channel) {
    implementation_ = implementation;
    send_depth_ = config_.send_depth;
    send_completions_ = config_.send_completions;
    if (adapter.limits().has_srq && config_.receive_buffers != 0) {
        srq_ = adapter.create_srq(config_.receive_buffers, 1, domain_.parent.get());
    }
    if (srq_ && implementation == Implementation::kVerbs) {
        shared_receives_.emplace(adapter, config_.receive_buffers, config.buffer_size)
            .start(srq_.get(), nullptr);
    }
}

std::unique_ptr<QueuePair> VerbsInterface::create_queue_pair(const PortAddress& /*peer*/) {
    return std::make_unique<VerbsQueuePair>(*this);
}

bool VerbsInterface::poll_one(WorkCompletion& completion) {
    ibv_wc entry{};
    if (cq_.poll({&entry, 1}) == 0) {
        return false;
    }
    completion = translate(entry);
    return true;
}

VerbsQueuePair::VerbsQueuePair(const VerbsInterface& interface) : interface_(interface) {
    const Adapter& adapter = interface.adapter_;
    const InterfaceConfig& config = interface.config_;
    const uint32_t own_buffers =
        interface.srq_ ? 0 : std::min(kOwnReceiveBuffers, config.receive_buffers);
    auto [qp, granted] =
        adapter.create_rc_qp({.send_cq = interface.cq_.get(),
                              .recv_cq = interface.cq_.get(),
                              .srq = interface.srq_.get(),
                              .send_depth = config.send_depth,
                              .recv_depth = own_buffers,
                              .send_sge = std::min(kMaxSge, adapter.limits().max_sge),
                              .inline_bytes = config.inline_limit,
                              .domain = interface.domain_.parent.get()},
                             Access::kAll);
    qp_ = std::move(qp);
    implementation_ = Implementation::kVerbs;
    max_inline_ = std::min(granted.max_inline_data, config.inline_limit);
    address_ = {qp_->qp_num, std::random_device()() & kMost24Bits};
    if (adapter.limits().counts_rnr_as_retry && config.receive_buffers != 0) {
        keepalive_ = std::make_unique<KeepaliveQueuePair>(adapter);
        address_.keepalive_qpn = keepalive_->qp->qp_num;
    }
    if (own_buffers != 0) {
        own_receives_ = std::make_unique<ReceiveQueue>(adapter, own_buffers, config.buffer_size);
        own_receives_->start(nullptr, qp_.get());
    }
    request_.wr_id = VerbsInterface::kSendBit;
    request_.sg_list = &piece_;
    request_.num_sge = 1;
    request_.send_flags = IBV_SEND_INLINE;
}

VerbsQueuePair::~VerbsQueuePair() = default;

void VerbsQueuePair::connect(const PortAddress& port, const QueuePairAddress& remote) {
    ConnectConfig config{.remote = port,
                         .remote_qpn = remote.keepalive_qpn,
                         .local_psn = address_.psn,
                         .remote_psn = remote.psn,
                         .timeout = timeout_code(interface_.config_.peer_timeout)};
    if (remote.keepalive_qpn == 0) {
        keepalive_.reset();
    }
    if (keepalive_) {
        if (!keepalive_->is_connected) {
            interface_.adapter_.connect(keepalive_->qp.get(), config);
            keepalive_->is_connected = true;
        }
        config.retry_count = ConnectConfig::kEndlessRetries;
    }
    config.remote_qpn = remote.qpn;
    interface_.adapter_.connect(qp_.get(), config);
}

void VerbsQueuePair::disconnect() {
    interface_.adapter_.disconnect(qp_.get());
    // Or a peer that comes back would retry for ever.
    if (keepalive_) {
        interface_.adapter_.disconnect(keepalive_->qp.get());
    }
}

// A firmware command on mlx5, whose answer holds for one queue pair once it can send.
bool VerbsQueuePair::places_in_order() const {
    return ibv_query_qp_data_in_order(qp_.get(), IBV_WR_RDMA_WRITE, 0) == 1;
}

bool VerbsQueuePair::probe_on_keepalive_qp() {
    return keepalive_->probe();
}

}  // namespace ib_rma
