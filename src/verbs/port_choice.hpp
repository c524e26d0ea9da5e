#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/error.hpp"
#include "verbs/inventory.hpp"

namespace ib_rma {

// This host has no usable port, and no setting names an adapter.
class NoAdapter : public Error {
public:
    using Error::Error;
};

// The defaults leave each choice open.
struct AdapterConfig {
    std::string adapter;
    int port = 0;
    int gid_index = -1;
    int pkey = 0;  // the partition, with or without its membership bit
    int service_level = 0;
    int traffic_class = -1;  // by default the port's own, or else 106 on RoCE v2 and otherwise 0
    bool relaxed_ordering = true;
};

struct PortVerdict {
    std::string port;    // "mlx5_0:1"
    std::string reason;  // why it was not chosen
};

struct PortChoice {
    PortInfo port;
    GidEntry gid;
    uint16_t pkey_index = 0;
    uint8_t service_level = 0;
    uint8_t traffic_class = 0;
    bool relaxed_ordering = true;
    int usable_adapters = 0;  // on this host, whatever the settings say
    std::vector<PortVerdict> rejected;

    PortAddress address() const;
};

// Whether one port of this host reaches another. Without a probe, ports that look alike do.
using Probe = std::function<bool(const PortChoice& from, const PortChoice& to)>;

// Every process picks the same network, and then one of its nearest ports there. The result does
// not depend on the order of the inventory. Throws NoAdapter, or Error for a setting that cannot be
// met.
PortChoice choose_port(const Inventory& inventory, const AdapterConfig& config,
                       const Probe& probe = {});

// Up to `most` further ports to stripe over: the best of each other adapter that has `first`'s
// speed and protocol and meets the settings. Peers pair them by position, so they are ordered by
// network, and only within one by distance.
std::vector<PortChoice> choose_rails(const Inventory& inventory, const AdapterConfig& config,
                                     const PortChoice& first, size_t most, const Probe& probe = {});

// Those that the settings name and this host lacks.
std::vector<std::string> absent_adapters(const Inventory& inventory, const AdapterConfig& config);

std::string port_name(const PortInfo& port);

}  // namespace ib_rma
