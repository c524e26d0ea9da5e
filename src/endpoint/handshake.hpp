#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "transport/transport.hpp"

namespace ib_rma {

// All that a process publishes about itself.
struct ProcessAddress {
    uint64_t key;  // random: names the process, and proves that a caller has seen this address
    uint32_t ud_qpn;
    PortAddress port;
    uint16_t fell_back = 0;    // so that only one rank tells of a slower transport
    uint32_t coll_digest = 0;  // of the settings that choose algorithms for collectives
};

// The engines of a process are numbered from 0; the service thread's has this number.
inline constexpr uint8_t kServiceVci = 255;

// No engine receives less, so a frame of this size can be sent to any peer.
inline constexpr uint32_t kLeastMaxFrame = 8192 + 64;
inline constexpr uint32_t kMostMaxFrame = 65536 - 64;

// The one UD message. Each end repeats it until it has heard that the other can receive, so
// losses, duplicates and both ends opening at once need no cases of their own.
struct Handshake {
    static constexpr uint32_t kMagic = 0x69627204;  // "ibr" and the version of the wire protocol
    static constexpr uint8_t kCanReceive = 1;
    static constexpr uint8_t kWantsReply = 2;
    static constexpr uint8_t kRefuses =
        4;  // the source has failed, or could not make its queue pair

    uint32_t magic;
    uint8_t flags;
    uint8_t rail;
    uint8_t source_vci;
    uint8_t target_vci;
    uint64_t target_key;
    ProcessAddress source;
    int32_t source_rank;
    QueuePairAddress queue_pair;
    uint32_t generation;    // how many queue pairs the two ends have closed
    uint32_t max_frame;     // the source's receive buffers
    uint64_t eager_credit;  // unexpected bytes that the source will take
    std::array<char, 48> host;
    PortAddress port;  // of the queue pair
};

// Empty unless the packet is well formed and meant for the process that has `own_key`.
std::optional<Handshake> parse_handshake(std::span<const std::byte> packet, uint64_t own_key);

}  // namespace ib_rma
