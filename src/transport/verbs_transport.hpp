// The seam over plain verbs: RC queue pairs, for any adapter.
#pragma once

#include <optional>

#include "transport/completion_queue.hpp"
#include "transport/receive_queue.hpp"
#include "verbs/address_handles.hpp"

namespace ib_rma {

class VerbsInterface : public Interface {
public:
    // Another implementation posts its own receive buffers.
    VerbsInterface(const Adapter& adapter, const InterfaceConfig& config, ibv_comp_channel* channel,
                   Implementation implementation = Implementation::kVerbs);

    std::unique_ptr<QueuePair> create_queue_pair(const PortAddress& peer) override;
    bool add_receive_buffers(uint32_t count) override;
    void arm(Arming wanted) override { cq_.arm(wanted); }
    bool poll_one(WorkCompletion& completion) override;
    void repost(const WorkCompletion& receive) override;

    static bool may_have_completions() { return true; }
    template <class Take>
    bool poll(Take take) {
        const int count = cq_.poll(batch_);
        for (const ibv_wc& entry : std::span(batch_).first(count)) {
            const WorkCompletion completion = translate(entry);
            take(completion);
            if (completion.is_receive) {
                repost_if_usable(completion);
            }
        }
        return count != 0;
    }

protected:
    const InterfaceConfig& config() const { return config_; }
    const Adapter& adapter() const { return adapter_; }
    ArmableCq& cq() { return cq_; }
    ibv_srq* srq() const { return srq_.get(); }
    bool has_thread_domain() const { return domain_.parent != nullptr; }
    QueuePairConfig queue_pair_config() const;
    // A new queue pair has this number, so any completion that bears it is an old one's.
    virtual void disown_completions(uint32_t qpn);

private:
    friend class VerbsQueuePair;

    // The wr_id of a receive is an address, so it has neither of these bits. Only a wr_id tells
    // whether a request that failed was signalled.
    static constexpr uint64_t kSendBit = 1;
    static constexpr uint64_t kSignalledBit = 2;

    static WorkCompletion translate(const ibv_wc& entry) {
        const auto status = static_cast<uint8_t>(entry.status);
        if ((entry.wr_id & kSendBit) != 0) {
            return {false,        (entry.wr_id & kSignalledBit) != 0,       status,
                    entry.qp_num, static_cast<uint32_t>(entry.wr_id >> 32), {}};
        }
        return {true,         false, status,
                entry.qp_num, 0,     {ReceiveQueue::Slot::of(entry.wr_id).data(), entry.byte_len},
                entry.wr_id};
    }
    // A queue pair's own buffers would be flushed again for ever.
    void repost_if_usable(const WorkCompletion& receive) {
        if (receive.status == 0 || srq_) {
            ReceiveQueue::Slot::of(receive.buffer).repost();
        }
    }

    void destroy(QueuePairHandle qp, std::unique_ptr<ReceiveQueue> own_receives);

    const Adapter& adapter_;
    InterfaceConfig config_;
    ThreadDomain domain_;
    ArmableCq cq_;
    std::optional<ReceiveQueue> shared_receives_;
    SharedReceiveQueue srq_;
    std::array<ibv_wc, kCompletionsPerPoll> batch_{};  // that poll() is working through
    uint32_t lent_ = 0;                                // buffers, by poll_one()
    // Of queue pairs that have gone, for as long as a completion may refer to them.
    std::vector<std::unique_ptr<ReceiveQueue>> retired_receives_;
};

class VerbsQueuePair : public QueuePair {
public:
    explicit VerbsQueuePair(VerbsInterface& interface);
    VerbsQueuePair(const VerbsQueuePair&) = delete;
    VerbsQueuePair& operator=(const VerbsQueuePair&) = delete;
    ~VerbsQueuePair() override;

