// What the ranks of a window send each other: descriptors, active messages and their replies.
#pragma once

#include "base/layout.hpp"
#include "endpoint/endpoint.hpp"
#include "ib_rma/rma.h"

namespace ib_rma::rma {

// Of the operands in one frame, and of the data in one reply, if both adapters allow as many.
inline constexpr size_t kPacketBytes = 8192;
// Of the operands, and of the results, that one frame may leave in the origin's memory.
inline constexpr size_t kMostPulled = 65536;

// Memory of a window that one key covers. Empty where the window has none.
struct RemoteRegion {
    bool contains(Block block) const {
        const uint64_t offset = block.address - begin;
        return offset <= size && block.length <= size - offset;
    }

    uint64_t begin = 0;
    uint64_t size = 0;
    uint32_t rkey = 0;
    uint32_t is_pinned = 0;
};

// All that an origin needs in order to reach a rank's window.
struct WindowDescriptor {
    static constexpr uint32_t kIsPinned = 1;
    static constexpr uint32_t kNeedsReadBack = 2;
    static constexpr uint32_t kHasAtomics = 4;
    static constexpr uint32_t kWantsAtomics = 8;  // for accumulates too
    static constexpr uint32_t kPulls = 16;
    static constexpr uint32_t kHasSameOperations = 32;  // all that meet at a word are one
    static constexpr uint32_t kKeepsGate = 64;          // of its node

    uint64_t address;
    uint64_t window;
    uint64_t lock_address;  // 0 if the service thread keeps the lock
    uint32_t lock_rkey;
    uint32_t rkey;
    uint16_t flags;
    uint16_t most_bytes;  // of one message of its adapter's, or fewer
    // Hints may keep these two from being sent.
    uint32_t displacement_unit;
    uint64_t size;
};

enum class Request : uint8_t {
    kAccess,     // to `count` blocks; any operands follow, packed and then padded
    kAddToLock,  // adds `address`, and fetches the old word
    kLookUp,     // fetches the RemoteRegion around `address`
    kRailKeys,   // fetches the RailKeys around `address`
    kForget,     // the sender has detached the region at `address`
    kPost,
    kComplete,
    kFence,       // `address` is 1 if the epoch that it closes has used RDMA
    kOpening,     // as a frame's first record: holds it back until the target's opening `address`
    kChangeGate,  // by the GateChange in `address`, and fetches the old word
};

// One request in an active message. An access covers `count` blocks of `length` bytes, `stride`
// apart.
struct Record {
    size_t data_size() const { return size_t{length} * count; }
    size_t operand_size() const {
        if (request != Request::kAccess || operation == IB_RMA_NO_OP) {
            return 0;
        }
        return operation == IB_RMA_COMPARE_AND_SWAP ? 2 * data_size() : data_size();
    }

    uint64_t address = 0;
    int64_t stride = 0;
    uint16_t length = 0;
    uint16_t count = 1;
    Request request = Request::kAccess;
    uint8_t operation = IB_RMA_NO_OP;
    uint8_t element = IB_RMA_OPAQUE;
    uint8_t fetches = 0;  // data_size() bytes go into the reply
};
static_assert(sizeof(Record) % kFrameAlignment == 0);

inline constexpr size_t kMostRecordBytes = sizeof(Record) + kPacketBytes;

// Records follow, and are applied in order. The header's word is the origin's rank in the window.
struct RequestsFrame {
    static constexpr FrameType kType = FrameType::kRmaRequests;
    FrameHeader header;
    uint64_t window;
    uint64_t reply_to;  // 0 if no reply is wanted
};

// The origin's memory, for the packed operands and results of some accesses.
struct OriginBuffers {
    uint64_t operands;
    uint64_t results;
    uint32_t operands_key;
    uint32_t results_key;
    uint64_t operand_bytes;
};

// Like a RequestsFrame, but the records are bare, and so is the reply.
struct PullFrame {
    static constexpr FrameType kType = FrameType::kRmaPull;
    FrameHeader header;
    uint64_t window;
    uint64_t reply_to;
    OriginBuffers buffers;
};

// The most that a frame has beyond its kPacketBytes.
inline constexpr size_t kPacketOverhead =
    std::max(sizeof(RequestsFrame) + sizeof(Record), sizeof(PullFrame));

// Says that a whole frame has been applied. What it fetched follows.
struct ReplyFrame {
    static constexpr FrameType kType = FrameType::kRmaReply;
    FrameHeader header;
    uint64_t reply_to;
};

inline void send_reply(Endpoint& to, const RequestsFrame& request,
                       std::span<const std::byte> data) {
    if (request.reply_to != 0) {
        to.send_frame(ReplyFrame{header_for<ReplyFrame>(data.size()), request.reply_to}, data);
    }
}

}  // namespace ib_rma::rma
