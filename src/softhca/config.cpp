#include "softhca/config.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>

#include "softhca/failing_calls.hpp"
#include "softhca/parse.hpp"

namespace softhca {
namespace {

constexpr std::array kFaultNames{"none", "cut", "port-down", "device-fatal", "cq-overrun", "kill"};

bool flag(Text text) {
    require(text == "0" || text == "1", EINVAL, "expected 0 or 1");
    return text == "1";
}

double probability(Text text) {
    double number = 0;
    require(parse(text, number) && number >= 0 && number <= 1, EINVAL,
            "expected a number from 0 to 1");
    return number;
}

Model model(Text text) {
    require(text == "generic" || text == "connectx", EINVAL, "expected generic or connectx");
    return text == "connectx" ? Model::ConnectX : Model::Generic;
}

LinkLayer link_layer(Text text) {
    require(text == "infiniband" || text == "roce", EINVAL, "expected infiniband or roce");
    return text == "roce" ? LinkLayer::Roce : LinkLayer::InfiniBand;
}

ibv_mtu mtu(Text text) {
    for (const ibv_mtu code :
         {IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048, IBV_MTU_4096}) {
        if (text == std::to_string(mtu_bytes(code))) {
            return code;
        }
    }
    throw Refusal(EINVAL, "expected 256, 512, 1024, 2048 or 4096");
}

GidTable gid_table(Text text) {
    if (text == "usual") {
        return GidTable::Usual;
    }
    require(text == "reversed" || text == "ipv6", EINVAL, "expected usual, reversed or ipv6");
    return text == "ipv6" ? GidTable::Ipv6 : GidTable::Reversed;
}

AdaptiveRouting adaptive_routing(Text text) {
    if (text == "off") {
        return AdaptiveRouting::Off;
    }
    require(text == "reorder" || text == "repeat", EINVAL, "expected off, reorder or repeat");
    return text == "repeat" ? AdaptiveRouting::Repeat : AdaptiveRouting::Reorder;
}

ibv_port_state port_state(Text text) {
    if (text == "active") {
        return IBV_PORT_ACTIVE;
    }
    require(text == "init" || text == "down", EINVAL, "expected active, init or down");
    return text == "init" ? IBV_PORT_INIT : IBV_PORT_DOWN;
}

// A port reports a width and a lane speed, so only their products exist.
Speed speed(Text text) {
    struct Coded {
        uint16_t code;
        uint32_t value;
    };
    constexpr auto kWidths = std::to_array<Coded>({{2, 4}, {1, 1}, {16, 2}, {4, 8}, {8, 12}});
    constexpr auto kLanes = std::to_array<Coded>({{1, 2500},
                                                  {2, 5000},
                                                  {4, 10000},
                                                  {16, 14000},
                                                  {32, 25000},
                                                  {64, 50000},
                                                  {128, 100000},
                                                  {256, 200000}});
    double gigabits = 0;
    const bool is_number = parse(text, gigabits);
    for (const Coded& width : kWidths) {
        for (const Coded& lane : kLanes) {
            if (is_number && gigabits * 1000 == width.value * lane.value) {
                return {static_cast<uint8_t>(width.code), lane.code, width.value * lane.value};
            }
        }
    }
    throw Refusal(EINVAL, "expected 1, 2, 4, 8 or 12 times 2.5, 5, 10, 14, 25, 50, 100 or 200");
}

std::vector<uint16_t> pkeys(Text text) {
    constexpr size_t kMostPkeys = 128;
    std::vector<uint16_t> table;
    for (const Text item : split(text, ':')) {
        require(item.starts_with("0x") && parse(item.substr(2), table.emplace_back(), 16) &&
                    table.size() <= kMostPkeys,
                EINVAL, "expected up to 128 keys from 0x0 to 0xffff, with colons between them");
    }
    return table;
}

FaultPlan fault_plan(Text text) {
    constexpr uint64_t kLatest = std::numeric_limits<int64_t>::max();
    if (text == "none") {
        return {};
    }
    const std::vector<Text> parts = split(text, '@');
    const std::vector<Text> range = split(parts.back(), '-');
    require(parts.size() == 2 && range.size() <= 2, EINVAL, "expected none, KIND@N or KIND@N-M");
    const uint64_t earliest = integer(range.front(), 0, kLatest);
    return {fault_kind(parts[0]), earliest, integer(range.back(), earliest, kLatest)};
}

// Gives each target its item of the list. The last item repeats.
template <typename Target, typename Apply>
void distribute(Text list, char separator, std::vector<Target>& targets, const char* surplus,
                Apply apply) {
    const std::vector<Text> items = split(list, separator);
    require(items.size() <= targets.size(), EINVAL, surplus);
    for (size_t index = 0; index < targets.size(); ++index) {
        apply(targets[index], items[std::min(index, items.size() - 1)]);
    }
}

void set_port_states(AdapterConfig& adapter, Text text) {
    distribute(text, ':', adapter.ports, "more states than ports; see --ports",
               [](PortConfig& port, Text item) { port.state = port_state(item); });
}

// Applied in this order, so a later option overrides an earlier one. Those for Settings come first.
constexpr std::array kOptions{
    Option{"model", "MODEL", "generic (default), or connectx: below libibverbs and libmlx5",
           +[](Settings& /*unused*/, Text text) { model(text); }},
    Option{"adapters", "COUNT", "Number of adapters (default 1)",
           +[](Settings& s, Text text) { s.count = integer(text, 0, kMaxAdapters); }},
    Option{"no-adapter", nullptr, "Present a machine without adapters",
           +[](Settings& s, Text text) { s.count = flag(text) ? 0 : s.count; }},
    Option{"reverse-adapters", nullptr, "List the adapters last to first",
           +[](Settings& s, Text text) { s.reversed = flag(text); }},
    Option{"sysfs", "DIR", "Each adapter's ibdev_path is DIR/NAME",
           +[](Settings& s, Text text) {
               require(text.size() <= 240, EINVAL, "expected a path of at most 240 bytes");
               s.sysfs = text;
           }},
    Option{"fail", "CALL@N[+]",
           "Fail the Nth call of a verbs function, or of any; +: and later ones",
           +[](Settings& /*unused*/, Text text) { parse_failure_plan(text); }},
    Option{"verbose", nullptr, "Say why each call or work request fails",
           +[](Settings& /*unused*/, Text text) { flag(text); }},
    Option{"host", "NUMBER",
           "Simulated host; each has adapters and addresses of its own (default 0)",
           +[](AdapterConfig& a, Text text) { a.host = integer(text, 0, kMaxHosts - 1); }},
    Option{"ports", "COUNT", "Ports of each adapter (default 1)",
           +[](AdapterConfig& a, Text text) { a.ports.resize(integer(text, 1, kMaxPorts)); }},
    Option{"port-state", "STATE", "active (default), init or down; down:active for two ports",
           set_port_states},
    Option{"link-layer", "LAYER", "infiniband (default) or roce",
           +[](PortConfig& p, Text text) { p.link_layer = link_layer(text); }},
    Option{"speed", "GBPS", "Speed that ports report (default 100)",
           +[](PortConfig& p, Text text) { p.speed = speed(text); }},
    Option{"subnet", "NUMBER", "Network that ports are on; they reach no other (default 0)",
           +[](PortConfig& p, Text text) { p.subnet = integer(text, 0, kMaxSubnets - 1); }},
    Option{"default-prefix", nullptr, "Keep the InfiniBand prefix fe80::, whatever the subnet",
           +[](PortConfig& p, Text text) { p.default_prefix = flag(text); }},
    Option{"sm-lid", "LID", "LID of the subnet manager, as ports report it (default 1)",
           +[](PortConfig& p, Text text) { p.sm_lid = integer(text, 1, 0xbfff); }},
    Option{"pkeys", "KEY:KEY...", "Table of partition keys (default 0xffff)",
           +[](PortConfig& p, Text text) { p.pkeys = pkeys(text); }},
    Option{"gids", "TABLE", "RoCE GID table: usual (default), reversed or ipv6",
           +[](PortConfig& p, Text text) { p.gids = gid_table(text); }},
    Option{"mtu", "BYTES", "Active MTU: 256, 512, 1024, 2048 or 4096 (default)",
           +[](PortConfig& p, Text text) { p.mtu = mtu(text); }},
    Option{"max-msg-size", "BYTES", "Largest message, max_msg_sz (default 1073741824)",
           +[](PortConfig& p, Text text) { p.max_msg_size = integer(text, 4096, 1U << 31); }},
    Option{"max-inline", "BYTES", "Most inline data a queue pair may ask for (default 256)",
           +[](AdapterConfig& a, Text text) { a.max_inline = integer(text, 0, 4096); }},
    Option{"max-qp", "COUNT", "Most queue pairs that one process may hold (default 16384)",
           +[](AdapterConfig& a, Text text) { a.max_qp = integer(text, 1, kMaxQps); }},
    Option{"no-srq", nullptr, "Offer no shared receive queues",
           +[](AdapterConfig& a, Text text) { a.srq = !flag(text); }},
    Option{"no-atomics", nullptr, "Offer no atomic operations",
           +[](AdapterConfig& a, Text text) { a.atomics = !flag(text); }},
    Option{"no-dc", nullptr, "The ConnectX model offers no DC transport",
           +[](AdapterConfig& a, Text text) { a.dc = !flag(text); }},
    Option{"no-data-in-order", nullptr, "Do not promise that a write's bytes land in order",
           +[](AdapterConfig& a, Text text) { a.data_in_order = !flag(text); }},
    Option{"ignore-memlock", nullptr, "Let registrations exceed 'ulimit -l'; nothing is pinned",
           +[](AdapterConfig& a, Text text) { a.ignore_memlock = flag(text); }},
    Option{"fault", "KIND@N[-M]",
           "After N send requests: cut, port-down, device-fatal, cq-overrun or kill",
           +[](AdapterConfig& a, Text text) { a.fault = fault_plan(text); }},
    Option{"seed", "NUMBER", "Picks the moment of a fault, and the datagrams to lose (default 0)",
           +[](AdapterConfig& a, Text text) { a.seed = a.fault.seed = integer(text, 0); }},
    Option{"adversarial", "SEED", "Delay and reorder whatever the verbs rules leave unordered",
           +[](AdapterConfig& a, Text text) {
               a.seed = integer(text, 0);
               a.adversarial = true;
               a.data_in_order = false;
           }},
    Option{"adaptive-routing", "MODE",
           "What the adversary does to writes: off (default), reorder, or also repeat",
           +[](AdapterConfig& a, Text text) { a.adaptive_routing = adaptive_routing(text); }},
    Option{"ud-loss", "RATE", "Share of datagrams to lose, from 0 (default) to 1",
           +[](AdapterConfig& a, Text text) { a.ud_loss = probability(text); }},
    Option{"stats", nullptr, "Print counters when a device is closed",
           +[](AdapterConfig& a, Text text) { a.stats = flag(text); }},
};

class Machine {
public:
    void apply(void (*set)(Settings&, Text), Text value) { set(settings_, value); }

