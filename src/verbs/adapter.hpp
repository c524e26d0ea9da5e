#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include "verbs/access.hpp"
#include "verbs/handles.hpp"
#include "verbs/port_address.hpp"
#include "verbs/port_choice.hpp"

struct mlx5dv_qp_init_attr;

namespace ib_rma {

// The kernel found no route or Ethernet address for a RoCE peer. It looks for one second, which is
// one ARP request, so a later try may succeed.
class NoRoute : public Error {
public:
    using Error::Error;
};

// The adapter has no queue pair left, or no more memory can be pinned for one. Destroying another
// may help.
class OutOfQueuePairs : public Error {
public:
    using Error::Error;
};

inline constexpr uint32_t kMost24Bits = 0xffffff;  // of a queue pair's number, or a packet's

// All that differs between adapters.
struct DeviceLimits {
    uint32_t max_msg_sz;
    uint32_t mtu_bytes;
    uint32_t max_sge;
    uint32_t max_sge_rd;
    uint32_t max_cqe;
    uint32_t max_qp;
    uint32_t max_qp_wr;
    uint32_t max_srq_wr;
    uint8_t initiator_depth;  // reads and atomics that a queue pair may have outstanding
    uint8_t responder_depth;  // and that it can serve
    bool has_srq;
    ibv_atomic_cap atomics;
    // Packets that are lost while a peer has no receive buffer count as one run of failures, so a
    // limit on retries would give up on a live peer. The highest count means no limit there.
    bool counts_rnr_as_retry;
};

struct QueuePairConfig {
    ibv_cq* send_cq = nullptr;
    ibv_cq* recv_cq = nullptr;
    ibv_srq* srq = nullptr;  // if set, recv_depth and recv_sge are ignored
    uint32_t send_depth = 0;
    uint32_t recv_depth = 0;
    uint32_t send_sge = 1;
    uint32_t recv_sge = 1;
    uint32_t inline_bytes = 0;  // a wish: less may be granted
    ibv_pd* domain = nullptr;   // if not the adapter's own
};

struct CreatedQueuePair {
    QueuePairHandle qp;
    ibv_qp_cap granted;
};

// mlx5dv_create_qp, which is not linked.
using Mlx5CreateQp = ibv_qp* (*)(ibv_context*, ibv_qp_init_attr_ex*, mlx5dv_qp_init_attr*);

struct ConnectConfig {
    static constexpr uint8_t kRetries = 6;
    static constexpr uint8_t kEndlessRetries = 7;  // see counts_rnr_as_retry

    PortAddress remote{};
    uint32_t remote_qpn = 0;
    uint32_t local_psn = 0;  // the low 24 bits count
    uint32_t remote_psn = 0;
    uint8_t rd_atomic = UINT8_MAX;  // lowered to what both ends allow
    uint8_t timeout = 18;           // 4.096 us * 2^timeout for each try: 1.07 s
    uint8_t retry_count = kRetries;
    uint8_t rnr_retry = 7;       // 7 never gives up
    uint8_t min_rnr_timer = 12;  // 0.64 ms
};

// The ConnectConfig::timeout whose tries take about this long together.
uint8_t timeout_code(std::chrono::seconds all_tries);

// The chosen port of an open adapter, and the factory of all that lives on it. Any thread may call
// it. What it makes must be destroyed before it is. Failures throw Error.
class Adapter {
public:
    // Throws NoAdapter if the host has no usable port.
    explicit Adapter(const AdapterConfig& config = {});
    explicit Adapter(PortChoice choice);

    // Its async_fd does not block.
    ibv_context* context() const { return context_.get(); }
    ibv_pd* pd() const { return pd_.get(); }
    const std::string& name() const { return choice_.port.adapter; }
    uint8_t port() const { return static_cast<uint8_t>(choice_.port.number); }
    const DeviceLimits& limits() const { return limits_; }
    const PortAddress& address() const { return address_; }
    const PortChoice& choice() const { return choice_; }
    int usable_adapters() const { return choice_.usable_adapters; }
    std::string describe() const;
    bool is_port_down() const;

    // Whether fork() leaves pinned pages with the parent. If not, libibverbs hides them from it.
    bool kernel_is_fork_safe() const { return kernel_is_fork_safe_; }

    // Its descriptor does not block.
    CompletionChannel create_channel() const;
    CompletionQueue create_cq(uint32_t entries, ibv_comp_channel* channel = nullptr,
                              void* cq_context = nullptr) const;
    // Empty if the driver has none.
    ThreadDomain create_thread_domain() const;
    SharedReceiveQueue create_srq(uint32_t depth, uint32_t sge = 1, ibv_pd* domain = nullptr) const;
    // In state INIT. Atomic access is left out on an adapter without atomics. This and the next
    // three may throw OutOfQueuePairs.
    CreatedQueuePair create_rc_qp(const QueuePairConfig& config, Access remote_access) const;
    // In state RTS.
    CreatedQueuePair create_ud_qp(const QueuePairConfig& config, uint32_t qkey) const;
    // These two are ready for use, with any port that dc_reaches().
    QueuePairHandle create_dc_target(Mlx5CreateQp create, ibv_cq* cq, ibv_srq* srq,
                                     uint64_t key) const;
    CreatedQueuePair create_dc_initiator(Mlx5CreateQp create, const QueuePairConfig& config,
                                         uint8_t timeout) const;
    // This and connect() may throw NoRoute, and then change nothing.
    AddressHandle create_ah(const PortAddress& remote) const;

    // Takes an RC queue pair from INIT through RTR to RTS.
    void connect(ibv_qp* qp, const ConnectConfig& config) const;
    // Has all its work flushed.
    void disconnect(ibv_qp* qp) const;

    // Atomic access is left out on an adapter without atomics. Only memory that peers may write is
    // ever polled. Any other is read after a completion, and so may have relaxed ordering on PCIe.
    MemoryRegion register_memory(const void* address, size_t length, Access access) const;
    // On failure the result is empty and errno says why.
    MemoryRegion try_register_memory(const void* address, size_t length,
                                     Access access) const noexcept;

private:
    static constexpr int kSendingAttributes = IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC |
                                              IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT;
    // What has been learnt of the inline data that a type of queue pair can have.
    struct InlineSizes {
        std::atomic<uint32_t> granted{0};
        std::atomic<uint32_t> limit{UINT32_MAX};
    };

    CreatedQueuePair create_qp(
        ibv_qp_type type, const QueuePairConfig& config,
        const std::function<ibv_qp*(ibv_qp_init_attr_ex*)>& by_driver = {}) const;
    ibv_qp_attr dc_attributes() const;
    [[noreturn]] void refuse_qp(int error, const char* kind, const QueuePairConfig& config) const;
    void modify(ibv_qp* qp, ibv_qp_attr& attributes, int mask, const std::string& step) const;
    ibv_ah_attr route_to(const PortAddress& remote) const;
    unsigned supported_flags(Access access) const;
    [[noreturn]] void refuse(int error, const std::string& action, size_t bytes = 0) const;

    PortChoice choice_;
    bool kernel_is_fork_safe_;
    DeviceContext context_;
    ProtectionDomain pd_;
    DeviceLimits limits_{};
    PortAddress address_{};
    mutable InlineSizes rc_inline_;
    mutable InlineSizes ud_inline_;
    mutable InlineSizes dc_inline_;
};

}  // namespace ib_rma
