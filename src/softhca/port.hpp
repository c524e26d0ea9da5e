#pragma once

#include <infiniband/verbs.h>

#include <vector>

#include "softhca/config.hpp"
#include "softhca/layout.hpp"

namespace softhca {

constexpr uint32_t kGidTableLength = 16;
constexpr uint32_t kGrhBytes = 40;

// An address vector, checked and resolved.
struct Route {
    PortId source;
    PortId destination;  // 0 if nobody has the address
    ibv_gid source_gid;
    ibv_gid destination_gid;
    ibv_gid_type gid_type;
    bool global;
    uint8_t service_level;
    uint8_t traffic_class;
    uint8_t hop_limit;
};

// Unique on the fabric.
uint32_t adapter_number(const AdapterConfig& adapter);
__be64 adapter_guid(const AdapterConfig& adapter);

// 0 on RoCE.
uint16_t lid_of(PortId port);

// The bytes that precede a datagram in its receive buffer.
ibv_grh routing_header(const Route& route, uint32_t payload_bytes);

// A port's addresses. They encode its identity, so finding a destination takes no look-up.
class Port {
public:
    Port(const AdapterConfig& adapter, uint8_t number);

    const PortConfig& config() const { return config_; }
    PortId id() const { return id_; }
    uint8_t number() const { return number_; }
    ibv_port_attr attributes(bool link_lost) const;
    // The used part of the GID table.
    const std::vector<ibv_gid_entry>& gids() const { return gids_; }

    Route resolve(const ibv_ah_attr& address) const;
    ibv_ah_attr reply_address(const ibv_wc& wc, const ibv_grh* header) const;

private:
    bool is_roce() const { return config_.link_layer == LinkLayer::Roce; }
    // 0 unless the GID is one that a port of this kind and subnet could have.
    uint32_t serial_of(const ibv_gid& gid) const;
    // The identity of the port that this one reaches under a serial number.
    PortId neighbour(uint32_t serial) const;

    PortConfig config_;
    uint8_t number_;
    PortId id_;
    std::vector<ibv_gid_entry> gids_;
};

}  // namespace softhca
