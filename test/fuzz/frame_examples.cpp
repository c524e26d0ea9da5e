// Each type of frame as a correct peer sends it, and bad input that once did harm.
#include "coll/small_messages.hpp"
#include "p2p/frames.hpp"
#include "rma/frames.hpp"
#include "test/fuzz/frames.hpp"

namespace ib_rma::fuzz {
namespace {

using Packets = std::vector<std::byte>;
using rma::Record;
using rma::Request;

constexpr uint64_t kWord = 0x0102030405060708;

template <class... Parts>
Packets join(const Parts&... parts) {
    Packets all;
    (all.insert(all.end(), parts.begin(), parts.end()), ...);
    return all;
}

// Fills in the header. The payload's parts must be multiples of 8 bytes.
template <class Frame, class... Payload>
Packets packet(Frame frame, uint32_t word = 0, const Payload&... payload) {
    frame.header = header_for<Frame>((sizeof(payload) + ... + 0), word);
    const bool is_served =
        Frame::kType == FrameType::kRmaRequests || Frame::kType == FrameType::kRmaPull;
    frame.header.order = is_served ? kToServiceVci : 0;
    frame.header.order |= Frame::kType == FrameType::kRmaReply ? kFromServiceVci : 0;
    return bytes_of(frame, payload...);
}

template <class... Payload>
Packets step(Step which, const Payload&... payload) {
    return bytes_of(FrameHeader(kStepType, (sizeof(payload) + ... + sizeof(FrameHeader)),
                                static_cast<uint32_t>(which)),
                    payload...);
}

Packets repeated(const Packets& part, int times) {
    Packets all;
    for (; times > 0; --times) {
        all = join(all, part);
    }
    return all;
}

Packets announce(int32_t tag, uint64_t size, uint32_t flags, uint32_t runs = 0) {
    RendezvousSource offer{};
    offer.address = kLentAddress;
    offer.runs = {kLentAddress, 64};
    offer.rkey = offer.runs_rkey = kLentKey;
    offer.run_count = runs;
    offer.flags = flags;
    return packet(RequestToSendFrame{{}, 1, tag, kFirstHandle, size, offer});
}

Packets collective(uint32_t context) {
    return packet(coll::CollectiveFrame{}, context << 1, kWord);
}

template <class... Payload>
Packets requests(const Payload&... payload) {
    return packet(rma::RequestsFrame{{}, kFirstHandle, kFirstHandle}, 1, payload...);
}

Record access(ib_rma_operation operation, ib_rma_element element, uint16_t length,
              uint16_t count = 1, uint64_t offset = 0) {
    return {.address = kWindowAddress + offset,
            .stride = 32,
            .length = length,
            .count = count,
            .operation = static_cast<uint8_t>(operation),
            .element = static_cast<uint8_t>(element),
            .fetches = 1};
}

Packets pull(uint32_t key, const Record& record) {
    return packet(
        rma::PullFrame{{}, kFirstHandle, kFirstHandle, {kLentAddress, kLentAddress, key, key, 16}},
        1, record);
}

std::vector<Example> messages() {
    const Packets eager = packet(EagerFrame{{}, 1, kSmallTag}, 0, kWord);
    const Packets data = packet(DataFrame{{}, kFirstHandle}, 0, kWord, kWord);
    const Packets ring = packet(RingOfferFrame{{}, kLentAddress, kLentKey, 16 << 10}, 1);
    return {
        {"eager", join(eager, eager, packet(EagerSyncFrame{{}, 1, kStridedTag, 7}, 0, kWord, kWord),
                       step(Step::kReceive, kWord))},
        {"batch", join(bytes_of(FrameHeader(FrameType::kBatch, 24 + eager.size())), eager,
                       packet(CreditFrame{{}, 8, 0}, 64))},
        {"read", join(announce(kLargeTag, kLargeBytes, RendezvousSource::kReadable),
                      announce(9, 100, RendezvousSource::kReadable), step(Step::kReceive, kWord))},
        {"gather", join(step(Step::kLend, Run{0, 8, 2, 16}, Run{40, 16, 1, 0}),
                        announce(kLargeTag, 256, RendezvousSource::kReadable, 2))},
        {"pipeline", join(announce(kStridedTag, 32, RendezvousSource::kOutOfCredit), data, data)},
        {"answers", join(packet(SendDoneFrame{{}, kSynchronousSend}),
                         packet(ClearToSendFrame{{}, kLargeSend, 5, 9000}))},
        {"cancel", join(packet(EagerSyncFrame{{}, 1, 9, 7}, 0, kWord), announce(9, 100, 0),
                        packet(CancelFrame{{}, kFirstHandle}), packet(CancelFrame{{}, 7}),
                        packet(CancelFrame{{}, 7}))},
        {"ring", join(ring, step(Step::kSend, kWord), packet(RingRevokeFrame{}))},
        {"busy-sender", repeated(eager, 40)},
        {"close", packet(CloseFrame{})},
        {"finalizing", packet(FinalizingFrame{})},
        {"finalizing-answer", packet(FinalizingFrame{}, 1)},
        {"goodbye", packet(GoodbyeFrame{}), 1},
        {"active", join(packet(ActiveMessageFrame{{}, 8}, 3 << 16 | 5, kWord, kWord),
                        packet(ActiveMessageFrame{{}, 16}, 3 << 16, kWord),
                        packet(ActiveMessageDataFrame{}, 0, kWord))},
        {"collective",
         join(packet(EagerFrame{{}, 1, 8}, 1, kWord), packet(EagerFrame{{}, 5, 0}, 1),
              step(Step::kReceiveInCollective, kWord), step(Step::kReceiveInCollective))},
        {"small-collectives",
         join(repeated(collective(3), 8), collective(1),
              packet(RingOfferFrame{{}, kLentAddress, kLentKey, 16 << 10},
                     RingOfferFrame::kUnpolled),
              step(Step::kTradeSmallMessage), ring, step(Step::kTradeSmallMessage))},
    };
}

std::vector<Example> accesses() {
    const auto ask = [](Request request, uint16_t length) {
        return Record{.address = kWindowAddress,
                      .length = length,
                      .request = request,
                      .fetches = length != 0};
    };
    const std::array<uint64_t, 4> operands{};
    return {
        {"accumulate", join(requests(access(IB_RMA_SUM, IB_RMA_DOUBLE, 8, 2), kWord, kWord),
                            requests(access(IB_RMA_MAXLOC, IB_RMA_SHORT_INT, 6), kWord),
                            requests(access(IB_RMA_PROD, IB_RMA_INT32, 32), operands),
                            requests(access(IB_RMA_COMPARE_AND_SWAP, IB_RMA_OPAQUE, 4), kWord),
                            requests(access(IB_RMA_NO_OP, IB_RMA_OPAQUE, 3, 8)))},
        {"signals",
         requests(ask(Request::kAddToLock, 8), ask(Request::kLookUp, sizeof(rma::RemoteRegion)),
                  ask(Request::kRailKeys, sizeof(RailKeys)), ask(Request::kForget, 0),
                  ask(Request::kPost, 0), ask(Request::kComplete, 0), ask(Request::kFence, 0))},
        {"opening", requests(ask(Request::kOpening, 0), ask(Request::kFence, 0))},
        {"pull", join(pull(kLentKey, access(IB_RMA_REPLACE, IB_RMA_OPAQUE, 8, 2)),
                      requests(ask(Request::kFence, 0)))},
        {"reply", packet(rma::ReplyFrame{{}, kFirstHandle}, 0, kWord)},
    };
}

std::vector<Example> faults() {
    Record wrapping = access(IB_RMA_NO_OP, IB_RMA_OPAQUE, 1, 5);
    wrapping.stride = INT64_MIN / 2;
    return {
        {"unknown-type", bytes_of(FrameHeader(FrameType::kCount, 8)), 1},
        {"short-frame", bytes_of(FrameHeader(FrameType::kRequestToSend, 16), kWord), 1},
        {"beyond-window", requests(access(IB_RMA_NO_OP, IB_RMA_OPAQUE, 8, 1, kWindowBytes - 7)), 1},
        {"half-from-afar", packet(CopyHalfFrame{{}, kSynchronousSend, 1, 1, 8, 0, 8}), 1},
        {"unasked-half", packet(HalfCopiedFrame{{}, kFirstHandle}), 1},
        {"cancel-nothing", packet(CancelFrame{}), 1},
        {"unasked-cancel", packet(SendDoneFrame{{}, kSynchronousSend}, SendDoneFrame::kCancelled),
         1},
        {"wrapping-stride", requests(wrapping), 1},
        {"more-runs-than-bytes", announce(kStridedTag, 4, RendezvousSource::kReadable, 5), 1},
        {"empty-run",
         join(step(Step::kLend, Run{0, 0, 1, 0}),
              announce(kLargeTag, 256, RendezvousSource::kReadable, 1)),
         1},
        {"countless-runs",
         announce(kLargeTag, UINT64_MAX, RendezvousSource::kReadable, UINT32_MAX)},
    };
}

}  // namespace

std::vector<Example> frame_examples() {
    std::vector<Example> all;
    for (const auto& some : {messages(), accesses(), faults()}) {
        all.insert(all.end(), some.begin(), some.end());
    }
    return all;
}

}  // namespace ib_rma::fuzz
