#include "softhca/config.hpp"

#include <array>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <limits>

#include "softhca/report.hpp"

namespace softhca {
namespace {

using Text = std::string_view;

template <typename Number>
bool parse(Text text, Number& number) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    return error == std::errc{} && end == text.data() + text.size();
}

uint64_t integer(Text text, uint64_t least, uint64_t most) {
    uint64_t number = 0;
    if (!parse(text, number) || number < least || number > most) {
        throw Refusal(EINVAL, "expected an integer from " + std::to_string(least) + " to " +
                                  std::to_string(most));
    }
    return number;
}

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

// Applied in this order, so a later option overrides an earlier one.
constexpr std::array kOptions{
    Option{"link-layer", "LAYER", "infiniband (default) or roce",
           [](Settings& s, Text text) { s.model.ports[0].link_layer = link_layer(text); }},
    Option{"mtu", "BYTES", "Active MTU: 256, 512, 1024, 2048 or 4096 (default)",
           [](Settings& s, Text text) { s.model.ports[0].mtu = mtu(text); }},
    Option{"max-msg-size", "BYTES", "Largest message, max_msg_sz (default 1073741824)",
           [](Settings& s, Text text) {
               s.model.ports[0].max_msg_size = integer(text, 4096, 1U << 31);
           }},
    Option{"max-inline", "BYTES", "Most inline data a queue pair may ask for (default 256)",
           [](Settings& s, Text text) { s.model.max_inline = integer(text, 0, 4096); }},
    Option{"no-srq", nullptr, "Offer no shared receive queues",
           [](Settings& s, Text text) { s.model.srq = !flag(text); }},
    Option{"no-atomics", nullptr, "Offer no atomic operations",
           [](Settings& s, Text text) { s.model.atomics = !flag(text); }},
    Option{"no-data-in-order", nullptr, "Do not promise that a write's bytes land in order",
           [](Settings& s, Text text) { s.model.data_in_order = !flag(text); }},
    Option{"ignore-memlock", nullptr, "Let registrations exceed 'ulimit -l'; nothing is pinned",
           [](Settings& s, Text text) { s.model.ignore_memlock = flag(text); }},
    Option{"adversarial", "SEED", "Delay and reorder whatever the verbs rules leave unordered",
           [](Settings& s, Text text) {
               s.model.seed = integer(text, 0, std::numeric_limits<uint64_t>::max());
               s.model.adversarial = true;
               s.model.data_in_order = false;
           }},
    Option{"ud-loss", "RATE", "Share of datagrams to lose, from 0 (default) to 1",
           [](Settings& s, Text text) { s.model.ud_loss = probability(text); }},
    Option{"adapters", "COUNT", "Number of adapters (default 1)",
           [](Settings& s, Text text) { s.count = integer(text, 0, kMaxAdapters); }},
    Option{"no-adapter", nullptr, "Present a machine without adapters",
           [](Settings& s, Text text) { s.count = flag(text) ? 0 : s.count; }},
    Option{"host", "NUMBER",
           "Simulated host; each has adapters and addresses of its own (default 0)",
           [](Settings& s, Text text) { s.model.host = integer(text, 0, kMaxHosts - 1); }},
    Option{"stats", nullptr, "Print counters when a device is closed",
           [](Settings& s, Text text) { s.model.stats = flag(text); }},
    Option{"verbose", nullptr, "Say why each call or work request fails",
           [](Settings& /*unused*/, Text text) { flag(text); }},
};

}  // namespace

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
    Settings settings;
    for (const Option& option : kOptions) {
        const char* value = std::getenv(option.variable().c_str());
        if (value == nullptr || *value == '\0') {
            continue;
        }
        try {
            option.apply(settings, value);
        } catch (const Refusal& refusal) {
            throw Refusal(EINVAL, "bad value '" + std::string(value) + "' for --" + option.name +
                                      " (" + option.variable() + "): " + refusal.what());
        }
    }
    std::vector<AdapterConfig> adapters(settings.count, settings.model);
    for (unsigned index = 0; index < adapters.size(); ++index) {
        adapters[index].index = index;
    }
    return adapters;
}

bool verbose() {
    const char* value = std::getenv("SOFTHCA_VERBOSE");
    return value != nullptr && Text(value) == "1";
}

}  // namespace softhca
