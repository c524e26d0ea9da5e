#include "endpoint/handshake.hpp"

#include <infiniband/verbs.h>

#include <cstring>

namespace ib_rma {

std::optional<Handshake> parse_handshake(std::span<const std::byte> packet, uint64_t own_key) {
    Handshake message{};
    if (packet.size() != sizeof(message)) {
        return std::nullopt;
    }
    std::memcpy(&message, packet.data(), sizeof(message));
    const auto is_port = [](const PortAddress& port) {
        return port.mtu >= IBV_MTU_256 && port.mtu <= IBV_MTU_4096 &&
               port.link_layer <= LinkLayer::kEthernet;
    };
    const bool valid =
        message.magic == Handshake::kMagic && message.target_key == own_key &&
        message.flags <= Handshake::kRefuses && message.source_rank >= 0 &&
        message.queue_pair.qpn <= kMost24Bits && message.queue_pair.psn <= kMost24Bits &&
        message.source.ud_qpn <= kMost24Bits && message.queue_pair.keepalive_qpn <= kMost24Bits &&
        message.max_frame >= kLeastMaxFrame && message.max_frame <= kMostMaxFrame &&
        message.max_frame % 8 == 0 && message.eager_credit <= INT64_MAX / 2 &&
        message.host.back() == '\0' && is_port(message.source.port) && is_port(message.port);
    return valid ? std::optional(message) : std::nullopt;
}

}  // namespace ib_rma
