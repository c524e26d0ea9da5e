#pragma once

#include <chrono>
#include <cstdint>

#include "verbs/adapter.hpp"
#include "verbs/words.hpp"

namespace ib_rma {

inline ibv_wc await_completion(ibv_cq* cq) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(30);
    ibv_wc completion{};
    while (ibv_poll_cq(cq, 1, &completion) != 1) {
        if (std::chrono::steady_clock::now() > deadline) {
            fail("no completion arrived");
        }
    }
    return completion;
}

struct KeyedBytes {
    const void* address;
    uint32_t key;
};

// Two RC queue pairs of one adapter, connected to each other.
class Loopback {
public:
    explicit Loopback(const Adapter& adapter, uint8_t remote_mtu = IBV_MTU_4096)
        : cq_(adapter.create_cq(16)), origin_(create(adapter)), target_(create(adapter)) {
        PortAddress address = adapter.address();
        address.mtu = remote_mtu;
        adapter.connect(origin_.get(), {address, target_->qp_num, 0xff123456, 99});
        adapter.connect(target_.get(), {address, origin_->qp_num, 99, 0xff123456});
    }

    ibv_qp* origin() const { return origin_.get(); }

    ibv_wc_status transfer(ibv_wr_opcode opcode, KeyedBytes local, KeyedBytes remote,
                           size_t length) {
        ibv_sge element{reinterpret_cast<uintptr_t>(local.address), static_cast<uint32_t>(length),
                        local.key};
        ibv_send_wr request{};
        request.sg_list = &element;
        request.num_sge = 1;
        request.opcode = opcode;
        request.send_flags = IBV_SEND_SIGNALED;
        request.wr.rdma = {reinterpret_cast<uintptr_t>(remote.address), remote.key};
        ibv_send_wr* refused = nullptr;
        if (const int error = ibv_post_send(origin_.get(), &request, &refused)) {
            fail("ibv_post_send: ", errno_text(error));
        }
        return await_completion(cq_.get()).status;
    }

private:
    QueuePairHandle create(const Adapter& adapter) const {
        const QueuePairConfig config{
            .send_cq = cq_.get(), .recv_cq = cq_.get(), .send_depth = 4, .recv_depth = 4};
        return adapter.create_rc_qp(config, Access::kAll).qp;
    }

    CompletionQueue cq_;
    QueuePairHandle origin_;
    QueuePairHandle target_;
};

}  // namespace ib_rma
