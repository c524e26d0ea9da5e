// A packet is one frame, or one batch frame that wraps several.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/bytes.hpp"

namespace ib_rma {

// Each layer defines the frames of its own types. All ranks of a job run the same library.
enum class FrameType : uint8_t {
    // endpoint
    kBatch = 1,
    kCredit,
    kRingOffer,
    kRingRevoke,
    kRingRelease,
    kClose,
    kFinalizing,
    kGoodbye,
    // p2p
    kEager,
    kEagerSync,
    kRequestToSend,
    kClearToSend,
    kData,
    kSendDone,
    kCancel,
    kCopyHalf,
    kHalfCopied,
    kActiveMessage,
    kActiveMessageData,
    // rma
    kRmaRequests,
    kRmaPull,
    kRmaReply,
    // coll
    kCollective,

    kCount,
};

inline constexpr size_t kFrameAlignment = 8;

struct FrameHeader {
    // What `order` may be in the receive queue, other than 0.
    static constexpr uint16_t kTookLastCredit = 1;
    static constexpr uint16_t kTookNoCredit = 2;

    FrameHeader() = default;
    FrameHeader(FrameType type, size_t bytes, uint32_t word = 0)
        : length(static_cast<uint16_t>(bytes)),
          order(0),
          type_and_word(static_cast<uint32_t>(type) | word << 8) {}

    uint8_t type() const { return static_cast<uint8_t>(type_and_word); }
    uint32_t word() const { return type_and_word >> 8; }  // 24 bits for the frame's own use
    size_t padded_length() const { return round_up(length, kFrameAlignment); }
    bool needs_no_credit() const {
        return type() == static_cast<uint8_t>(FrameType::kCredit) ||
               type() == static_cast<uint8_t>(FrameType::kClose);
    }

    uint16_t length;  // with this header, without padding
    uint16_t order;   // in a ring: how many packets went through the receive queue before it
    uint32_t type_and_word;
};
static_assert(sizeof(FrameHeader) == kFrameAlignment);

// A frame is a struct with a `kType` and a first member `header`; its payload follows it.
template <class Frame>
FrameHeader header_for(size_t payload = 0, uint32_t word = 0) {
    static_assert(sizeof(Frame) % kFrameAlignment == 0);
    return {Frame::kType, sizeof(Frame) + payload, word};
}

template <class Frame>
std::span<const std::byte> payload_of(const Frame& frame) {
    return {reinterpret_cast<const std::byte*>(&frame + 1), frame.header.length - sizeof(Frame)};
}

// Writes the fixed part of a frame, and returns where its payload goes.
template <class Frame>
std::byte* write_frame(std::byte* place, const Frame& frame) {
    const size_t length = frame.header.length;
    if (!__builtin_constant_p(length) || length % kFrameAlignment != 0) {
        std::memset(place + frame.header.padded_length() - kFrameAlignment, 0, kFrameAlignment);
    }
    std::memcpy(place, &frame, sizeof(Frame));
    return place + sizeof(Frame);
}

template <FrameType Type>
struct BareFrame {
    static constexpr FrameType kType = Type;
    FrameHeader header = {Type, sizeof(FrameHeader)};
};

using BatchFrame = BareFrame<FrameType::kBatch>;
using RingRevokeFrame = BareFrame<FrameType::kRingRevoke>;
using CloseFrame = BareFrame<FrameType::kClose>;  // its word is as CreditFrame::throttles
// Its sender will post no more receives. With a word of 1 it answers such a frame, and says that
// every message before that one has been received or never will be.
using FinalizingFrame = BareFrame<FrameType::kFinalizing>;
using GoodbyeFrame = BareFrame<FrameType::kGoodbye>;
using RingReleaseFrame = BareFrame<FrameType::kRingRelease>;

// Room that the receiver has made since its last such frame. The header's word has the ring's.
struct CreditFrame {
    static constexpr FrameType kType = FrameType::kCredit;
    FrameHeader header;
    uint32_t packets;
    uint32_t throttles;  // unless 0, messages must from now on wait for their receives
};

struct RingOfferFrame {
    static constexpr FrameType kType = FrameType::kRingOffer;
    static constexpr uint32_t kInOrder = 1;  // the receiver sees a write's bytes in order
    static constexpr uint32_t kUnpolled = 2;
    FrameHeader header;  // its word has these flags
    uint64_t address;    // within a node, its number in the inbox, from 1
    uint32_t rkey;
    uint32_t size;
};

}  // namespace ib_rma
