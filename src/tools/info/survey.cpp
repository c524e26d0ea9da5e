#include "tools/info/survey.hpp"

#include <algorithm>

#include "base/settings_sources.hpp"
#include "endpoint/fabric.hpp"
#include "transport/choice.hpp"
#include "tuning/selector.hpp"
#include "verbs/memlock.hpp"
#include "verbs/port_probe.hpp"

namespace ib_rma::info {
namespace {

using Verdict = Check::Verdict;

// `body` returns a check's verdict and text, or throws the text of a bad one.
template <class Body>
bool check(Survey& survey, const char* name, Body body) {
    try {
        auto [verdict, text] = body();
        survey.checks.push_back({name, verdict, std::move(text)});
        return true;
    } catch (const std::exception& error) {
        survey.checks.push_back({name, Verdict::kBad, error.what()});
        return false;
    }
}

std::pair<Verdict, std::string> good(std::string text) {
    return {Verdict::kGood, std::move(text)};
}

std::pair<Verdict, std::string> check_settings(Survey& survey) {
    const LoadedSettings loaded = load_settings();
    survey.settings = loaded.settings;
    survey.sources = loaded.sources;
    const Selector reads_tuning_file(survey.settings);
    std::string warnings;
    for (const std::string& warning : loaded.warnings) {
        warnings += (warnings.empty() ? "" : " ") + warning;
    }
    return warnings.empty() ? good("all are valid") : std::pair(Verdict::kWarning, warnings);
}

std::pair<Verdict, std::string> check_adapter_list(const Survey& survey, const PortChoice& choice) {
    AdapterConfig config = adapter_config(survey.settings);
    if (const auto absent = absent_adapters(survey.inventory, config); !absent.empty()) {
        return {Verdict::kWarning,
                concat("ADAPTER names ", absent.front(), ", which this host lacks")};
    }
    config.adapter.clear();
    if (survey.rails.empty() && survey.settings.rails > 1) {
        if (const auto others = choose_rails(survey.inventory, config, choice, 1);
            !others.empty()) {
            return {Verdict::kWarning,
                    concat("nothing is striped, since ADAPTER leaves out ",
                           others.front().port.adapter, ". If you want that, set RAILS=1")};
        }
    }
    return good(concat("large transfers use ", survey.rails.size() + 1,
                       survey.rails.empty() ? " adapter" : " adapters"));
}

std::pair<Verdict, std::string> check_memlock() {
    // Below this, the buffers of an ordinary application would soon have to be copied.
    constexpr size_t kAmple = kGiB;
    const size_t limit = memlock_limit();
    if (limit >= kAmple) {
        return good(limit == SIZE_MAX ? "no limit" : concat(limit / kKiB, " KiB"));
    }
    return {Verdict::kWarning, "large messages will be copied. " + memlock_advice(kAmple) + "."};
}

std::pair<Verdict, std::string> check_cache(const RegistrationCache& cache) {
    if (cache.caching()) {
        return good("userfaultfd reports released pages");
    }
    const std::string& cause = cache.why_not_caching();
    return {Verdict::kWarning,
            concat("large buffers will be copied or registered for each use: ", cause,
                   cause.starts_with("this kernel's userfaultfd")
                       ? "; use Linux 5.11 or later, built with CONFIG_HAVE_ARCH_USERFAULTFD_WP"
                       : "")};
}

std::pair<Verdict, std::string> check_dc(const Adapter& adapter) {
    const auto transport = choose_transport(adapter, TransportChoice::kAuto);
    if (!transport->dc_failure.empty()) {
        return {Verdict::kWarning,
                concat(transport->dc_failure, ". Every peer will need an RC queue pair")};
    }
    return good(transport->has_dc()
                    ? "passed its self-test"
                    : "the adapter has none, so every peer will need an RC queue pair");
}

}  // namespace

bool Survey::is_usable() const {
    return std::ranges::find(checks, Verdict::kBad, &Check::verdict) == checks.end();
}

Survey take_survey(bool with_self_test) {
    Survey survey;
    check(survey, "settings", [&] { return check_settings(survey); });
    survey.inventory = take_inventory();
    const bool has_port = check(survey, "port", [&] {
        survey.choice =
            choose_port(survey.inventory, adapter_config(survey.settings), datagram_arrives);
        const PortChoice& choice = *survey.choice;
        return good(concat(port_name(choice.port), " with GID index ", choice.gid.index,
                           choice.port.link_layer == LinkLayer::kEthernet
                               ? concat(" and traffic class ", int{choice.traffic_class})
                               : ""));
    });
    check(survey, "memlock", check_memlock);

    std::optional<Fabric> fabric;
    if (!has_port || !check(survey, "start-up", [&] {
            return good(fabric.emplace(survey.settings, Job{}).adapter().describe());
        })) {
        return survey;
    }
    for (const auto& rail : fabric->rails().adapters()) {
        survey.rails.push_back(port_name(rail->choice().port));
    }
    if (!survey.settings.adapter.empty()) {
        check(survey, "adapters",
              [&] { return check_adapter_list(survey, fabric->adapter().choice()); });
    }
    check(survey, "transport", [&] {
        const std::string fallback_reason = fabric->fallback_reason();
        return fallback_reason.empty()
                   ? good(fabric->transport_name())
                   : std::pair(Verdict::kWarning,
                               concat(fabric->transport_name(), ", since ", fallback_reason));
    });
    if (std::string_view(fabric->transport_name()) == "mlx5") {
        check(survey, "DC", [&] { return check_dc(fabric->adapter()); });
    }
    check(survey, "registration cache", [&] { return check_cache(fabric->cache()); });
    fabric.reset();
    if (with_self_test && survey.is_usable()) {
        check(survey, "self-test", [] { return good(run_self_test()); });
    }
    return survey;
}

}  // namespace ib_rma::info
