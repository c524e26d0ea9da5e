#include "verbs/inventory.hpp"

#include <endian.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstring>
#include <span>
#include <string_view>

#include "base/error.hpp"
#include "base/placement.hpp"
#include "verbs/node_cache.hpp"
#include "verbs/subnet.hpp"

namespace ib_rma {
namespace {

class DeviceList {
public:
    DeviceList() : devices_(ibv_get_device_list(&count_)), error_(devices_ ? 0 : errno) {}

    int error() const { return error_; }
    std::span<ibv_device*> devices() const {
        return {devices_.get(), devices_ ? static_cast<size_t>(count_) : 0};
    }

private:
    int count_ = 0;
    std::unique_ptr<ibv_device*, VerbsDeleter<ibv_free_device_list>> devices_;
    int error_;
};

std::string open_problem(int error) {
    return concat("cannot be opened: ", errno_text(error),
                  "; check that /dev/infiniband exists and may be read and written");
}

struct PortAttributes {
    ibv_port_attr fields{};
    uint32_t lane_speed = 0;
};

// active_speed stops at NDR. Headers older than XDR lack active_speed_ex, but libibverbs fills as
// much as it is asked for, so a build against them still gets it from a newer library.
int query_port(ibv_context* context, int number, PortAttributes& port) {
    constexpr size_t kActiveSpeedEx = offsetof(ibv_port_attr, port_cap_flags2) + 4;
    struct {
        ibv_port_attr fields;
        uint32_t room;
    } answer{};
    const auto port_num = static_cast<uint8_t>(number);
    const verbs_context* extended = verbs_get_ctx_op(context, query_port);
    const int error = extended != nullptr
                          ? extended->query_port(context, port_num, &answer.fields, sizeof answer)
                          : ibv_query_port(context, port_num, &answer.fields);
    port.fields = answer.fields;
    std::memcpy(&port.lane_speed, reinterpret_cast<const char*>(&answer) + kActiveSpeedEx,
                sizeof port.lane_speed);
    if (port.lane_speed == 0) {
        port.lane_speed = port.fields.active_speed;
    }
    return error;
}

// Width and speed have one bit set, whose position is a code.
uint32_t megabits_per_second(const PortAttributes& port) {
    constexpr std::array<uint32_t, 5> kLanes{1, 4, 8, 12, 2};
    constexpr std::array<uint32_t, 9> kLaneSpeeds{2500,  5000,  10000,  10000, 14000,
                                                  25000, 50000, 100000, 200000};
    const auto width = static_cast<size_t>(std::countr_zero(port.fields.active_width));
    // A code that is newer than this table is no slower than its last.
    const auto speed =
        std::min(static_cast<size_t>(std::countr_zero(port.lane_speed)), kLaneSpeeds.size() - 1);
    return width < kLanes.size() && port.lane_speed != 0 ? kLanes[width] * kLaneSpeeds[speed] : 0;
}

GidType gid_type(const PortInfo& port, const ibv_gid_entry& entry) {
    if (port.link_layer == LinkLayer::kInfiniBand) {
        return GidType::kInfiniBand;
    }
    return entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? GidType::kRoceV2 : GidType::kRoceV1;
}

// A RoCE table also lists addresses of interfaces that are down or in another network namespace.
std::string try_address_handle(ibv_pd* pd, const ibv_gid_entry& entry, int port, int index) {
    ibv_ah_attr route{};
    route.port_num = static_cast<uint8_t>(port);
    route.is_global = 1;
    route.grh.dgid = entry.gid;
    route.grh.sgid_index = static_cast<uint8_t>(index);
    route.grh.hop_limit = UINT8_MAX;
    const AddressHandle handle(ibv_create_ah(pd, &route));
    return handle ? "" : concat("ibv_create_ah: ", errno_text(errno));
}

void read_gids(ibv_pd* pd, int table_length, PortInfo& port) {
    // A route names its source GID in eight bits.
    for (int index = 0; index < std::min(table_length, UINT8_MAX + 1); ++index) {
        ibv_gid_entry entry{};
        if (ibv_query_gid_ex(pd->context, port.number, index, &entry, 0) != 0 ||
            entry.gid.global.interface_id == 0) {
            continue;
        }
        const auto gid = std::bit_cast<Gid>(entry.gid);
        port.gids.push_back({index, gid, gid_type(port, entry),
                             port.link_layer == LinkLayer::kEthernet
                                 ? try_address_handle(pd, entry, port.number, index)
                                 : "",
                             subnet_of(gid)});
    }
}

void read_pkeys(ibv_context* context, int table_length, PortInfo& port) {
    for (int index = 0; index < table_length; ++index) {
        __be16 pkey = 0;
        const int error = ibv_query_pkey(context, static_cast<uint8_t>(port.number), index, &pkey);
        port.pkeys.push_back(error == 0 ? be16toh(pkey) : 0);
    }
}

void examine_port(ibv_pd* pd, PortInfo& port) {
    PortAttributes answer;
    const ibv_port_attr& attributes = answer.fields;
    if (const int error = query_port(pd->context, port.number, answer)) {
        port.problem = concat("ibv_query_port: ", errno_text(error));
        return;
    }
    port.state = attributes.state;
    port.link_layer = attributes.link_layer == IBV_LINK_LAYER_ETHERNET ? LinkLayer::kEthernet
                                                                       : LinkLayer::kInfiniBand;
    port.megabits_per_second = megabits_per_second(answer);
    port.lid = attributes.lid;
    if (port.link_layer == LinkLayer::kEthernet) {
        port.traffic_class = configured_traffic_class(pd->context->device->ibdev_path, port.number);
    } else {
        port.sm_lid = attributes.sm_lid;
    }
    port.mtu = attributes.active_mtu;
    port.needs_global_route = (attributes.flags & IBV_QPF_GRH_REQUIRED) != 0;
    port.max_msg_sz = attributes.max_msg_sz;
    if (port.state == IBV_PORT_ACTIVE && port.transport == IBV_TRANSPORT_IB) {
        read_gids(pd, attributes.gid_tbl_len, port);
        read_pkeys(pd->context, attributes.pkey_tbl_len, port);
    }
}

std::vector<PortInfo> examine_adapter(ibv_device* device) {
    PortInfo adapter;
    adapter.adapter = ibv_get_device_name(device);
    adapter.transport = device->transport_type;
    const auto give_up = [&](std::string problem) {
        adapter.problem = std::move(problem);
        return std::vector{adapter};
    };

    const DeviceContext context(ibv_open_device(device));
    if (!context) {
        return give_up(open_problem(errno));
    }
    ibv_device_attr attributes{};
    if (const int error = ibv_query_device(context.get(), &attributes)) {
        return give_up(concat("ibv_query_device: ", errno_text(error)));
    }
    const ProtectionDomain pd(ibv_alloc_pd(context.get()));
    if (!pd) {
        return give_up(concat("ibv_alloc_pd: ", errno_text(errno)));
    }
    adapter.adapter_guid = be64toh(attributes.node_guid);
    std::vector<PortInfo> ports;
    for (int number = 1; number <= attributes.phys_port_cnt; ++number) {
        PortInfo& port = ports.emplace_back(adapter);
        port.number = number;
        examine_port(pd.get(), port);
    }
    return ports;
}

// Calls `bytes` on each plain value inside `value`. It may write them, lengths included.
template <class Value, class Bytes>
void each_field(Value& value, Bytes& bytes) {
    const auto all = [&](auto&... fields) { (each_field(fields, bytes), ...); };
    if constexpr (std::is_trivially_copyable_v<Value>) {
        bytes(reinterpret_cast<char*>(&value), sizeof(value));
    } else if constexpr (std::is_same_v<Value, GidEntry>) {
        all(value.index, value.gid, value.type, value.problem, value.subnet);
    } else if constexpr (std::is_same_v<Value, PortInfo>) {
        all(value.adapter, value.adapter_guid, value.number, value.transport, value.state,
            value.link_layer, value.megabits_per_second, value.lid, value.sm_lid,
            value.traffic_class, value.mtu, value.needs_global_route, value.max_msg_sz, value.gids,
            value.pkeys);
    } else {
        size_t length = value.size();
        all(length);
        value.resize(length);
        for (auto& element : value) {
            all(element);
        }
    }
}

// Opening an adapter and reading its tables takes hundreds of system calls, many of them under one
// lock of the driver's. Listing it takes none of those.
std::vector<PortInfo> ports_of(ibv_device* device) {
    // A control group may forbid an adapter to some processes only.
    const bool may_open =
        access(concat("/dev/infiniband/", device->dev_name).c_str(), R_OK | W_OK) == 0;
    std::vector<PortInfo> ports;
    const auto packed = read_once_per_node(
        concat("ports ", device->ibdev_path, " ", ibv_get_device_guid(device), " ", may_open),
        [&]() -> std::optional<std::string> {
            ports = examine_adapter(device);
            if (std::ranges::any_of(ports,
                                    [](const auto& port) { return !port.problem.empty(); })) {
                return std::nullopt;
            }
            std::string text;
            auto append = [&](const char* field, size_t size) { text.append(field, size); };
            each_field(ports, append);
            return text;
        });
    if (packed) {
        std::string_view rest = *packed;
        auto take = [&](char* field, size_t size) { rest.remove_prefix(rest.copy(field, size)); };
        each_field(ports, take);
    }
    return ports;
}

}  // namespace

Inventory take_inventory() {
    Inventory inventory;
    inventory.local_number = local_number();
    const DeviceList list;
    if (list.error() == ENOSYS) {
        inventory.problem = "the kernel has no RDMA support loaded (module ib_uverbs)";
    } else if (list.error() != 0) {
        inventory.problem = concat("ibv_get_device_list: ", errno_text(list.error()));
    }
    for (ibv_device* device : list.devices()) {
        const int distance = distance_from(device->ibdev_path, allowed_cpus());
        for (PortInfo& port : ports_of(device)) {
            port.distance = distance;
            inventory.ports.push_back(std::move(port));
        }
    }
    return inventory;
}

DeviceContext open_adapter(const std::string& name) {
    const DeviceList list;
    int error = list.error() != 0 ? list.error() : ENODEV;
    for (ibv_device* device : list.devices()) {
        if (name == ibv_get_device_name(device)) {
            if (DeviceContext context{ibv_open_device(device)}) {
                return context;
            }
            error = errno;
        }
    }
    fail("adapter ", name, " on host ", host_name(), " ", open_problem(error));
}

}  // namespace ib_rma
