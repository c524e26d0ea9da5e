#include "verbs/port_choice.hpp"

#include <arpa/inet.h>
#include <unistd.h>

#include <algorithm>
#include <catch2/catch.hpp>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>

#include "support/fake_job.hpp"
#include "verbs/port_probe.hpp"
#include "verbs/rails.hpp"
#include "verbs/subnet.hpp"

namespace ib_rma {
namespace {

using Catch::Contains;

GidEntry gid(int index, const char* text, GidType type = GidType::kRoceV2) {
    GidEntry entry{index, {}, type, ""};
    REQUIRE(inet_pton(AF_INET6, text, entry.gid.data()) == 1);
    entry.subnet = subnet_of(entry.gid);
    return entry;
}

PortInfo infiniband(const char* adapter, int number, uint32_t gigabits) {
    PortInfo port;
    port.adapter = adapter;
    port.number = number;
    port.state = IBV_PORT_ACTIVE;
    port.megabits_per_second = gigabits * 1000;
    port.lid = 7;
    port.mtu = IBV_MTU_4096;
    port.gids = {gid(0, "fe80::2:c903:1:1", GidType::kInfiniBand)};
    port.pkeys = {0xffff};
    return port;
}

PortInfo ethernet(const char* adapter, int number, uint32_t gigabits) {
    PortInfo port = infiniband(adapter, number, gigabits);
    port.link_layer = LinkLayer::kEthernet;
    port.lid = 0;
    port.gids = {gid(0, "fe80::1"), gid(1, "::ffff:192.0.2.1")};
    return port;
}

template <class Change>
PortInfo changed(PortInfo port, Change change) {
    change(port);
    return port;
}

PortChoice choose(std::vector<PortInfo> ports, const AdapterConfig& config = {}) {
    return choose_port({std::move(ports), ""}, config);
}

// The message of the refusal, prefixed by its type.
std::string refusal(const Inventory& inventory, const AdapterConfig& config = {}) {
    try {
        return "chose " + port_name(choose_port(inventory, config).port);
    } catch (const NoAdapter& error) {
        return concat("NoAdapter: ", error.what());
    } catch (const Error& error) {
        return concat("Error: ", error.what());
    }
}

std::string verdicts(const PortChoice& choice) {
    std::string text;
    for (const PortVerdict& verdict : choice.rejected) {
        text += verdict.port + " " + verdict.reason + "\n";
    }
    return text;
}

PortInfo on_subnet(uint8_t subnet, PortInfo port) {
    port.gids[0].gid[7] = subnet;
    port.gids[0].subnet = subnet_of(port.gids[0].gid);
    return port;
}

constexpr int kNear = 10;
constexpr int kFar = 32;

PortInfo placed(int distance, PortInfo port) {
    port.distance = distance;
    return port;
}

// The first choice, then the rails.
std::string rails(const std::vector<PortInfo>& ports, const AdapterConfig& config = {},
                  size_t most = 8) {
    const PortChoice first = choose(ports, config);
    std::string names = port_name(first.port);
    for (const PortChoice& rail : choose_rails({ports, ""}, config, first, most)) {
        names += " " + port_name(rail.port);
    }
    return names;
}

TEST_CASE("the best port is chosen in whatever order ports are listed", "[verbs]") {
    std::vector<PortInfo> ports{
        changed(infiniband("a", 1, 400), [](auto& port) { port.state = IBV_PORT_DOWN; }),
        changed(ethernet("b", 1, 400), [](auto& port) { port.transport = IBV_TRANSPORT_IWARP; }),
        ethernet("c", 1, 100),
        infiniband("d", 1, 56),
        infiniband("d", 2, 100),
        infiniband("e", 1, 100),
    };
    std::shuffle(ports.begin(), ports.end(), std::mt19937(GENERATE(range(0U, 10U))));
    const PortChoice choice = choose(ports);
    CHECK(port_name(choice.port) == "d:2");
    CHECK(choice.usable_adapters == 3);
    CHECK(verdicts(choice) ==
          "a:1 the link is down\n"
          "b:1 iWARP is not supported\n"
          "c:1 Ethernet, and no faster than d:2\n"
          "d:1 slower than d:2\n"
          "e:1 as good as d:2, and left to other ranks\n");
}

TEST_CASE("speed counts first, and a configured address breaks a tie", "[verbs]") {
    CHECK(choose({infiniband("a", 1, 40), ethernet("b", 1, 100)}).port.adapter == "b");
    const PortInfo bare = changed(ethernet("a", 1, 100), [](auto& port) { port.gids.pop_back(); });
    CHECK(choose({bare, ethernet("b", 1, 100)}).port.adapter == "b");
}

TEST_CASE("nearness only breaks ties, and within the lowest subnet", "[verbs]") {
    const PortInfo far = placed(kFar, infiniband("a", 1, 100));
    CHECK(
        verdicts(choose({far, infiniband("b", 1, 100), placed(kNear, infiniband("c", 1, 100))})) ==
        "a:1 farther from this process's CPUs than c:1\n"
        "b:1 farther from this process's CPUs than c:1\n");
    CHECK(choose({far, infiniband("b", 1, 100)}).port.adapter == "b");
    CHECK(verdicts(choose({far, placed(kNear, infiniband("b", 1, 56)),
                           placed(kNear, ethernet("c", 1, 100)),
                           placed(kNear, on_subnet(1, infiniband("0", 1, 100)))})) ==
          "0:1 has a higher subnet prefix than a:1\n"
          "b:1 slower than a:1\n"
          "c:1 Ethernet, and no faster than a:1\n");
    const PortInfo bare = changed(ethernet("a", 1, 100), [](auto& port) { port.gids.pop_back(); });
    CHECK(choose({placed(kNear, bare), ethernet("b", 1, 100)}).port.adapter == "b");
    CHECK(choose({ethernet("a", 1, 100), placed(kNear, ethernet("b", 1, 100))}).port.adapter ==
          "b");
}

TEST_CASE("RoCE ports are ordered by their subnets, whatever their names", "[verbs]") {
    const auto at = [](const char* adapter, const char* address) {
        return changed(ethernet(adapter, 1, 100),
                       [&](auto& port) { port.gids[1] = gid(1, address); });
    };
    CHECK(rails({at("a", "::ffff:203.0.113.1"), at("b", "::ffff:198.51.100.9"),
                 at("c", "::ffff:192.0.2.200")}) == "c:1 b:1 a:1");
    CHECK(rails({at("a", "::ffff:192.0.2.9"), at("b", "::ffff:192.0.2.1")}) == "a:1 b:1");
    // The loopback interface has this address, and a mask of 8 bits.
    CHECK(subnet_of(gid(0, "::ffff:127.0.0.1").gid) == 127U << 24);
}

// A sysfs of the test's own, which softhca's adapters are in.
class StagedSysfs {
public:
    StagedSysfs() = default;
    StagedSysfs(const StagedSysfs&) = delete;
    StagedSysfs& operator=(const StagedSysfs&) = delete;
    ~StagedSysfs() { std::filesystem::remove_all(root_); }

