#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace softhca {

constexpr unsigned kMaxHosts = 1024;
constexpr unsigned kMaxAdapters = 8;
constexpr unsigned kMaxPorts = 4;

enum class LinkLayer : uint8_t { InfiniBand, Roce };

struct PortConfig {
    LinkLayer link_layer = LinkLayer::InfiniBand;
    ibv_mtu mtu = IBV_MTU_4096;
    uint32_t max_msg_size = 1U << 30;
    std::vector<uint16_t> pkeys{0xffff};
};

struct AdapterConfig {
    unsigned host = 0;
    unsigned index = 0;
    std::vector<PortConfig> ports{1};
    uint32_t max_inline = 256;
    bool srq = true;
    bool atomics = true;
    bool data_in_order = true;
    bool adversarial = false;
    uint64_t seed = 0;
    double ud_loss = 0;
    bool stats = false;
    bool ignore_memlock = false;
};

// What the options describe: `count` adapters that are all like `model`.
struct Settings {
    unsigned count = 1;
    AdapterConfig model;
};

// A launcher option. The launcher hands it to the library as an environment variable.
struct Option {
    const char* name;
    const char* value_name;  // null for a flag
    const char* help;
    void (*apply)(Settings&, std::string_view value);  // throws a Refusal that says what is valid

    std::string variable() const;
};

std::span<const Option> options();

// The adapters that the environment describes. Throws a Refusal that names a bad variable.
std::vector<AdapterConfig> configured_adapters();

bool verbose();

constexpr uint32_t mtu_bytes(ibv_mtu mtu) {
    return 128U << mtu;
}

}  // namespace softhca
