#pragma once

#include "verbs/adapter.hpp"

namespace ib_rma {

// A second queue pair beside one that retries for ever. It carries only empty writes, which need no
// receive buffer and no running process at the peer, so it fails only if the peer is gone.
class Keepalive {
public:
    explicit Keepalive(const Adapter& adapter);

    uint32_t qpn() const { return qp_->qp_num; }
    // Takes the configuration of the other queue pair. It does nothing the second time.
    void connect(ConnectConfig config, uint32_t remote_qpn);

    // Probes, unless a probe is under way. False once one has failed.
    bool probe();
    // Makes the peer's probes fail, and those from here.
    void stop();

private:
    const Adapter& adapter_;
    CompletionQueue cq_;
    QueuePair qp_;
    bool is_connected_ = false;
    bool is_probing_ = false;
    bool has_failed_ = false;
};

}  // namespace ib_rma