    std::filesystem::path adapter(int index) const {
        return root_ / concat("class/infiniband/softhca", index);
    }
    void write(const std::filesystem::path& file, const std::string& line) const {
        std::filesystem::create_directories((root_ / file).parent_path());
        std::ofstream(root_ / file) << line << '\n';
    }

private:
    std::filesystem::path root_ =
        std::filesystem::temp_directory_path() / concat("ib-rma-sysfs-", getpid());
    ScopedVariable variable_{"SOFTHCA_SYSFS", (root_ / "class/infiniband").c_str()};
};

// No other adapter can be staged.
bool runs_on_softhca() {
    const Inventory plain = take_inventory();
    return !plain.ports.empty() && plain.ports[0].adapter == "softhca0";
}

// The numbers of the adapters that a rank opens: its first, then its rails.
std::string opened_by(int local_rank) {
    const ScopedVariable rank("MPI_LOCALRANKID", concat(local_rank).c_str());
    const Adapter first;
    const Rails further(first, {}, kMostFurtherRails, 0);
    std::string numbers(1, first.name().back());
    for (const auto& rail : further.adapters()) {
        numbers += rail->name().back();
    }
    return numbers;
}

TEST_CASE("an adapter's distance is the mean of those of the allowed CPUs", "[verbs]") {
    const StagedSysfs sysfs;
    const auto distance = [&](const std::vector<size_t>& cpus) {
        return distance_from(sysfs.adapter(0), cpus);
    };
    sysfs.write(sysfs.adapter(0) / "device/local_cpus", GENERATE("", "00,00000000", "0-3"));
    CHECK(distance({0}) == kUnknownDistance);
    sysfs.write(sysfs.adapter(0) / "device/local_cpus", "a0,00000001");
    CHECK(distance({}) == kUnknownDistance);
    CHECK(distance({0, 37, 39}) == 10);
    CHECK(distance({0, 1}) == 15);
    CHECK(distance({1, 36, 38, 40, 5000}) == 20);

    // Node 2 is on the adapter's socket, and node 10 on the other.
    sysfs.write(sysfs.adapter(0) / "device/numa_node", "8");
    sysfs.write("devices/system/node/node8/distance", "12 10 32");
    sysfs.write("devices/system/node/node2/cpumap", "00,00000002");
    sysfs.write("devices/system/node/node10/cpumap", "00,00000004");
    CHECK(std::tuple(distance({0}), distance({1}), distance({2})) == std::tuple(10, 12, 32));
}

TEST_CASE("the inventory reads each adapter's CPUs from sysfs", "[verbs]") {
    if (!runs_on_softhca()) {
        return;
    }
    const StagedSysfs sysfs;
    sysfs.write(sysfs.adapter(0) / "device/local_cpus", "1," + std::string(4096, '0'));
    sysfs.write(sysfs.adapter(2) / "device/local_cpus", std::string(4096, 'f'));
    const ScopedVariable adapters("SOFTHCA_ADAPTERS", "3");
    CHECK(opened_by(GENERATE(0, 1)) == "210");
}

TEST_CASE("RoCE takes the traffic class that is configured for the port", "[verbs]") {
    if (!runs_on_softhca()) {
        return;
    }
    const StagedSysfs sysfs;
    const ScopedVariable roce("SOFTHCA_LINK_LAYER", "roce");
    const ScopedVariable ports("SOFTHCA_PORTS", "2");
    const auto traffic_class = [](int port, int setting = -1) -> int {
        return choose_port(take_inventory(), {"", port, -1, 0, 0, setting}).traffic_class;
    };
    const auto of_driver = sysfs.adapter(0) / "tc/2/traffic_class";
    const char* of_rdma_cm = "kernel/config/rdma_cm/softhca0/ports/2/default_roce_tos";
    sysfs.write(of_rdma_cm, "0");
    sysfs.write(of_driver, GENERATE("", "Global tclass=256", "dst_ip=192.0.2.1,tclass=8"));
    CHECK(traffic_class(2) == 106);
    sysfs.write(of_rdma_cm, "162");
    CHECK(traffic_class(2) == 162);
    sysfs.write(of_driver, "Global tclass=0\ndst_ip=192.0.2.1,tclass=8");
    CHECK(traffic_class(2) == 0);
    sysfs.write(of_driver, "Global tclass=186");
    CHECK(std::tuple(traffic_class(2), traffic_class(1), traffic_class(2, 40)) ==
          std::tuple(186, 106, 40));
    const ScopedVariable infiniband("SOFTHCA_LINK_LAYER", "infiniband");
    CHECK(traffic_class(2) == 0);
}

TEST_CASE("a socket's ranks spread evenly over its adapters", "[verbs]") {
    const size_t near = GENERATE(2, 4);
    const size_t stride = GENERATE(1, 2, 4, 8);
    Inventory inventory{{placed(kFar, infiniband("far", 1, 100))}, ""};
    for (size_t index = 0; index < near; ++index) {
        inventory.ports.push_back(placed(kNear, infiniband(concat("near", index).c_str(), 1, 100)));
    }
    const size_t each = GENERATE(1, 8);
    std::map<std::string, size_t> ranks;
    for (size_t index = 0; index < near * each; ++index) {
        inventory.local_number = index * stride + stride - 1;
        ++ranks[choose_port(inventory, {}).port.adapter];
    }
    for (size_t index = 0; index < near; ++index) {
        CHECK(ranks[concat("near", index)] == each);
    }
}

TEST_CASE("the subnet manager tells fabrics apart, before nearness and names", "[verbs]") {
    const auto under = [](uint16_t sm_lid, const char* adapter, int distance) {
        return changed(placed(distance, infiniband(adapter, 1, 100)),
                       [&](auto& port) { port.sm_lid = sm_lid; });
    };
    CHECK(verdicts(choose({under(9, "a", kNear), under(4, "b", kFar)})) ==
          "a:1 has a subnet manager with a higher LID than b:1\n");
    CHECK(rails({under(9, "a", kFar), under(4, "b", kFar), under(9, "c", kNear),
                 under(4, "d", kFar)}) == "b:1 d:1 c:1 a:1");
}

TEST_CASE("a probe gets from a port to itself", "[verbs]") {
    const PortChoice port = choose_port(take_inventory(), {});
    CHECK(datagram_arrives(port, port));
}

TEST_CASE("ranks and their rails stay on fabrics that meet", "[verbs]") {
    if (!runs_on_softhca()) {
        return;
    }
    const ScopedVariable adapters("SOFTHCA_ADAPTERS", "4");
    const ScopedVariable prefix("SOFTHCA_DEFAULT_PREFIX", "1");
    const auto ranks = [] { return opened_by(0) + " " + opened_by(1) + " " + opened_by(2); };
    SECTION("one fabric") {
        const ScopedVariable layer("SOFTHCA_LINK_LAYER", GENERATE("infiniband", "roce"));
        CHECK(ranks() == "0123 1230 2301");
    }
    SECTION("two, with subnet managers that differ") {
        const ScopedVariable subnets("SOFTHCA_SUBNET", "1,0,1,0");
        const ScopedVariable managers("SOFTHCA_SM_LID", "7,3,7,3");
        CHECK(ranks() == "1320 3102 3102");
    }
    SECTION("two that look alike") {
        const ScopedVariable subnets("SOFTHCA_SUBNET", "0,1,0,1");
        CHECK(ranks() == "0213 2031 2031");
    }
    SECTION("four that look alike, of which the last is near") {
        const StagedSysfs sysfs;
        sysfs.write(sysfs.adapter(3) / "device/local_cpus", std::string(4096, 'f'));
        const ScopedVariable subnets("SOFTHCA_SUBNET", "0,1,2,3");
        CHECK(opened_by(1) == "0123");
        CHECK_THAT(verdicts(choose_port(take_inventory(), {}, datagram_arrives)),
                   Contains("softhca3:1 a datagram from softhca0:1 did not reach it"));
    }
}

TEST_CASE("rails are the best like ports of other adapters, by network and distance", "[verbs]") {
    std::vector<PortInfo> ports{
        infiniband("a", 1, 100),
        infiniband("a", 2, 100),
        on_subnet(3, infiniband("b", 1, 100)),
        on_subnet(2, infiniband("b", 2, 100)),
        on_subnet(1, infiniband("c", 1, 100)),
        placed(kNear, on_subnet(1, infiniband("d", 1, 100))),
        on_subnet(1, infiniband("d", 2, 100)),
        infiniband("e", 1, 56),
        ethernet("f", 1, 100),
        changed(infiniband("g", 1, 100), [](auto& port) { port.state = IBV_PORT_DOWN; }),
    };
    std::shuffle(ports.begin(), ports.end(), std::mt19937(GENERATE(range(0U, 5U))));
    CHECK(rails(ports) == "a:1 d:1 c:1 b:2");
    CHECK(rails(ports, {}, 1) == "a:1 d:1");
    CHECK(rails(ports, {}, 0) == "a:1");
    CHECK(rails(ports, {"", 2}) == "a:2 d:2 b:2");
    CHECK(rails(ports, {"a"}) == "a:1");
}

TEST_CASE("rails share the first port's protocol, and obey the settings", "[verbs]") {
    const PortInfo ipv6 = changed(ethernet("b", 1, 100), [](auto& port) { port.gids.pop_back(); });
    const std::vector roce{ethernet("a", 1, 100), ipv6, ethernet("c", 1, 100)};
    CHECK(rails(roce) == "a:1 c:1");
    CHECK(rails(roce, {"", 0, 0}) == "a:1 b:1 c:1");

    Inventory inventory{{infiniband("a", 1, 100), infiniband("b", 1, 100), infiniband("c", 1, 100)},
                        ""};
    inventory.ports[0].pkeys = {0x8002};
    inventory.ports[2].pkeys = {0xffff, 0x8002};
    const AdapterConfig config{"", 0, -1, 2, 5, 40};
    const auto found = choose_rails(inventory, config, choose_port(inventory, config), 8);
    REQUIRE(found.size() == 1);
    CHECK(found[0].port.adapter == "c");
    CHECK(found[0].pkey_index == 1);
    CHECK(found[0].service_level == 5);
    CHECK(found[0].traffic_class == 40);
}

TEST_CASE("GIDs are preferred by kind and value, not by index", "[verbs]") {
    PortInfo port = ethernet("a", 1, 25);
    port.gids = {gid(9, "::ffff:192.0.2.1"),   gid(8, "::ffff:198.51.100.1"),
                 gid(7, "2001:db8::1"),        gid(6, "fe80::1"),
                 gid(5, "::ffff:169.254.0.9"), gid(4, "::ffff:192.0.2.1", GidType::kRoceV1)};
    std::reverse(port.gids.begin(), port.gids.end());
    for (auto best = port.gids.rbegin(); best != port.gids.rend(); ++best) {
        const PortChoice choice = choose({port});
        CHECK(choice.gid.index == best->index);
        CHECK(choice.traffic_class == (best->type == GidType::kRoceV2 ? 106 : 0));
        best->problem = "ibv_create_ah: No such device";
    }
    CHECK_THAT(refusal({{port}, ""}), Contains("no GID works") && Contains("No such device"));
}

TEST_CASE("a partition is chosen by full membership, at any index", "[verbs]") {
    PortInfo port = infiniband("a", 1, 100);
    port.pkeys = {0x7fff, 0x8000, 0x8012, 0x8005, 0};
    CHECK(choose({port}).pkey_index == 3);
    AdapterConfig config;
    config.pkey = GENERATE(0x12, 0x8012);
    CHECK(choose({port}, config).pkey_index == 2);
    port.pkeys.push_back(0xffff);
    CHECK(choose({port}).pkey_index == 5);
    port.pkeys = {0x7fff, 0x8000};
    CHECK_THAT(refusal({{port}, ""}), Contains("not a full member"));
}

TEST_CASE("settings override the choice, or are refused with the valid values", "[verbs]") {
    const Inventory inventory{
        {infiniband("fast", 1, 200), ethernet("slow", 1, 10), ethernet("slow", 2, 10),
         changed(infiniband("idle", 1, 200), [](auto& port) { port.state = IBV_PORT_INIT; })},
        ""};
    AdapterConfig config;
    const auto refused = [](const std::string& setting) {
        return Catch::StartsWith("Error: MPIR_CVAR_CH4_IB_RMA_" + setting);
    };

    SECTION("all of them") {
        const PortChoice choice = choose_port(inventory, {"slow", 2, 0, 0xffff, 5, 0});
        CHECK(port_name(choice.port) == "slow:2");
        CHECK(choice.gid.index == 0);
        CHECK(choice.service_level == 5);
        CHECK(choice.traffic_class == 0);
        CHECK(choice.usable_adapters == 2);
        CHECK_THAT(verdicts(choice), Contains("fast:1 excluded by MPIR_CVAR_CH4_IB_RMA_ADAPTER"));
    }
    SECTION("adapter") {
        config.adapter = GENERATE("typo", "idle");
        CHECK_THAT(refusal(inventory, config), refused("ADAPTER=" + config.adapter) &&
                                                   Contains("Valid values: fast") &&
                                                   Contains("idle:1: the link is up but not"));
        CHECK_THAT(refusal({}, config), refused("ADAPTER") && Contains("Valid values: none"));
    }
    SECTION("port") {
        config.port = 3;
        CHECK_THAT(refusal(inventory, config), refused("PORT=3") && Contains("2 for slow:2"));
    }
    SECTION("GID") {
        config.gid_index = 2;
        CHECK_THAT(refusal(inventory, config),
                   refused("GID_INDEX=2") && Contains("1 (::ffff:192.0.2.1, RoCE v2)"));
    }
    SECTION("partition") {
        config.pkey = GENERATE(0x8000, 0x8001);
        CHECK_THAT(refusal(inventory, config), refused("PKEY=0x800") && Contains("0xffff for"));
    }
    SECTION("service level") {
        config.service_level = 16;
        CHECK_THAT(refusal(inventory, config), refused("SERVICE_LEVEL=16") && Contains("0 to 15"));
    }
    SECTION("traffic class") {
        config.traffic_class = 256;
        CHECK_THAT(refusal(inventory, config), refused("TRAFFIC_CLASS=256") && Contains("to 255"));
    }
}

TEST_CASE("a host without a usable port says what was sought and found", "[verbs]") {
    const auto no_adapter = [](const std::string& found) {
        return [=](const std::string& text) {
            CHECK_THAT(text, Catch::StartsWith("NoAdapter") && Contains(host_name()) &&
                                 Contains("active InfiniBand or RoCE port") && Contains(found) &&
                                 Contains("ibv_devinfo"));
        };
    };
    no_adapter("lists no adapter")(refusal({}));
    no_adapter("no kernel")(refusal({{}, "no kernel"}));
    no_adapter("a:1: no LID")(
        refusal({{changed(infiniband("a", 1, 100), [](auto& port) { port.lid = 0; })}, ""}));
    no_adapter("IP address")(
        refusal({{changed(ethernet("a", 1, 100), [](auto& port) { port.gids.clear(); })}, ""}));
}

TEST_CASE("a global route is used on RoCE, between subnets and on demand", "[verbs]") {
    const PortAddress local = choose({infiniband("a", 1, 100)}).address();
    PortAddress remote = local;
    remote.gid[15] = 2;
    CHECK_FALSE(needs_global_route(local, remote));
    remote.gid[7] = 1;
    CHECK(needs_global_route(local, remote));

    const PortAddress demanding = choose({changed(infiniband("a", 1, 100), [](auto& port) {
                                      port.needs_global_route = true;
                                  })}).address();
    CHECK(needs_global_route(local, demanding));
    CHECK(needs_global_route(demanding, local));

    const PortAddress roce = choose({ethernet("a", 1, 100)}).address();
    CHECK(needs_global_route(roce, roce));
    CHECK_THROWS_WITH(check_reachable(local, roce),
                      Contains("InfiniBand, LID 7") && Contains("RoCE v2 over IPv4"));
}

}  // namespace
}  // namespace ib_rma
