#pragma once

#include <infiniband/verbs.h>

#include <span>

#include "softhca/port.hpp"
#include "softhca/sync.hpp"

namespace softhca {

// Completes in its turn and sends nothing. Verbs has no such request, but mlx5 adapters do.
constexpr ibv_wr_opcode kNop = IBV_WR_DRIVER1;

// A send work request, from its posting to its completion. In the send queue its gather list
// follows it, and then its inline data.
struct Request {
    uint64_t wr_id;
    ibv_wr_opcode opcode;
    unsigned flags;
    __be32 immediate;
    uint32_t num_sge;
    uint32_t inline_sges;  // a bit for each SGE that points into the send queue and has no key
    uint32_t slots;        // that it takes in the send queue
    uint64_t length;
    const char* defect;  // why the adapter cannot execute it, or null

    uint64_t remote_address;
    uint32_t rkey;
    uint64_t compare_add;
    uint64_t swap;

    Route route;  // this and the next three are for datagrams and DC
    uint32_t remote_qp;
    uint32_t qkey;
    uint64_t dc_key;

    ibv_wc_status status;
    Nanos due;     // of the next step, execution or completion; 0 for at once
    bool overdue;  // a read that the responder has accepted, and will serve after later requests
    bool placed;   // a write whose data has landed, for the last time, ahead of its turn

    std::span<ibv_sge> sges() { return {reinterpret_cast<ibv_sge*>(this + 1), num_sge}; }

    bool has(ibv_send_flags flag) const { return (flags & flag) != 0; }
    bool is_nop() const { return opcode == kNop; }
    bool is_send() const { return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM; }
    bool is_write() const {
        return opcode == IBV_WR_RDMA_WRITE || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    }
    bool is_read() const { return opcode == IBV_WR_RDMA_READ; }
    bool is_atomic() const {
        return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
    }
    bool has_immediate() const {
        return opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
    }
    bool takes_receive() const { return is_send() || has_immediate(); }
    bool fetches() const { return is_read() || is_atomic(); }
};

// What a queue pair's requests need to know about it.
struct Connection {
    uint32_t qp_number = 0;
    uint32_t user_index = 0;  // see SharedQp
    uint32_t pd = 0;
    bool reliable = false;
    bool dynamic = false;  // DC, which is reliable too
    const Port* port = nullptr;
    uint16_t pkey = 0;
    Route route{};
    uint32_t psn = 0;
    ibv_qp_attr attributes{};  // as last set

    // Otherwise each request names its own destination.
    bool has_one_peer() const { return reliable && !dynamic; }
    uint32_t peer_of(const Request& request) const {
        return has_one_peer() ? attributes.dest_qp_num : request.remote_qp;
    }
};

constexpr uint32_t k24Bits = 0xffffff;  // the width of QP and packet sequence numbers

}  // namespace softhca
