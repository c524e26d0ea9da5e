#include "verbs/port_address.hpp"

#include <arpa/inet.h>

#include <algorithm>

#include "base/error.hpp"

namespace ib_rma {
namespace {

constexpr size_t kSubnetPrefixBytes = 8;

// Ports can exchange packets only if this is the same for both.
std::string protocol(const PortAddress& address) {
    if (address.link_layer == LinkLayer::kInfiniBand) {
        return "InfiniBand";
    }
    if ((address.flags & PortAddress::kRoceV2) == 0) {
        return "RoCE v1";
    }
    return is_ipv4(address.gid) ? "RoCE v2 over IPv4" : "RoCE v2 over IPv6";
}

}  // namespace

bool is_ipv4(const Gid& gid) {
    constexpr std::array<uint8_t, 12> kPrefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
    return std::equal(kPrefix.begin(), kPrefix.end(), gid.begin());
}

std::string to_string(const Gid& gid) {
    std::array<char, INET6_ADDRSTRLEN> text{};
    return inet_ntop(AF_INET6, gid.data(), text.data(), text.size());
}

std::string to_string(LinkLayer link_layer) {
    return link_layer == LinkLayer::kInfiniBand ? "InfiniBand" : "Ethernet";
}

std::string to_string(const PortAddress& address) {
    const std::string lid =
        address.link_layer == LinkLayer::kInfiniBand ? concat(", LID ", address.lid) : "";
    return concat(protocol(address), lid, ", GID ", to_string(address.gid));
}

bool needs_global_route(const PortAddress& local, const PortAddress& remote) {
    return local.link_layer == LinkLayer::kEthernet ||
           ((local.flags | remote.flags) & PortAddress::kNeedsGlobalRoute) != 0 ||
           !std::equal(local.gid.begin(), local.gid.begin() + kSubnetPrefixBytes,
                       remote.gid.begin());
}

bool dc_reaches(const PortAddress& local, const PortAddress& remote) {
    return local.mtu == remote.mtu && local.responder_depth == remote.responder_depth &&
           local.flags == remote.flags &&
           needs_global_route(local, remote) == needs_global_route(local, local);
}

void check_reachable(const PortAddress& local, const PortAddress& remote) {
    if (protocol(local) != protocol(remote)) {
        fail("the port chosen on host ", host_name(), " (", to_string(local),
             ") cannot reach the one that a peer chose (", to_string(remote),
             "). Name ports of one network with MPIR_CVAR_CH4_IB_RMA_ADAPTER, "
             "MPIR_CVAR_CH4_IB_RMA_PORT and MPIR_CVAR_CH4_IB_RMA_GID_INDEX");
    }
}

}  // namespace ib_rma
