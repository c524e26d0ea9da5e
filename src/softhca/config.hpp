#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "softhca/layout.hpp"

namespace softhca {

constexpr unsigned kMaxHosts = 1024;
constexpr unsigned kMaxAdapters = 8;
constexpr unsigned kMaxPorts = 4;
constexpr unsigned kMaxSubnets = 4096;

enum class Model : uint8_t { Generic, ConnectX };
enum class LinkLayer : uint8_t { InfiniBand, Roce };
enum class GidTable : uint8_t { Usual, Reversed, Ipv6 };
enum class AdaptiveRouting : uint8_t { Off, Reorder, Repeat };
enum class FaultKind : uint8_t { None, Cut, PortDown, DeviceFatal, CqOverrun, Kill };

// Throws a Refusal that says what is valid.
FaultKind fault_kind(std::string_view name);
const char* name_of(FaultKind kind);

// The fault follows a number of send requests, which the seed picks from a range.
struct FaultPlan {
    FaultKind kind = FaultKind::None;
    uint64_t earliest = 0;
    uint64_t latest = 0;
    uint64_t seed = 0;
};

struct Speed {
    uint8_t width_code = 2;   // as in ibv_port_attr: four lanes
    uint32_t lane_code = 32;  // of 25 Gbit/s
    uint32_t megabits = 100000;
};

struct PortConfig {
    LinkLayer link_layer = LinkLayer::InfiniBand;
    ibv_port_state state = IBV_PORT_ACTIVE;
    Speed speed;
    GidTable gids = GidTable::Usual;
    uint32_t subnet = 0;
    bool default_prefix = false;
    uint16_t sm_lid = 1;
    ibv_mtu mtu = IBV_MTU_4096;
    uint32_t max_msg_size = 1U << 30;
    std::vector<uint16_t> pkeys{0xffff};
};

struct AdapterConfig {
    unsigned host = 0;
    unsigned index = 0;
    std::string sysfs;  // the parent of its ibdev_path
    std::vector<PortConfig> ports{1};
    uint32_t max_inline = 256;
    uint32_t max_qp = kMaxQps;  // for each process
    bool srq = true;
    bool atomics = true;
    bool dc = true;  // of the ConnectX model
    bool data_in_order = true;
    bool adversarial = false;
    AdaptiveRouting adaptive_routing = AdaptiveRouting::Off;  // if adversarial
    uint64_t seed = 0;
    double ud_loss = 0;
    bool stats = false;
    bool ignore_memlock = false;
    FaultPlan fault;
};

// What the options say about all adapters together.
struct Settings {
    unsigned count = 1;
    bool reversed = false;
    std::string sysfs = "/sys/class/infiniband";
};

// A launcher option. The launcher hands it to the library as an environment variable.
struct Option {
    const char* name;
    const char* value_name;  // null for a flag
    const char* help;
    // Throws a Refusal that says what is valid. An adapter or a port gets its item of a list.
    std::variant<void (*)(Settings&, std::string_view), void (*)(AdapterConfig&, std::string_view),
                 void (*)(PortConfig&, std::string_view)>
        apply;

    std::string variable() const;
};

std::span<const Option> options();

// The adapters that the environment describes, in the order of the device list. Throws a Refusal
// that names a bad variable.
std::vector<AdapterConfig> configured_adapters();

Model configured_model();
bool verbose();

constexpr uint32_t mtu_bytes(ibv_mtu mtu) {
    return 128U << mtu;
}

}  // namespace softhca
