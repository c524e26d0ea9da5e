#include "transport/transfer.hpp"

#include <algorithm>
#include <array>

#include "transport/stripes.hpp"

namespace ib_rma {
namespace {

constexpr uint32_t kRequestsPerDoorbell = 16;

}  // namespace

void Transfer::start_striped(Connection& connection, ibv_wr_opcode opcode, const KeyedCursor& local,
                             const KeyedCursor& remote, const RailKeys& local_keys,
                             const RailKeys& remote_keys) {
    connection_ = &connection;
    opcode_ = opcode;
    parts_ = 1;
    outcome_ = Outcome::kFinished;
    local_ = local;
    remote_ = remote;
    if (local_keys.count != 0 && remote_keys.count != 0) [[unlikely]] {
        const Block here = local.cursor.peek();
        const Block there = remote.cursor.peek();
        if (here.length == local.cursor.remaining() && there.length == here.length) {
            const size_t left =
                connection.engine().stripes->share_out(*this, local_keys, remote_keys);
            local_.cursor = Cursor({here.address, left});
            remote_.cursor = Cursor({there.address, left});
        }
    }
    connection.submit(*this);
}

void Transfer::end_part(Outcome outcome) {
    outcome_ = std::max(outcome_, outcome);
    if (--parts_ == 0) {
        outcome_ == Outcome::kFinished ? finished() : failed();
    }
}

void Transfer::failed() {
    const Connection& connection = *connection_;
    dropped();
    connection.throw_failure();
}

void Transfer::abandon() noexcept {
    if (--parts_ == 0) {
        dropped();
    }
}

const char* Transfer::operation() const {
    return opcode_ == IBV_WR_RDMA_READ ? "an RDMA read" : "an RDMA write";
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
