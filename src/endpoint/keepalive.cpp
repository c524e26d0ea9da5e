#include "endpoint/keepalive.hpp"

#include <utility>

#include "base/error.hpp"

namespace ib_rma {

Keepalive::Keepalive(const Adapter& adapter)
    : adapter_(adapter),
      cq_(adapter.create_cq(1, nullptr)),
      qp_(adapter
              .create_rc_qp({.send_cq = cq_.get(), .recv_cq = cq_.get(), .send_depth = 1},
                            Access::kRemoteWrite)
              .qp) {}

void Keepalive::connect(ConnectConfig config, uint32_t remote_qpn) {
    if (!is_connected_) {
        config.remote_qpn = remote_qpn;
        config.retry_count = ConnectConfig::kRetries;
        adapter_.connect(qp_.get(), config);
        is_connected_ = true;
    }
}

bool Keepalive::probe() {
    ibv_wc completion{};
    if (const int count = ibv_poll_cq(cq_.get(), 1, &completion); count != 0) {
        is_probing_ = false;
        has_failed_ |= count < 0 || completion.status != IBV_WC_SUCCESS;
    }
    if (!has_failed_ && !std::exchange(is_probing_, true)) {
        ibv_send_wr request{};
        request.opcode = IBV_WR_RDMA_WRITE;
        request.send_flags = IBV_SEND_SIGNALED;
        ibv_send_wr* refused = nullptr;
        has_failed_ = ibv_post_send(qp_.get(), &request, &refused) != 0;
    }
    return !has_failed_;
}

void Keepalive::stop() {
    has_failed_ = true;
    adapter_.disconnect(qp_.get());
}

}  // namespace ib_rma
