#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "verbs/handles.hpp"
#include "verbs/port_address.hpp"
#include "verbs/sysfs.hpp"

namespace ib_rma {

enum class GidType : uint8_t { kInfiniBand, kRoceV1, kRoceV2 };

struct GidEntry {
    int index = 0;
    Gid gid{};
    GidType type = GidType::kInfiniBand;
    std::string problem;  // why no address handle can be made from it; empty if one can
    uint64_t subnet = 0;  // see subnet_of()
};

// A new field must also be named in each_field() of inventory.cpp.
struct PortInfo {
    std::string adapter;
    uint64_t adapter_guid = 0;
    int distance = kUnknownDistance;  // from this process's CPUs
    int number = 0;
    std::string problem;  // why it could not be examined; empty if it could
    ibv_transport_type transport = IBV_TRANSPORT_IB;  // which RoCE uses too
    ibv_port_state state = IBV_PORT_NOP;
    LinkLayer link_layer = LinkLayer::kInfiniBand;
    uint32_t megabits_per_second = 0;
    uint16_t lid = 0;
    uint16_t sm_lid = 0;
    std::optional<uint8_t> traffic_class;  // as configured, on RoCE
    ibv_mtu mtu = IBV_MTU_256;
    bool needs_global_route = false;
    uint32_t max_msg_sz = 0;
    std::vector<GidEntry> gids;   // those that are set
    std::vector<uint16_t> pkeys;  // by index, in host order
};

// Every port of this host. An adapter that cannot be opened is one entry, with number 0.
struct Inventory {
    std::vector<PortInfo> ports;
    std::string problem;      // why adapters could not be listed; empty if they could
    size_t local_number = 0;  // of this process, among those that share the ports
};

// Prints nothing and does not throw for want of adapters or kernel support. The tables of an
// adapter come from the node cache, if there is one.
Inventory take_inventory();

// Throws Error if it is gone or cannot be opened.
DeviceContext open_adapter(const std::string& name);

}  // namespace ib_rma
