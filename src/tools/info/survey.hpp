#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/settings.hpp"
#include "verbs/port_choice.hpp"

namespace ib_rma::info {

struct Check {
    enum class Verdict { kGood, kWarning, kBad };

    std::string name;
    Verdict verdict;
    std::string text;  // with a remedy, unless the verdict is good
};

// What a rank would find on this node.
struct Survey {
    bool is_usable() const;

    Settings settings;
    std::map<std::string, std::string> sources;  // of the settings that were given
    Inventory inventory;
    std::optional<PortChoice> choice;
    std::vector<std::string> rails;  // the further ports that could be opened for striping
    std::vector<Check> checks;
};

Survey take_survey(bool with_self_test);

// Sends messages of each protocol to this very process, through the adapter. Throws Error.
std::string run_self_test();

// What a rank on this host waits for, in its own words. Throws Error.
std::string ask_rank(int pid);

std::string as_text(const Survey& survey);
std::string as_json(const Survey& survey);

}  // namespace ib_rma::info
