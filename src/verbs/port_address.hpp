#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <string>
#include <type_traits>

namespace ib_rma {

using Gid = std::array<uint8_t, 16>;

enum class LinkLayer : uint8_t { kInfiniBand, kEthernet };

// What a peer must know to reach a port. It has no padding and travels as it is.
struct PortAddress {
    static constexpr uint8_t kNeedsGlobalRoute = 1;
    static constexpr uint8_t kRoceV2 = 2;

    Gid gid;
    uint16_t lid;
    uint8_t mtu;  // an ibv_mtu
    LinkLayer link_layer;
    uint8_t flags;
    uint8_t responder_depth;  // reads and atomics that a queue pair here can serve at once

    auto operator<=>(const PortAddress&) const = default;
};
static_assert(sizeof(PortAddress) == 22 && std::has_unique_object_representations_v<PortAddress>);

constexpr uint32_t mtu_bytes(uint8_t mtu) {
    return 128U << mtu;
}

bool is_ipv4(const Gid& gid);
std::string to_string(const Gid& gid);
std::string to_string(LinkLayer link_layer);
std::string to_string(const PortAddress& address);

// Whether packets from `local` to `remote` must carry a global route header.
bool needs_global_route(const PortAddress& local, const PortAddress& remote);

// Whether DC suits the two ports. Its queue pairs serve all peers with one MTU, one depth of reads
// and one kind of route, where an RC connection takes what both ends allow.
bool dc_reaches(const PortAddress& local, const PortAddress& remote);

// Throws unless the two ports speak the same protocol.
void check_reachable(const PortAddress& local, const PortAddress& remote);

}  // namespace ib_rma