    void connect(const PortAddress& port, const QueuePairAddress& remote) override;
    void disconnect() override;
    bool places_in_order() const override;
    bool retries_for_ever() const override { return keepalive_ != nullptr; }
    bool probe_on_keepalive_qp() override;
    int post_chain(std::span<const WorkRequest> chain, uint32_t sequence, bool signalled) override {
        return post(static_cast<uint32_t>(chain.size()), sequence, signalled,
                    [next = chain.data()]() mutable { return *next++; });
    }

    template <class Next>
    int post(uint32_t count, uint32_t sequence, bool signalled, Next next) {
        std::array<ibv_send_wr, kMaxChain> chain;  // NOLINT(*-member-init): filled as far as used
        for (ibv_send_wr& request : std::span(chain).first(count)) {
            translate(next(), request);
            request.wr_id = uint64_t{sequence} << 32 | VerbsInterface::kSendBit;
            request.next = &request + 1;
        }
        ibv_send_wr& last = chain[count - 1];
        last.next = nullptr;
        last.send_flags |= signalled ? IBV_SEND_SIGNALED : 0;
        last.wr_id |= signalled ? VerbsInterface::kSignalledBit : 0;
        return post_linked(chain.front());
    }
    int post_inline(Opcode opcode, std::span<const std::byte> data, RemoteAddress remote) {
        piece_.addr = address_of(data.data());
        piece_.length = static_cast<uint32_t>(data.size());
        request_.opcode = static_cast<ibv_wr_opcode>(opcode);
        if (opcode == Opcode::kWrite) {
            request_.wr.rdma.remote_addr = remote.address;
            request_.wr.rdma.rkey = remote.rkey;
        }
        return post_linked(request_);
    }

protected:
    // Takes over one of another type, with nothing posted.
    VerbsQueuePair(VerbsInterface& interface, CreatedQueuePair created);

    ibv_qp* handle() const { return qp_.get(); }

private:
    class KeepaliveQueuePair;

    void adopt(CreatedQueuePair created);
    static void translate(const WorkRequest& work, ibv_send_wr& request) {
        request.opcode = static_cast<ibv_wr_opcode>(work.opcode);
        request.send_flags =
            (work.is_inline ? IBV_SEND_INLINE : 0) | (work.is_solicited ? IBV_SEND_SOLICITED : 0);
        request.sg_list = reinterpret_cast<ibv_sge*>(const_cast<Sge*>(work.local.data()));
        request.num_sge = static_cast<int>(work.local.size());
        if (work.opcode < Opcode::kCompareSwap) {
            request.wr.rdma = {work.remote.address, work.remote.rkey};
        } else {
            request.wr.atomic = {work.remote.address, work.compare_or_add, work.swap,
                                 work.remote.rkey};
        }
    }
    int post_linked(ibv_send_wr& first) {
        ibv_send_wr* refused;  // NOLINT(cppcoreguidelines-init-variables): only ever written
        return ibv_post_send(qp_.get(), &first, &refused);
    }

    VerbsInterface& interface_;
    std::unique_ptr<ReceiveQueue> own_receives_;  // if the adapter has no SRQ
    QueuePairHandle qp_;
    std::unique_ptr<KeepaliveQueuePair> keepalive_;
    ibv_sge piece_{};
    ibv_send_wr request_{};  // for post_inline(), which changes few of its fields
};

class VerbsTransport : public Transport {
public:
    explicit VerbsTransport(const Adapter& adapter)
        : Transport(adapter), channel_(adapter.create_channel()), routes_(adapter) {}

    std::unique_ptr<Interface> open_interface(const InterfaceConfig& config) override;
    std::unique_ptr<DatagramPort> open_datagram_port() override;
    std::array<int, 2> event_descriptors() const override;
    void take_events(int descriptor) override;

protected:
    ibv_comp_channel* channel() const { return channel_.get(); }
    AddressHandles& routes() { return routes_; }

private:
    CompletionChannel channel_;
    AddressHandles routes_;
};

}  // namespace ib_rma