    template <typename Target>
    void apply(void (*set)(Target&, Text), Text list) {
        // Without adapters, the values are still checked.
        adapters_.resize(settings_.count != 0 ? settings_.count : kMaxAdapters);
        distribute(list, ',', adapters_, "more items than adapters; see --adapters",
                   [set](AdapterConfig& adapter, Text item) {
                       if constexpr (std::is_same_v<Target, AdapterConfig>) {
                           set(adapter, item);
                       } else {
                           for (PortConfig& port : adapter.ports) {
                               set(port, item);
                           }
                       }
                   });
    }

    std::vector<AdapterConfig> device_list() {
        adapters_.resize(settings_.count);
        for (unsigned index = 0; index < adapters_.size(); ++index) {
            adapters_[index].index = index;
            adapters_[index].sysfs = settings_.sysfs;
        }
        if (settings_.reversed) {
            std::ranges::reverse(adapters_);
        }
        return adapters_;
    }

private:
    Settings settings_;
    std::vector<AdapterConfig> adapters_;
};

}  // namespace

FaultKind fault_kind(Text name) {
    const auto* found = std::find(kFaultNames.begin() + 1, kFaultNames.end(), name);
    require(found != kFaultNames.end(), EINVAL,
            "expected cut, port-down, device-fatal, cq-overrun or kill");
    return static_cast<FaultKind>(found - kFaultNames.begin());
}

const char* name_of(FaultKind kind) {
    return kFaultNames[static_cast<size_t>(kind)];
}

std::string Option::variable() const {
    std::string result = "SOFTHCA_";
    for (const char letter : Text(name)) {
        result += letter == '-' ? '_' : static_cast<char>(std::toupper(letter));
    }
    return result;
}

std::span<const Option> options() {
    return kOptions;
}

std::vector<AdapterConfig> configured_adapters() {
    Machine machine;
    for (const Option& option : kOptions) {
        const char* value = std::getenv(option.variable().c_str());
        if (value == nullptr || *value == '\0') {
            continue;
        }
        try {
            std::visit([&](auto set) { machine.apply(set, value); }, option.apply);
        } catch (const Refusal& refusal) {
            throw Refusal(EINVAL, "bad value '" + std::string(value) + "' for --" + option.name +
                                      " (" + option.variable() + "): " + refusal.what());
        }
    }
    return machine.device_list();
}

Model configured_model() {
    const char* value = std::getenv("SOFTHCA_MODEL");
    return value != nullptr && *value != '\0' ? model(value) : Model::Generic;
}

bool verbose() {
    const char* value = std::getenv("SOFTHCA_VERBOSE");
    return value != nullptr && Text(value) == "1";
}

}  // namespace softhca
