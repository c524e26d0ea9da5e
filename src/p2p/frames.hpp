// The frames of point-to-point traffic. `sender` and `receiver` are handles of that side's state.
#pragma once

#include <cstdint>

#include "endpoint/frame.hpp"
#include "ib_rma/p2p.h"
#include "match/envelope.hpp"
#include "verbs/rails.hpp"

namespace ib_rma {

// The first three frames start a message; their header's word is its context.
struct EagerFrame {
    static constexpr FrameType kType = FrameType::kEager;
    FrameHeader header;
    int32_t source;
    int32_t tag;
};

struct EagerSyncFrame {
    static constexpr FrameType kType = FrameType::kEagerSync;
    FrameHeader header;
    int32_t source;
    int32_t tag;
    uint64_t sender;
};

// The sender's registered data. With `run_count` runs it is a layout, which the receiver reads
// first.
struct RendezvousSource {
    static constexpr uint32_t kReadable = 1;
    static constexpr uint32_t kOutOfCredit = 2;
    static constexpr uint32_t kWakes = 4;  // the answer must raise a completion event

    struct Runs {
        uint64_t address;
        int64_t extent;
    };

    uint64_t address;
    union {
        Runs runs;
        RailKeys rail_keys;  // of contiguous data
    };
    uint32_t rkey;
    uint32_t runs_rkey;
    uint32_t run_count;
    uint32_t flags;
};

// The envelope of a message whose data stays with the sender until it is matched.
struct RequestToSendFrame {
    static constexpr FrameType kType = FrameType::kRequestToSend;
    FrameHeader header;
    int32_t source;
    int32_t tag;
    uint64_t sender;
    uint64_t size;
    RendezvousSource offer;
};

// Asks for the first `size` bytes of an announced message, as data frames.
struct ClearToSendFrame {
    static constexpr FrameType kType = FrameType::kClearToSend;
    FrameHeader header;
    uint64_t sender;
    uint64_t receiver;
    uint64_t size;
};

struct DataFrame {
    static constexpr FrameType kType = FrameType::kData;
    FrameHeader header;
    uint64_t receiver;
};

// The receiver needs nothing more of the message. It has matched it, unless the word is kCancelled.
struct SendDoneFrame {
    static constexpr FrameType kType = FrameType::kSendDone;
    static constexpr uint32_t kCancelled = 1;
    FrameHeader header;
    uint64_t sender;
};

// Withdraws a message that awaits an answer. If it has been matched, the usual answer comes.
struct CancelFrame {
    static constexpr FrameType kType = FrameType::kCancel;
    FrameHeader header;
    uint64_t sender;
};

// Within a node: the receiver is copying the first half of a long message. A sender that is in MPI
// anyway may take the rest, if it is the first to clear Inbox::open_half. It then answers.
struct CopyHalfFrame {
    static constexpr FrameType kType = FrameType::kCopyHalf;
    FrameHeader header;
    uint64_t sender;
    uint64_t receiver;
    uint64_t ticket;   // in open_half
    uint64_t address;  // of the receiver's buffer
    uint64_t offset;
    uint64_t size;
};

// Its header's word is 0 if the system did not let it.
struct HalfCopiedFrame {
    static constexpr FrameType kType = FrameType::kHalfCopied;
    FrameHeader header;
    uint64_t receiver;
};

// The payload is the host's header, padded, and the start of the data. The header's word is the
// handler times 2^16 plus the length of the host's header.
struct ActiveMessageFrame {
    static constexpr FrameType kType = FrameType::kActiveMessage;
    FrameHeader header;
    uint64_t size;
};

using ActiveMessageDataFrame = BareFrame<FrameType::kActiveMessageData>;

// What an unexpected eager message counts for: its payload and the record that keeps it.
inline constexpr size_t kEnvelopeCost = 144;
constexpr size_t cost_of(size_t size) {
    return size + kEnvelopeCost;
}

// A shorter message moves in less time than a thread takes to wake, so none is woken just for it.
inline constexpr size_t kLeastOverlapped = IB_RMA_LEAST_OVERLAPPED;

}  // namespace ib_rma
