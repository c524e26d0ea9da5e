#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "transport/transport.hpp"

namespace ib_rma {

// The engines of a process are numbered from 0; the service thread's has this number.
inline constexpr uint8_t kServiceVci = 255;

// No VCI receives less, so a frame of this size can be sent to any peer.
inline constexpr uint32_t kLeastMaxFrame = 8192 + 64;
inline constexpr uint32_t kMostMaxFrame = 65536 - 64;

// All that a process publishes about itself.
struct ProcessAddress {
    static constexpr uint32_t kFrameUnit = 64;

    uint32_t max_frame() const { return frame_units * kFrameUnit; }
    bool is_valid() const;

    uint64_t key;  // random: names the process, and proves that a caller has seen this address
    uint32_t ud_qpn;
    PortAddress port;
    uint16_t frame_units : 14 = 0;
    uint16_t takes_eager : 1 = 0;  // unless it keeps no unexpected data at all
    uint16_t fell_back : 1 = 0;    // so that only one rank tells of a slower transport
    uint32_t coll_digest = 0;      // of the settings that choose algorithms for collectives
    // 0 without DC. The first is VCI 0's, or that of the engine which sends this address.
    uint32_t dc_target = 0;
    uint32_t service_dc_target = 0;
};

// Whatever goes by datagram. The sender repeats it for as long as it matters, so none has to
// arrive.
//
// To connect, each end sends its queue pair, and names the other's once it can receive from that.
// Losses, duplicates, both ends opening at once and datagrams that outlive their connection then
// need no cases of their own, and an end that has no queue pair need remember nothing.
struct Handshake {
    static constexpr uint32_t kMagic = 0x69627206;  // "ibr" and the version of the wire protocol

    enum class Kind : uint8_t {
        kConnect,
        // Answers to that, which name the queue pair that asked.
        kWait,      // the source will connect once it has closed another
        kDeclined,  // it has no queue pair to spare, and DC will do
        kGone,      // the queue pair that the target has named is no more
        kRefuses,   // the source has failed, or could not make its queue pair
        // Every datagram carries its engine's DC target. These two do nothing else.
        kLookUp,
        kFound,
        kNudge,  // the source waits for a poll of the target's engine
    };

    uint32_t magic;
    Kind kind;
    uint8_t wants_reply : 1;
    uint8_t is_optional : 1;  // the source can go on by DC
    uint8_t rail : 6;
    uint8_t source_vci;
    uint8_t target_vci;
    uint64_t target_key;
    ProcessAddress source;
    int32_t source_rank;
    QueuePairAddress queue_pair;  // the source's
    QueuePairAddress named;       // the target's, or zeros
    std::array<char, 48> host;
    PortAddress port;  // of the queue pair
};

// Empty unless the packet is well formed and meant for the process that has `own_key`.
std::optional<Handshake> parse_handshake(std::span<const std::byte> packet, uint64_t own_key);

// What ends a packet that travels by DC, whose completion does not tell the sender. In the first
// to a peer, the sender's address comes before it.
struct DcTrailer {
    uint64_t key;
    int32_t rank;
    uint8_t vci;
    uint8_t follows_address;
    uint16_t unused = 0;
};
inline constexpr uint32_t kLongestDcTrailer = sizeof(ProcessAddress) + sizeof(DcTrailer);

}  // namespace ib_rma
