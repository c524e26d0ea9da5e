#include "verbs/port_choice.hpp"

#include <algorithm>
#include <climits>
#include <iterator>
#include <numeric>
#include <optional>
#include <set>
#include <tuple>

#include "base/text.hpp"

namespace ib_rma {
namespace {

constexpr int kFullMember = 0x8000;
constexpr int kPartitionBits = 0x7fff;
constexpr int kDefaultPartition = 0x7fff;
constexpr int kMaxServiceLevel = 15;
constexpr uint8_t kRoceV2TrafficClass = 106;  // DSCP 26, capable of congestion notification

using Ports = std::vector<const PortInfo*>;

template <class Items, class Text>
std::string join(const Items& items, const char* separator, Text text) {
    std::string joined;
    for (const auto& item : items) {
        joined += concat(joined.empty() ? "" : separator, text(item));
    }
    return joined.empty() ? "none" : joined;
}

std::string hex(int value) {
    return concat("0x", std::hex, value);
}

template <class Value>
[[noreturn]] void refuse(const char* setting, const Value& value, const std::string& advice) {
    fail("MPIR_CVAR_CH4_IB_RMA_", setting, "=", value, " cannot be used on host ", host_name(),
         ". ", advice);
}

void check_range(const char* setting, int value, int lowest, int highest) {
    if (value < lowest || value > highest) {
        refuse(setting, value, concat("Valid values: ", lowest, " to ", highest));
    }
}

// Lower is better.
int gid_rank(const GidEntry& entry) {
    if (entry.type != GidType::kRoceV2) {
        return entry.type == GidType::kRoceV1 ? 4 : 0;
    }
    const Gid& gid = entry.gid;
    if (is_ipv4(gid)) {
        return gid[12] == 169 && gid[13] == 254 ? 3 : 0;
    }
    return gid[0] == 0xfe && (gid[1] & 0xc0) == 0x80 ? 2 : 1;
}

std::string gid_text(const GidEntry& entry) {
    constexpr std::array kTypes{"", ", RoCE v1", ", RoCE v2"};
    return concat(entry.index, " (", to_string(entry.gid), kTypes[static_cast<size_t>(entry.type)],
                  ")");
}

// Best first. RoCE tables are filled in no fixed order, so the address itself breaks ties: hosts
// that share several subnets then agree on one.
std::vector<GidEntry> working_gids(const PortInfo& port) {
    std::vector<GidEntry> gids;
    std::copy_if(port.gids.begin(), port.gids.end(), std::back_inserter(gids),
                 [](const GidEntry& entry) { return entry.problem.empty(); });
    const auto key = [](const GidEntry& entry) {
        return std::tuple(gid_rank(entry), entry.type == GidType::kInfiniBand ? Gid{} : entry.gid,
                          entry.index);
    };
    std::sort(gids.begin(), gids.end(),
              [&](const GidEntry& left, const GidEntry& right) { return key(left) < key(right); });
    return gids;
}

std::optional<GidEntry> choose_gid(const PortInfo& port, int wanted_index) {
    for (const GidEntry& entry : working_gids(port)) {
        if (wanted_index < 0 || entry.index == wanted_index) {
            return entry;
        }
    }
    return std::nullopt;
}

// Two limited members of a partition cannot talk to each other.
std::set<int> full_partitions(const PortInfo& port) {
    std::set<int> partitions;
    for (const int pkey : port.pkeys) {
        if (pkey > kFullMember) {
            partitions.insert(pkey & kPartitionBits);
        }
    }
    return partitions;
}

// By value and not by index, since hosts may order their tables differently.
std::optional<uint16_t> choose_pkey_index(const PortInfo& port, int wanted_pkey) {
    if (wanted_pkey == 0) {
        if (port.link_layer == LinkLayer::kEthernet) {
            return 0;
        }
        const std::set<int> partitions = full_partitions(port);
        wanted_pkey = partitions.empty() || partitions.contains(kDefaultPartition)
                          ? kDefaultPartition
                          : *partitions.begin();
    }
    const auto found = std::find(port.pkeys.begin(), port.pkeys.end(), wanted_pkey | kFullMember);
    if (found == port.pkeys.end() || *found == kFullMember) {
        return std::nullopt;
    }
    return static_cast<uint16_t>(found - port.pkeys.begin());
}

// Why no setting can make the port work; empty if it works.
std::string defect(const PortInfo& port) {
    if (!port.problem.empty()) {
        return port.problem;
    }
    if (port.transport != IBV_TRANSPORT_IB) {
        return port.transport == IBV_TRANSPORT_IWARP ? "iWARP is not supported"
                                                     : "neither InfiniBand nor RoCE";
    }
    if (port.state == IBV_PORT_INIT || port.state == IBV_PORT_ARMED) {
        return "the link is up but not active; is a subnet manager running?";
    }
    if (port.state != IBV_PORT_ACTIVE) {
        return "the link is down";
    }
    if (port.link_layer == LinkLayer::kInfiniBand && port.lid == 0 && !port.needs_global_route) {
        return "no LID; is a subnet manager running?";
    }
    if (port.gids.empty()) {
        return "no GID; does its network interface have an IP address?";
    }
    if (!choose_gid(port, -1)) {
        return "no GID works: " + join(port.gids, ", ", [](const GidEntry& entry) {
                   return concat(gid_text(entry), " ", entry.problem);
               });
    }
    return choose_pkey_index(port, 0) ? "" : "not a full member of any partition";
}

std::string defects(const Ports& ports) {
    return join(ports, "; ",
                [](const PortInfo* port) { return port_name(*port) + ": " + defect(*port); });
}

int count_adapters(const Ports& ports) {
    std::set<std::string> names;
    for (const PortInfo* port : ports) {
        names.insert(port->adapter);
    }
    return static_cast<int>(names.size());
}

[[noreturn]] void report_no_adapter(const Inventory& inventory, const Ports& ports) {
    std::string found = inventory.problem;
    if (found.empty()) {
        found = ports.empty() ? "libibverbs lists no adapter" : defects(ports);
    }
    throw NoAdapter(concat(
        "no usable RDMA adapter on host ", host_name(),
        ". Looked for an active InfiniBand or RoCE port, and found: ", found,
        ". Check the adapter with ibv_devinfo, and that its kernel driver and libibverbs provider "
        "(package ibverbs-providers) are installed"));
}

// Narrows the ports down, one setting after another, and keeps the reasons.
class Selection {
public:
    explicit Selection(const Inventory& inventory) {
        for (const PortInfo& port : inventory.ports) {
            all_.push_back(&port);
        }
        std::sort(all_.begin(), all_.end(), [](const PortInfo* left, const PortInfo* right) {
            return std::tie(left->adapter, left->number) < std::tie(right->adapter, right->number);
        });
        for (const PortInfo* port : all_) {
            if (const std::string reason = defect(*port); reason.empty()) {
                remaining_.push_back(port);
            } else {
                reject(*port, reason);
            }
        }
    }

