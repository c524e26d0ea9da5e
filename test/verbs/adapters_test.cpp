// The options that make softhca's adapters differ from each other.

#include <arpa/inet.h>
#include <endian.h>

#include <catch2/catch.hpp>

#include "rig.hpp"

using namespace rig;
using Catch::Contains;

namespace {

using Strings = std::vector<std::string>;

Strings gid_table(const Node& node) {
    Strings table;
    ibv_gid_entry entry{};
    while (ibv_query_gid_ex(node.context.get(), 1, table.size(), &entry, 0) == 0) {
        std::array<char, INET6_ADDRSTRLEN> text{};
        expect(entry.gid_index == table.size(), "numbering the GIDs");
        table.push_back(inet_ntop(AF_INET6, &entry.gid, text.data(), text.size()) +
                        std::string(entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? " v2" : ""));
    }
    return table;
}

// Whether a write gets from one adapter to another. A datagram must fare the same.
bool reaches(int from, int to, uint16_t pkey_index = 0) {
    Node here(kPage, from);
    Node there(kPage, to);
    const auto in_partition = [&](ibv_qp_attr& attributes) { attributes.pkey_index = pkey_index; };
    const Endpoint near(here, {.timeout = 1});
    const Endpoint far(there);
    near.connect(far.address(), in_partition);
    far.connect(near.address(), in_partition);
    const ibv_wc_status status = near.run(Work(IBV_WR_RDMA_WRITE, {}));
    CHECK((status == IBV_WC_SUCCESS || status == IBV_WC_RETRY_EXC_ERR));

    const Endpoint sender(here, {.type = IBV_QPT_UD});
    const Endpoint receiver(there, {.type = IBV_QPT_UD});
    sender.connect({}, in_partition);
    receiver.connect({}, in_partition);
    CHECK(datagram_arrives(sender, receiver) == (status == IBV_WC_SUCCESS));
    return status == IBV_WC_SUCCESS;
}

}  // namespace

TEST_CASE("adapters take their items of a list", "[.options][generic]") {
    const Setting three("SOFTHCA_ADAPTERS", "3");
    const Setting layers("SOFTHCA_LINK_LAYER", "roce,infiniband");
    const Setting speeds("SOFTHCA_SPEED", "10,25,200");
    const auto shape = [](int index) {
        const ibv_port_attr port = Node(kPage, index).port;
        return std::vector<int>{port.link_layer, port.active_width, port.active_speed};
    };
    CHECK(shape(0) == std::vector<int>{IBV_LINK_LAYER_ETHERNET, 2, 1});
    CHECK(shape(1) == std::vector<int>{IBV_LINK_LAYER_INFINIBAND, 1, 32});
    CHECK(shape(2) == std::vector<int>{IBV_LINK_LAYER_INFINIBAND, 2, 64});

    const Setting reversed("SOFTHCA_REVERSE_ADAPTERS", "1");
    const Setting sysfs("SOFTHCA_SYSFS", "/some,where");
    ibv_device** list = ibv_get_device_list(nullptr);
    CHECK(std::string(list[2]->ibdev_path) == "/some,where/softhca0");
    ibv_free_device_list(list);
    CHECK(Node(kPage, 0).port.link_layer == IBV_LINK_LAYER_ETHERNET);
}

TEST_CASE("a port that is not active is silent", "[.options]") {
    const Setting three("SOFTHCA_ADAPTERS", "3");
    const Setting roce("SOFTHCA_LINK_LAYER", "roce");
    const Setting states("SOFTHCA_PORT_STATE", "active,init,down");
    CHECK(Node(kPage, 1).port.state == IBV_PORT_INIT);
    CHECK(Node(kPage, 2).port.state == IBV_PORT_DOWN);
    CHECK(reaches(0, 0));
    CHECK_FALSE(reaches(0, 1));
    CHECK_FALSE(reaches(2, 0));
    CHECK_FALSE(reaches(2, 2));
}

TEST_CASE("an adapter has several ports", "[.options]") {
    const Setting ports("SOFTHCA_PORTS", "3");
    const Setting states("SOFTHCA_PORT_STATE", "down:active");
    const Node node;
    ibv_device_attr device{};
    ibv_query_device(node.context.get(), &device);
    CHECK(device.phys_port_cnt == 3);
    CHECK((node.port.state == IBV_PORT_DOWN && node.port.lid == 0));
    ibv_port_attr second{};
    ibv_port_attr third{};
    ibv_query_port(node.context.get(), 2, &second);
    ibv_query_port(node.context.get(), 3, &third);
    CHECK((third.state == IBV_PORT_ACTIVE && second.lid != 0 && third.lid != second.lid));
}

TEST_CASE("partition keys are listed and enforced", "[.options]") {
    const Setting two("SOFTHCA_ADAPTERS", "2");
    const Setting pkeys("SOFTHCA_PKEYS", "0x7fff:0x8002,0x7fff:0x8003");
    CHECK(ibv_get_pkey_index(Node().context.get(), 1, htobe16(0x8002)) == 1);
    CHECK(reaches(0, 0, 1));
    CHECK_FALSE(reaches(0, 0, 0));
    CHECK_FALSE(reaches(0, 1, 1));
}

TEST_CASE("GID tables differ", "[.options]") {
    const Setting three("SOFTHCA_ADAPTERS", "3");
    const Setting roce("SOFTHCA_LINK_LAYER", "roce");
    const Setting tables("SOFTHCA_GIDS", "usual,reversed,ipv6");
    CHECK(gid_table(Node(kPage, 1)) == Strings{"::ffff:198.18.0.5 v2", "::ffff:198.18.0.5",
                                               "fe80::250:c4ff:fe00:5 v2",
                                               "fe80::250:c4ff:fe00:5"});
    CHECK(gid_table(Node(kPage, 2)) == Strings{"fe80::250:c4ff:fe00:9", "fe80::250:c4ff:fe00:9 v2",
                                               "2001:db8::250:c4ff:fe00:9",
                                               "2001:db8::250:c4ff:fe00:9 v2"});
    CHECK(reaches(1, 1));
    CHECK(reaches(2, 2));
}

TEST_CASE("subnets are separate networks", "[.options]") {
    const Setting three("SOFTHCA_ADAPTERS", "3");
    const Setting subnets("SOFTHCA_SUBNET", "0,7");
    CHECK(gid_table(Node(kPage, 1)) == Strings{"fe80::7:250:c4ff:fe00:5"});
    const Setting layer("SOFTHCA_LINK_LAYER", GENERATE("infiniband", "roce"));
    CHECK(reaches(1, 2));
    CHECK_FALSE(reaches(0, 1));
    CHECK_FALSE(reaches(1, 0));
}

TEST_CASE("the counter of bytes has the payload that arrived", "[.options]") {
    const Setting stats("SOFTHCA_STATS", "1");
    const Setting adversary("SOFTHCA_ADVERSARIAL", GENERATE("", "3"));
    const std::string text = messages_of([] {
        Pair pair;
        for (int round = 0; round < 10; ++round) {
            pair.near.run(Work(IBV_WR_RDMA_WRITE, {pair.here.sge(0, 1000)}).at(pair.target));
            pair.near.run(Work(IBV_WR_RDMA_READ, {pair.here.sge(0, 24)}).at(pair.target));
        }
        pair.near.run(Work(IBV_WR_RDMA_WRITE, {pair.here.sge(0, 8)}));  // with no key
    });
    CHECK_THAT(text, Contains(" bytes=10240\n") && Contains(" bytes=0\n"));
}
