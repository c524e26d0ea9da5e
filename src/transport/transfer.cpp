#include "transport/transfer.hpp"

#include <algorithm>
#include <array>

#include "transport/engine.hpp"

namespace ib_rma {
namespace {

constexpr uint32_t kRequestsPerDoorbell = 16;

}  // namespace

void Transfer::start(Connection& connection, ibv_wr_opcode opcode, const KeyedCursor& local,
                     const KeyedCursor& remote) {
    opcode_ = opcode;
    local_ = local;
    remote_ = remote;
    connection.submit(*this);
}

void Transfer::describe_next(ibv_send_wr& request, std::span<ibv_sge> pieces, size_t most_bytes) {
    const Block remote = remote_.cursor.peek();
    const size_t wanted = std::min(remote.length, most_bytes);
    request = {};
    request.opcode = opcode_;
    request.wr.rdma = {remote.address, remote_.key};
    request.sg_list = pieces.data();
    size_t bytes = 0;
    for (ibv_sge& piece : pieces) {
        const Block local = local_.cursor.peek();
        const size_t length = std::min(local.length, wanted - bytes);
        piece = {local.address, static_cast<uint32_t>(length), local_.key};
        local_.cursor.advance(length);
        ++request.num_sge;
        bytes += length;
        if (bytes == wanted) {
            break;
        }
    }
    remote_.cursor.advance(bytes);
}

bool Transfer::advance(Connection& connection) {
    const DeviceLimits& limits = connection.engine().adapter().limits();
    const uint32_t most_pieces = std::clamp(
        opcode_ == IBV_WR_RDMA_READ ? std::min(limits.max_sge_rd, limits.max_sge) : limits.max_sge,
        1U, kMaxSge);
    // NOLINTBEGIN(*-member-init): filled as far as they are used
    std::array<ibv_send_wr, kRequestsPerDoorbell> requests;
    std::array<std::array<ibv_sge, kMaxSge>, kRequestsPerDoorbell> pieces;
    // NOLINTEND(*-member-init)
    while (remote_.cursor.remaining() != 0) {
        const uint32_t room = std::min(connection.room(), kRequestsPerDoorbell);
        if (room == 0) {
            return false;
        }
        size_t count = 0;
        for (; count < room && remote_.cursor.remaining() != 0; ++count) {
            describe_next(requests[count], std::span(pieces[count]).first(most_pieces),
                          limits.max_msg_sz);
        }
        connection.post(std::span(requests).first(count),
                        remote_.cursor.remaining() == 0 ? this : nullptr);
    }
    return true;
}

}  // namespace ib_rma
