#include "endpoint/transfer.hpp"

#include <algorithm>
#include <array>

#include "endpoint/stripes.hpp"

namespace ib_rma {
namespace {

constexpr uint32_t kRequestsPerDoorbell = 16;

}  // namespace

void Transfer::start_striped(Endpoint& endpoint, Opcode opcode, const KeyedCursor& local,
                             const KeyedCursor& remote, const RailKeys& local_keys,
                             const RailKeys& remote_keys) {
    endpoint_ = &endpoint;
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
                endpoint.engine().stripes->share_out(*this, local_keys, remote_keys);
            local_.cursor = Cursor({here.address, left});
            remote_.cursor = Cursor({there.address, left});
        }
    }
    keeps_order_ ? endpoint.submit(*this) : endpoint.submit_read(*this);
}

void Transfer::end_part(Outcome outcome) {
    outcome_ = std::max(outcome_, outcome);
    if (--parts_ == 0) {
        outcome_ == Outcome::kFinished ? finished() : failed();
    }
}

void Transfer::failed() {
    const Endpoint& endpoint = *endpoint_;
    dropped();
    endpoint.throw_failure();
}

void Transfer::abandon() noexcept {
    if (--parts_ == 0) {
        dropped();
    }
}

const char* Transfer::operation() const {
    return opcode_ == Opcode::kRead ? "an RDMA read" : "an RDMA write";
}

WorkRequest Transfer::next_request(std::span<Sge> pieces, size_t most_bytes) {
    const Block remote = remote_.cursor.peek();
    const size_t wanted = std::min(remote.length, most_bytes);
    size_t bytes = 0;
    size_t count = 0;
    for (; count != pieces.size() && bytes != wanted; ++count) {
        const Block local = local_.cursor.peek();
        const size_t length = std::min(local.length, wanted - bytes);
        pieces[count] = {local.address, static_cast<uint32_t>(length), local_.key};
        local_.cursor.advance(length);
        bytes += length;
    }
    remote_.cursor.advance(bytes);
    return {opcode_, false, pieces.first(count), {remote.address, remote_.key}};
}

bool Transfer::advance(Endpoint& endpoint) {
    const DeviceLimits& limits = endpoint.engine().adapter().limits();
    const uint32_t most_pieces = std::clamp(
        opcode_ == Opcode::kRead ? std::min(limits.max_sge_rd, limits.max_sge) : limits.max_sge, 1U,
        kMaxSge);
    // NOLINTBEGIN(*-member-init): filled as far as they are used
    std::array<WorkRequest, kRequestsPerDoorbell> requests;
    std::array<std::array<Sge, kMaxSge>, kRequestsPerDoorbell> pieces;
    // NOLINTEND(*-member-init)
    while (remote_.cursor.remaining() != 0) {
        const uint32_t room = std::min(endpoint.room(), kRequestsPerDoorbell);
        if (room == 0) {
            return false;
        }
        uint32_t count = 0;
        for (; count < room && remote_.cursor.remaining() != 0; ++count) {
            requests[count] =
                next_request(std::span(pieces[count]).first(most_pieces), limits.max_msg_sz);
        }
        endpoint.post(count, remote_.cursor.remaining() == 0 ? this : nullptr,
                      [next = requests.data()]() mutable { return *next++; });
    }
    return true;
}

}  // namespace ib_rma