    const Ports& all() const { return all_; }
    const Ports& remaining() const { return remaining_; }
    const std::vector<PortVerdict>& rejected() const { return rejected_; }

    void reject(const PortInfo& port, const std::string& reason) {
        rejected_.push_back({port_name(port), reason});
    }

    // `valid` says which values of the setting a port would accept.
    template <class Value, class Fits, class Valid>
    void require(const char* setting, const Value& value, Fits fits, Valid valid) {
        if (std::none_of(remaining_.begin(), remaining_.end(), fits)) {
            Ports unusable;
            std::copy_if(all_.begin(), all_.end(), std::back_inserter(unusable),
                         [](const PortInfo* port) { return !defect(*port).empty(); });
            const std::string values = join(remaining_, "; ", [&](const PortInfo* port) {
                return concat(valid(*port), " for ", port_name(*port));
            });
            refuse(setting, value,
                   concat("Valid values: ", values,
                          unusable.empty() ? "" : ". Not usable: " + defects(unusable)));
        }
        std::erase_if(remaining_, [&](const PortInfo* port) {
            if (fits(port)) {
                return false;
            }
            reject(*port, concat("excluded by MPIR_CVAR_CH4_IB_RMA_", setting, "=", value));
            return true;
        });
    }

private:
    Ports all_;
    Ports remaining_;
    std::vector<PortVerdict> rejected_;
};

bool names_port(const std::string& name, const PortInfo& port) {
    return name == lower_case(port.adapter) || name == lower_case(port_name(port));
}

// The value of ADAPTER.
struct AdapterList {
    explicit AdapterList(std::string text) : avoids(trim(text).starts_with('^')) {
        if (!avoids && text.find('^') != std::string::npos) {
            refuse("ADAPTER", text, "List either those to use, or after ^ those to avoid");
        }
        std::ranges::replace_if(
            text, [](char letter) { return letter == ',' || letter == '^'; }, ' ');
        std::istringstream words(lower_case(text));
        names.assign(std::istream_iterator<std::string>(words), {});
    }
    bool allows(const PortInfo& port) const {
        return avoids !=
               std::ranges::any_of(names, [&](const auto& name) { return names_port(name, port); });
    }

