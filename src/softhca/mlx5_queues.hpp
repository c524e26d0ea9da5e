#pragma once

// Receive and completion queues in the formats of mlx5dv.h. They are in the memory of their owner,
// and whichever process plays the adapter reads and writes them there when a message arrives.

#include <endian.h>
#include <sys/uio.h>

#include <span>

#include "softhca/layout.hpp"

namespace softhca {

constexpr uint32_t kMaxMlx5CqDepth = (1U << 22) - 1;
constexpr uint32_t kCqIndexMask = 0xffffff;
constexpr uint32_t kMostInCqe = 64;     // bytes of a message, in a CQE of 128
constexpr uint32_t kMostFetched = 128;  // receives that are fetched and not yet completed

// The wr_id of a request from an mlx5 queue holds what its CQE must repeat.
constexpr uint64_t wqe_id(uint16_t index, uint8_t opcode = 0) {
    return uint64_t{opcode} << 16 | index;
}

// To the adapter, a data segment of no bytes has 2 GiB.
inline uint32_t segment_length(__be32 byte_count) {
    return byte_count != 0 ? be32toh(byte_count) : 1U << 31;
}

// One word of a doorbell record of this process.
inline uint32_t read_record(uint64_t address) {
    return be32toh(__atomic_load_n(reinterpret_cast<const __be32*>(address), __ATOMIC_ACQUIRE));
}

// What a CQE says beyond an ibv_wc.
struct CqeExtras {
    uint32_t user_index = 0;
    bool receive = false;
    std::span<const char> data{};  // scatter to CQE: these bytes are placed nowhere else
};

// Call these two with the queue's producers locked out.
bool has_room_for_cqe(pid_t owner, SharedCq& queue);
void write_cqe(pid_t owner, const Mlx5Buffer& buffer, uint32_t position, const ibv_wc& wc,
               const CqeExtras& extras);

enum class Fetch { Done, Empty, Corrupt };

// Adds the owner's next receive WQE to the queue. Call with the owner's gate held.
Fetch fetch_receive(pid_t owner, SharedReceiveQueue& queue);

// False if a range is not mapped.
bool read_own_memory(std::span<const iovec> ranges, std::span<char> bytes);

}  // namespace softhca
