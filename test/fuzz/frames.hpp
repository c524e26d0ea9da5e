// The input of the target "frames": packets for rank 0 of a job, as if rank 1 had sent them.
// A header's `order`, which only rings use, says on which endpoint the packet comes.
#pragma once

#include "endpoint/frame.hpp"
#include "test/fuzz/targets.hpp"

namespace ib_rma::fuzz {

inline constexpr uint16_t kToServiceVci = 1;
inline constexpr uint16_t kFromServiceVci = 2;

// A header of this type is no packet: its word is a Step that the program takes.
inline constexpr FrameType kStepType{0};
enum class Step : uint8_t {
    kPoll,
    kReceive,
    kReceiveInCollective,
    kSend,
    kTradeSmallMessage,
    kLend,  // the payload goes into the memory that rank 1 lends
    kCount,
};

// Addresses and keys differ from run to run. These stand for them, an address plus its offset.
inline constexpr uint64_t kWindowAddress = 0x77696e64'00000000;
inline constexpr uint64_t kLentAddress = 0x6c656e74'00000000;
inline constexpr uint32_t kLentKey = 0x6b657921;
inline constexpr size_t kWindowBytes = 256;
inline constexpr size_t kLentBytes = 36 << 10;

// What rank 0 has under way at first. Each table of handles starts with the same one.
inline constexpr uint64_t kFirstHandle = uint64_t{1} << 32;
inline constexpr uint64_t kSynchronousSend = kFirstHandle;
inline constexpr uint64_t kLargeSend = kFirstHandle + 1;
inline constexpr int32_t kSmallTag = 1;
inline constexpr int32_t kStridedTag = 2;
inline constexpr int32_t kLargeTag = 3;
inline constexpr size_t kLargeBytes = 12000;

std::vector<Example> frame_examples();

}  // namespace ib_rma::fuzz
