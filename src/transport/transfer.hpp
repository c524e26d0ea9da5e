#pragma once

#include "base/layout.hpp"
#include "transport/connection.hpp"

namespace ib_rma {

// Registered memory, here or at the peer.
struct KeyedCursor {
    Cursor cursor;
    uint32_t key = 0;
};

// An RDMA read or write of any size between any two layouts: one work request for each remote
// block, with the local blocks as its scatter-gather list. completed() follows the last of them.
class Transfer : public Operation, public Completion {
public:
    // Both have the same number of bytes left, which is not 0.
    void start(Connection& connection, ibv_wr_opcode opcode, const KeyedCursor& local,
               const KeyedCursor& remote);

protected:
    ~Transfer() = default;

private:
    bool advance(Connection& connection) final;
    void posted() final {}
    void describe_next(ibv_send_wr& request, std::span<ibv_sge> pieces, size_t most_bytes);

    ibv_wr_opcode opcode_ = IBV_WR_RDMA_READ;
    KeyedCursor local_;
    KeyedCursor remote_;
};

}  // namespace ib_rma
