// Where settings come from: the site's file, and then the environment.
#pragma once

#include <map>

#include "base/settings.hpp"

namespace ib_rma {

struct LoadedSettings {
    // These throw an Error that names the line or the variable.
    void read_text(std::string_view text, const std::string& file);
    void read_environment();

    Settings settings;
    std::map<std::string, std::string> sources;  // by name, of those that were given
    std::vector<std::string> warnings;           // about names that are no setting's
};

LoadedSettings load_settings();

}  // namespace ib_rma
