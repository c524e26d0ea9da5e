// One description of a survey, as JSON, from which the text is made too.
#include <algorithm>
#include <array>
#include <cctype>
#include <iomanip>
#include <nlohmann/json.hpp>

#include "base/counters.hpp"
#include "tools/info/survey.hpp"

namespace ib_rma::info {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::array kVerdicts{"ok", "warning", "FAILED"};
constexpr std::array kGidTypes{"IB", "RoCE v1", "RoCE v2"};

std::string verdict_on(const Survey& survey, const PortInfo& port) {
    if (!survey.choice) {
        return port.problem;
    }
    for (const PortVerdict& rejected : survey.choice->rejected) {
        if (rejected.port == port_name(port)) {
            const bool is_rail = std::ranges::count(survey.rails, rejected.port) != 0;
            return concat("not chosen: ", rejected.reason,
                          is_rail ? "; large transfers are striped over it too" : "");
        }
    }
    return survey.choice->rejected.empty()
               ? "chosen: the only port"
               : "chosen: the best usable port that the settings allow; the others say why";
}

std::string guid_text(uint64_t guid) {
    std::ostringstream text;
    text << std::hex << std::setfill('0');
    for (const int shift : {48, 32, 16, 0}) {
        text << std::setw(4) << static_cast<uint16_t>(guid >> shift) << (shift != 0 ? ":" : "");
    }
    return text.str();
}

// The names are those that ibv_devinfo prints.
Json describe(const Survey& survey, const PortInfo& port) {
    Json gids = Json::array();
    for (const GidEntry& gid : port.gids) {
        gids.push_back({{"index", gid.index},
                        {"gid", to_string(gid.gid)},
                        {"type", kGidTypes.at(static_cast<size_t>(gid.type))},
                        {"problem", gid.problem}});
    }
    return {{"hca_id", port.adapter},
            {"port", port.number},
            {"node_guid", guid_text(port.adapter_guid)},
            {"state", ibv_port_state_str(port.state)},
            {"link_layer", to_string(port.link_layer)},
            {"active_mtu", mtu_bytes(port.mtu)},
            {"port_lid", port.lid},
            {"sm_lid", port.sm_lid},
            {"megabits_per_second", port.megabits_per_second},
            {"numa_distance", port.distance},
            {"verdict", verdict_on(survey, port)},
            {"gids", gids}};
}

Json describe(const Survey& survey) {
    Json report = {{"version", PACKAGE_VERSION},
                   {"host", host_name()},
                   {"usable", survey.is_usable()},
                   {"ports", Json::array()}};
    for (const PortInfo& port : survey.inventory.ports) {
        report["ports"].push_back(describe(survey, port));
    }
    for (const Setting& setting : all_settings()) {
        const auto source = survey.sources.find(setting.name);
        report["settings"].push_back(
            {{"name", setting.name},
             {"value", setting.format(survey.settings)},
             {"default", setting.format(Settings{})},
             {"source", source != survey.sources.end() ? source->second : "default"},
             {"valid", setting.valid_values()},
             {"description", setting.description}});
    }
    for (const CounterInfo& counter : kCounters) {
        report["counters"].push_back(
            {{"name", counter.name}, {"description", counter.description}});
    }
    for (const Check& check : survey.checks) {
        report["checks"].push_back({{"name", check.name},
                                    {"verdict", kVerdicts.at(static_cast<size_t>(check.verdict))},
                                    {"text", check.text}});
    }
    return report;
}

std::string plain(const Json& value) {
    return value.is_string() ? value.get<std::string>() : value.dump();
}

// ibv_devinfo prints PORT_ACTIVE where libibverbs says active.
std::string state_text(std::string state) {
    std::ranges::transform(state, state.begin(),
                           [](unsigned char letter) { return std::toupper(letter); });
    return "PORT_" + state;
}

void print_port(std::ostream& out, const Json& port) {
    constexpr int kLabelWidth = 22;
    out << "hca_id " << plain(port["hca_id"]) << ", port " << port["port"] << '\n';
    out << "    " << std::setw(kLabelWidth) << "state" << state_text(plain(port["state"])) << '\n';
    for (const char* field : {"node_guid", "link_layer", "active_mtu", "port_lid", "sm_lid",
                              "megabits_per_second", "numa_distance", "verdict"}) {
        out << "    " << std::setw(kLabelWidth) << field << plain(port[field]) << '\n';
    }
    for (const Json& gid : port["gids"]) {
        out << "    " << std::setw(kLabelWidth) << concat("GID[", gid["index"].dump(), "]")
            << plain(gid["gid"]) << ", " << plain(gid["type"]) << (gid["problem"] == "" ? "" : ": ")
            << plain(gid["problem"]) << '\n';
    }
    out << '\n';
}

}  // namespace

std::string as_json(const Survey& survey) {
    return describe(survey).dump(2, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string as_text(const Survey& survey) {
    constexpr int kNameWidth = 47;
    constexpr int kValueWidth = 10;
    const Json report = describe(survey);
    std::ostringstream out;
    out << std::left;
    for (const Json& port : report["ports"]) {
        print_port(out, port);
    }
    const auto row = [&](const std::string& name, const std::string& value,
                         const std::string& initial, const std::string& source) {
        out << std::setw(kNameWidth) << name << std::setw(kValueWidth) << value << ' '
            << std::setw(kValueWidth) << initial << ' ' << source << '\n';
    };
    row("Setting", "Value", "Default", "From");
    for (const Json& setting : report["settings"]) {
        row(plain(setting["name"]), plain(setting["value"]), plain(setting["default"]),
            plain(setting["source"]));
    }
    out << '\n';
    for (const Json& check : report["checks"]) {
        out << std::setw(kValueWidth) << plain(check["verdict"]) << plain(check["name"]) << ": "
            << plain(check["text"]) << '\n';
    }
    out << '\n' << host_name() << (survey.is_usable() ? " can" : " cannot") << " run ib-rma.\n";
    if (survey.inventory.ports.empty()) {
        out << "A job on one node needs no adapter.\n";
    }
    return out.str();
}

}  // namespace ib_rma::info
