#include "endpoint/handshake.hpp"

#include <infiniband/verbs.h>

#include <cstring>

namespace ib_rma {
namespace {

bool is_port(const PortAddress& port) {
    return port.mtu >= IBV_MTU_256 && port.mtu <= IBV_MTU_4096 &&
           port.link_layer <= LinkLayer::kEthernet;
}

}  // namespace

bool ProcessAddress::is_valid() const {
    return (ud_qpn | dc_target | service_dc_target) <= kMost24Bits && is_port(port) &&
           max_frame() >= kLeastMaxFrame && max_frame() <= kMostMaxFrame;
}

std::optional<Handshake> parse_handshake(std::span<const std::byte> packet, uint64_t own_key) {
    Handshake message{};
    if (packet.size() != sizeof(message)) {
        return std::nullopt;
    }
    std::memcpy(&message, packet.data(), sizeof(message));
    const QueuePairAddress& qp = message.queue_pair;
    const bool valid = message.magic == Handshake::kMagic && message.target_key == own_key &&
                       message.kind <= Handshake::Kind::kNudge && message.source_rank >= 0 &&
                       (qp.qpn | qp.psn | qp.keepalive_qpn) <= kMost24Bits &&
                       (qp.qpn != 0 || message.kind != Handshake::Kind::kConnect) &&
                       message.host.back() == '\0' && message.source.is_valid() &&
                       is_port(message.port);
    return valid ? std::optional(message) : std::nullopt;
}

}  // namespace ib_rma