    bool avoids;
    std::vector<std::string> names;
};

void apply_settings(Selection& selection, const AdapterConfig& config) {
    if (!config.adapter.empty()) {
        selection.require(
            "ADAPTER", config.adapter,
            [list = AdapterList(config.adapter)](const PortInfo* port) {
                return list.allows(*port);
            },
            [](const PortInfo& port) { return port.adapter; });
    }
    if (config.port != 0) {
        selection.require(
            "PORT", config.port, [&](const PortInfo* port) { return port->number == config.port; },
            [](const PortInfo& port) { return port.number; });
    }
    if (config.gid_index != -1) {
        selection.require(
            "GID_INDEX", config.gid_index,
            [&](const PortInfo* port) { return choose_gid(*port, config.gid_index).has_value(); },
            [](const PortInfo& port) { return join(working_gids(port), ", ", gid_text); });
    }
    if (config.pkey != 0) {
        selection.require(
            "PKEY", hex(config.pkey),
            [&](const PortInfo* port) { return choose_pkey_index(*port, config.pkey).has_value(); },
            [](const PortInfo& port) {
                return join(full_partitions(port), ", ",
                            [](int partition) { return hex(partition | kFullMember); });
            });
    }
}

// Lower is better. kLostOn says in words what each element compares. None depends on the process,
// and ports that are equal in all are probably on one network.
auto merit(const PortInfo& port, const AdapterConfig& config) {
    const GidEntry gid = choose_gid(port, config.gid_index).value();
    const bool infiniband = port.link_layer == LinkLayer::kInfiniBand;
    return std::array<uint64_t, 5>{UINT32_MAX - port.megabits_per_second, infiniband ? 0U : 1U,
                                   static_cast<uint64_t>(gid_rank(gid)), gid.subnet, port.sm_lid};
}

constexpr std::array kLostOn{
    "slower than ", "Ethernet, and no faster than ", "has a less widely routable GID than ",
    "has a higher subnet prefix than ", "has a subnet manager with a higher LID than "};

// The port must meet the settings.
PortChoice configure(const PortInfo& port, const AdapterConfig& config, int usable_adapters) {
    PortChoice choice;
    choice.port = port;
    choice.gid = choose_gid(port, config.gid_index).value();
    choice.pkey_index = choose_pkey_index(port, config.pkey).value();
    choice.relaxed_ordering = config.relaxed_ordering;
    choice.service_level = static_cast<uint8_t>(config.service_level);
    if (config.traffic_class >= 0) {
        choice.traffic_class = static_cast<uint8_t>(config.traffic_class);
    } else if (port.traffic_class) {
        choice.traffic_class = *port.traffic_class;
    } else if (choice.gid.type == GidType::kRoceV2) {
        choice.traffic_class = kRoceV2TrafficClass;
    }
    choice.usable_adapters = usable_adapters;
    return choice;
}

bool same_protocol(const PortChoice& left, const PortChoice& right) {
    try {
        check_reachable(left.address(), right.address());
        return true;
    } catch (const Error&) {
        return false;
    }
}

// Equal merit is no proof. Separate fabrics keep the default prefix, and their subnet managers may
// well have the same LID; and two interfaces in one IP subnet may answer ARP for each other.
bool meet(const PortChoice& left, const PortChoice& right, const Probe& probe) {
    return port_name(left.port) == port_name(right.port) || !probe || probe(left, right);
}

// Deals processes evenly over `count` ports. A sum of digits does so even for every second or
// fourth process, which is what a socket gets when ranks go round the sockets.
size_t turn_of(size_t number, size_t count) {
    size_t sum = 0;
    for (; count > 1 && number != 0; number /= count) {
        sum += number % count;
    }
    return sum % count;
}

Ports nearest_of(Ports ports) {
    int least = INT_MAX;
    for (const PortInfo* port : ports) {
        least = std::min(least, port->distance);
    }
    std::erase_if(ports, [&](const PortInfo* port) { return port->distance != least; });
    return ports;
}

// The best port of each adapter but `first`'s, among those of its speed and protocol, by name.
std::vector<PortChoice> like_ports(const Inventory& inventory, const AdapterConfig& config,
                                   const PortChoice& first) {
    Selection selection(inventory);
    apply_settings(selection, config);
    std::vector<PortChoice> rails;
    for (const PortInfo* port : selection.remaining()) {
        PortChoice rail = configure(*port, config, first.usable_adapters);
        if (port->adapter == first.port.adapter ||
            port->megabits_per_second != first.port.megabits_per_second ||
            !same_protocol(first, rail)) {
            continue;
        }
        // The ports come by name, so those of one adapter are together.
        if (rails.empty() || rails.back().port.adapter != port->adapter) {
            rails.push_back(std::move(rail));
        } else if (merit(*port, config) < merit(rails.back().port, config)) {
            rails.back() = std::move(rail);
        }
    }
    return rails;
}

}  // namespace

std::string port_name(const PortInfo& port) {
    return port.number == 0 ? port.adapter : concat(port.adapter, ":", port.number);
}

std::vector<std::string> absent_adapters(const Inventory& inventory, const AdapterConfig& config) {
    std::vector<std::string> names = AdapterList(config.adapter).names;
    std::erase_if(names, [&](const std::string& name) {
        return std::ranges::any_of(inventory.ports,
                                   [&](const PortInfo& port) { return names_port(name, port); });
    });
    return names;
}

PortAddress PortChoice::address() const {
    PortAddress address{};
    address.gid = gid.gid;
    address.lid = port.link_layer == LinkLayer::kInfiniBand ? port.lid : 0;
    address.mtu = static_cast<uint8_t>(port.mtu);
    address.link_layer = port.link_layer;
    address.flags = (port.needs_global_route ? PortAddress::kNeedsGlobalRoute : 0) |
                    (gid.type == GidType::kRoceV2 ? PortAddress::kRoceV2 : 0);
    return address;
}

PortChoice choose_port(const Inventory& inventory, const AdapterConfig& config,
                       const Probe& probe) {
    check_range("PORT", config.port, 0, UINT8_MAX);
    check_range("GID_INDEX", config.gid_index, -1, UINT8_MAX);
    check_range("PKEY", config.pkey, 0, UINT16_MAX);
    check_range("SERVICE_LEVEL", config.service_level, 0, kMaxServiceLevel);
    check_range("TRAFFIC_CLASS", config.traffic_class, -1, UINT8_MAX);

    Selection selection(inventory);
    if (selection.remaining().empty() && config.adapter.empty()) {
        report_no_adapter(inventory, selection.all());
    }
    const int usable_adapters = count_adapters(selection.remaining());
    apply_settings(selection, config);

    // All processes of the host agree on this port, and take another only if it meets this one.
    Ports equals = selection.remaining();
    const PortChoice anchor =
        configure(**std::min_element(equals.begin(), equals.end(),
                                     [&](const auto* left, const auto* right) {
                                         return merit(*left, config) < merit(*right, config);
                                     }),
                  config, usable_adapters);
    const auto best = merit(anchor.port, config);
    std::erase_if(equals, [&](const PortInfo* port) { return merit(*port, config) != best; });

    PortChoice choice;
    for (;;) {
        const Ports nearest = nearest_of(equals);
        const PortInfo* port = nearest[turn_of(inventory.local_number, nearest.size())];
        choice = configure(*port, config, usable_adapters);
        if (meet(anchor, choice, probe)) {
            break;
        }
        std::erase(equals, port);
    }

    const std::string chosen = port_name(choice.port);
    for (const PortInfo* port : selection.remaining()) {
        const auto own = merit(*port, config);
        if (own != best) {
            const auto element = std::mismatch(best.begin(), best.end(), own.begin()).first;
            selection.reject(*port, kLostOn.at(element - best.begin()) + chosen);
        } else if (std::count(equals.begin(), equals.end(), port) == 0) {
            selection.reject(*port,
                             "a datagram from " + port_name(anchor.port) + " did not reach it");
        } else if (port->distance > choice.port.distance) {
            selection.reject(*port, "farther from this process's CPUs than " + chosen);
        } else if (port_name(*port) != chosen) {
            selection.reject(*port, "as good as " + chosen + ", and left to other ranks");
        }
    }
    choice.rejected = selection.rejected();
    return choice;
}

std::vector<PortChoice> choose_rails(const Inventory& inventory, const AdapterConfig& config,
                                     const PortChoice& first, size_t most, const Probe& probe) {
    std::vector<PortChoice> left = like_ports(inventory, config, first);
    // Equally near ones go round from `first`, so that ranks spread over them too.
    const auto nearness = [&](const PortChoice& rail) {
        return std::pair(rail.port.distance, rail.port.adapter < first.port.adapter);
    };
    const auto name = [&](const PortChoice& rail) {
        return std::pair(merit(rail.port, config), rail.port.adapter);
    };
    std::vector<PortChoice> rails;
    // One network at a time: `first`'s, and then that of the first port left.
    for (PortChoice anchor = first; !left.empty() && rails.size() < most;) {
        std::stable_sort(left.begin(), left.end(), [&](const auto& one, const auto& other) {
            return nearness(one) < nearness(other);
        });
        for (auto rail = left.begin(); rail != left.end() && rails.size() < most;) {
            // The last port needs no probe: it has one place to go.
            if (merit(rail->port, config) == merit(anchor.port, config) &&
                (left.size() == 1 || meet(anchor, *rail, probe))) {
                rails.push_back(std::move(*rail));
                rail = left.erase(rail);
            } else {
                ++rail;
            }
        }
        if (!left.empty()) {
            anchor = *std::min_element(
                left.begin(), left.end(),
                [&](const auto& one, const auto& other) { return name(one) < name(other); });
        }
    }
    return rails;
}

}  // namespace ib_rma
