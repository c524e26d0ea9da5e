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
    uint32_t& most = config.most_receive_buffers;
    if (config.receive_buffers == 0) {
        most = 0;
    } else if (limits.has_srq) {
        most = std::min(
            {std::max(most, config.receive_buffers), limits.max_srq_wr, limits.max_cqe / 2});
        config.receive_buffers = std::min(config.receive_buffers, most);
    } else {
        most = std::min(kOwnReceiveBuffers * kQueuePairsWithoutSrq, limits.max_cqe / 2);
        config.receive_buffers = std::min(kOwnReceiveBuffers, most);
    }
    // Drivers add an entry and round up to a power of two, so the rest is free.
    const uint32_t entries = std::bit_ceil(most + config.send_completions + 1) - 1;
    config.send_completions = std::min(entries, limits.max_cqe) - most;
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
      cq_(adapter, config_.most_receive_buffers + config_.send_completions, channel, arming_,
          has_event) {
    implementation_ = implementation;
    send_depth_ = config_.send_depth;
    send_completions_ = config_.send_completions;
    shares_receive_buffers_ = adapter.limits().has_srq;
    if (config_.receive_buffers == 0) {
        return;
    }
    if (!shares_receive_buffers_) {
        receive_buffers_ = ReceiveQueue::posted_of(config_.receive_buffers);
    } else if (implementation == Implementation::kVerbs) {
        srq_ = adapter.create_srq(config_.most_receive_buffers, 1, domain_.parent.get());
        shared_receives_.emplace(adapter, config_.receive_buffers, config.buffer_size)
            .start(srq_.get(), nullptr);
        receive_buffers_ = ReceiveQueue::posted_of(config_.receive_buffers);
    } else {
        // libmlx5 adds the entry that is never posted, and rounds up to a power of two.
        srq_ = adapter.create_srq(std::max(config_.most_receive_buffers - 1, 1U), 1,
                                  domain_.parent.get());
    }
}

bool VerbsInterface::add_receive_buffers(uint32_t count) {
    count = shared_receives_
                ? std::min(count, config_.most_receive_buffers - shared_receives_->size())
                : 0;
    if (count == 0 || !shared_receives_->grow(adapter_, count)) {
        return false;
    }
    receive_buffers_ = ReceiveQueue::posted_of(shared_receives_->size());
    return true;
}

QueuePairConfig VerbsInterface::queue_pair_config() const {
    return {.send_cq = cq_.get(),
            .recv_cq = cq_.get(),
            .srq = srq_.get(),
            .send_depth = config_.send_depth,
            .recv_depth = srq_ ? 0 : config_.receive_buffers,
            .send_sge = std::min(kMaxSge, adapter_.limits().max_sge),
            .inline_bytes = config_.inline_limit,
            .domain = domain_.parent.get()};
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
    lent_ += completion.is_receive ? 1 : 0;
    return true;
}

void VerbsInterface::repost(const WorkCompletion& receive) {
    --lent_;
    repost_if_usable(receive);
}

void VerbsInterface::disown_completions(uint32_t qpn) {
    const auto disown = [qpn](ibv_wc& entry) {
        entry.qp_num = entry.qp_num == qpn ? kNoQueuePair : entry.qp_num;
    };
    std::ranges::for_each(batch_, disown);
    std::ranges::for_each(cq_.backlog(), disown);
}

void VerbsInterface::destroy(QueuePairHandle qp, std::unique_ptr<ReceiveQueue> own_receives) {
    if (implementation_ != Implementation::kVerbs) {
        return;  // libmlx5 leaves alone a queue that mlx5dv_init_obj has seen
    }
    cq_.set_aside();
    qp.reset();
    cq_.set_aside();
    if (own_receives) {
        own_receives->stop();
        retired_receives_.push_back(std::move(own_receives));
    }
    std::erase_if(retired_receives_, [&](const auto& queue) {
        const auto refers = [&](const ibv_wc& entry) { return queue->has_slot(entry.wr_id); };
        return lent_ == 0 && std::ranges::none_of(batch_, refers) &&
               std::ranges::none_of(cq_.backlog(), refers);
    });
}

VerbsQueuePair::VerbsQueuePair(VerbsInterface& interface) : interface_(interface) {
    const Adapter& adapter = interface.adapter_;
    const InterfaceConfig& config = interface.config_;
    const uint32_t own_buffers = interface.srq_ ? 0 : config.receive_buffers;
    const bool has_keepalive = adapter.limits().counts_rnr_as_retry && config.receive_buffers != 0;
    try {
        keepalive_ = has_keepalive ? std::make_unique<KeepaliveQueuePair>(adapter) : nullptr;
        if (own_buffers != 0) {
            own_receives_ =
                std::make_unique<ReceiveQueue>(adapter, own_buffers, config.buffer_size);
        }
    } catch (const Error& error) {
        throw OutOfQueuePairs(error.what());
    }
    adopt(adapter.create_rc_qp(interface.queue_pair_config(), Access::kAll));
    if (own_receives_) {
        own_receives_->start(nullptr, qp_.get());
    }
    request_.wr_id = VerbsInterface::kSendBit;
    request_.sg_list = &piece_;
    request_.num_sge = 1;
    request_.send_flags = IBV_SEND_INLINE;
}

VerbsQueuePair::VerbsQueuePair(VerbsInterface& interface, CreatedQueuePair created)
    : interface_(interface) {
    adopt(std::move(created));
}

void VerbsQueuePair::adopt(CreatedQueuePair created) {
    qp_ = std::move(created.qp);
    implementation_ = Implementation::kVerbs;
    max_inline_ = std::min(created.granted.max_inline_data, interface_.config_.inline_limit);
    address_ = {qp_->qp_num, std::random_device()() & kMost24Bits,
                keepalive_ ? keepalive_->qp->qp_num : 0};
    interface_.disown_completions(address_.qpn);
}

VerbsQueuePair::~VerbsQueuePair() {
    interface_.destroy(std::move(qp_), std::move(own_receives_));
}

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
