#include "softhca/connectx/sysfs.hpp"

#include <array>
#include <cstdio>
#include <cstring>

#include "softhca/device_node.hpp"
#include "softhca/parse.hpp"
#include "softhca/port.hpp"

namespace softhca {

bool has_device_node(unsigned index) {
    return connectx::find_adapter(index).has_value();
}

namespace connectx {
namespace {

// As in fe80:0000:0000:0000.
std::string in_groups(const void* value, size_t size) {
    const auto* bytes = static_cast<const uint8_t*>(value);
    std::string text;
    for (size_t index = 0; index < size; index += 2) {
        std::array<char, 6> group{};
        std::snprintf(group.data(), group.size(), ":%02x%02x", bytes[index], bytes[index + 1]);
        text += group.data();
    }
    return text.substr(1);
}

std::optional<std::string> table_entry(const Port& port, Text table, size_t index) {
    const ibv_gid_entry entry = index < port.gids().size() ? port.gids()[index] : ibv_gid_entry{};
    if (table == "gids" && index < kGidTableLength) {
        return in_groups(&entry.gid, sizeof entry.gid);
    }
    if (table == "types" && index < kGidTableLength) {
        return entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1";
    }
    if (table == "pkeys" && index < port.config().pkeys.size()) {
        const __be16 pkey = htobe16(port.config().pkeys[index]);
        return "0x" + in_groups(&pkey, sizeof pkey);
    }
    return std::nullopt;
}

}  // namespace

std::optional<AdapterConfig> find_adapter(unsigned index) {
    try {
        for (const AdapterConfig& adapter : configured_adapters()) {
            if (adapter.index == index) {
                return adapter;
            }
        }
    } catch (const Refusal& refusal) {
        if (index == 0) {
            report("%s", refusal.what());
        }
    }
    return std::nullopt;
}

std::optional<std::string> sysfs_contents(const char* path) {
    constexpr Text kAdapters = "/class/infiniband/mlx5_";
    const char* start = std::strstr(path, kAdapters.data());
    if (start == nullptr) {
        return std::nullopt;
    }
    const std::vector<Text> parts = split(start + kAdapters.size(), '/');
    unsigned index = 0;
    const auto adapter = parse(parts[0], index) ? find_adapter(index) : std::nullopt;
    if (adapter && parts.size() == 2 && parts[1] == "node_guid") {
        const __be64 guid = adapter_guid(*adapter);
        return in_groups(&guid, sizeof guid);
    }
    unsigned port = 0;
    if (adapter && parts.size() >= 5 && parts[1] == "ports" && parse(parts[2], port) &&
        port - 1 < adapter->ports.size() && parse(parts.back(), index)) {
        return table_entry(Port(*adapter, port), parts[parts.size() - 2], index);
    }
    return std::nullopt;
}

}  // namespace connectx
}  // namespace softhca
