#include "base/settings_sources.hpp"

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <numeric>

#include "base/error.hpp"
#include "base/text.hpp"

namespace ib_rma {
namespace {

constexpr const char* kFileVariable = "MPIR_CVAR_CH4_IB_RMA_SETTINGS_FILE";
constexpr size_t kLargestFile = kMiB;
constexpr size_t kLongestName = 100;
constexpr size_t kMostNamed = 10;

std::string_view variable(const std::string& name) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing here changes the environment
    const char* value = std::getenv(name.c_str());
    return value != nullptr ? value : "";
}

// The fewest insertions, deletions and replacements that turn one into the other, in any case.
size_t edit_distance(std::string_view from, std::string_view to) {
    std::vector<size_t> row(to.size() + 1);
    std::iota(row.begin(), row.end(), 0);
    for (const unsigned char letter : from) {
        size_t diagonal = row[0]++;
        for (size_t i = 0; i < to.size(); ++i) {
            const size_t replaced = diagonal + (toupper(letter) == to[i] ? 0 : 1);
            diagonal = std::exchange(row[i + 1], std::min({replaced, row[i] + 1, row[i + 1] + 1}));
        }
    }
    return row.back();
}

// The letters to change, ignoring their case, and the variable that they make of `name`.
std::pair<size_t, std::string_view> nearest_variable(std::string_view name) {
    std::pair<size_t, std::string_view> nearest{edit_distance(name, kFileVariable), kFileVariable};
    for (const Setting& setting : all_settings()) {
        nearest = std::min(nearest, {edit_distance(name, setting.name), setting.name});
    }
    return nearest;
}

// `name` is `typed` with its prefix.
std::string not_a_setting(std::string_view typed, std::string_view name) {
    const auto [changes, nearest] = nearest_variable(name);
    const size_t letters = std::max(name.size(), nearest.size()) - kSettingPrefix.size();
    const bool is_mpichs = name.starts_with(lower_case(concat(kSettingPrefix, "MPIR_CVAR_")));
    return concat(typed, " is not a setting, and is ignored. ",
                  (changes == 0 && nearest == kFileVariable) || is_mpichs
                      ? "It belongs in the environment."
                  : 2 * changes <= letters ? concat("Did you mean ", nearest, "?")
                                           : "ib-rma-info lists the settings.");
}

// Takes away what a word processor or a web page leaves behind.
std::string plain_text(std::string_view text) {
    constexpr std::array<std::pair<std::string_view, std::string_view>, 9> kSame{{{"\uFEFF", ""},
                                                                                  {"\u200B", ""},
                                                                                  {"\u00A0", " "},
                                                                                  {"\u201C", "\""},
                                                                                  {"\u201D", "\""},
                                                                                  {"\u2018", "'"},
                                                                                  {"\u2019", "'"},
                                                                                  {"\r\n", "\n"},
                                                                                  {"\r", "\n"}}};
    std::string plain;
    while (!text.empty()) {
        const auto* found = std::ranges::find_if(
            kSame, [&](const auto& pair) { return text.starts_with(pair.first); });
        plain += found != kSame.end() ? found->second : text.substr(0, 1);
        text.remove_prefix(found != kSame.end() ? found->first.size() : 1);
    }
    return plain;
}

// Less its quotes and any comment. A path may contain a #.
std::string_view bare_value(std::string_view text, bool may_be_path) {
    if (const std::string_view quoted = trim(text);
        quoted.starts_with('"') || quoted.starts_with('\'')) {
        const size_t end = quoted.find(quoted[0], 1);
        const std::string_view rest =
            end != std::string_view::npos ? trim(quoted.substr(end + 1)) : "?";
        if (!rest.empty() && !rest.starts_with('#')) {
            fail("a value in quotes must end with the same quote.");
        }
        return quoted.substr(1, end - 1);
    }
    return trim(
        text.substr(0, may_be_path ? std::min(text.find(" #"), text.find("\t#")) : text.find('#')));
}

// Returns the setting that it gives, if any, and throws if the line is bad.
const Setting* read_line(std::string_view line, const std::string& file, Settings& settings,
                         std::string* warning) {
    const size_t equals = line.find('=');
    std::string name = lower_case(trim(line.substr(0, equals)));
    if (name.starts_with("export ") || name.starts_with("export\t")) {
        name = std::string(trim(std::string_view(name).substr(sizeof("export"))));
    }
    if (equals == std::string_view::npos || name.empty() || name.size() > kLongestName ||
        name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") != std::string::npos) {
        fail("expected NAME = VALUE, or a comment after #.");
    }
    std::ranges::replace(name, '-', '_');
    const std::string prefix = lower_case(kSettingPrefix);
    name.insert(0, name.starts_with(prefix) ? "" : prefix);
    for (const Setting& setting : all_settings()) {
        if (lower_case(setting.name) == name) {
            const std::string_view value =
                bare_value(line.substr(equals + 1), setting.kind == Setting::Kind::kText &&
                                                        setting.text != &Settings::adapter);
            setting.parse(settings, value.empty() ? setting.format(Settings()) : value);
            // Jobs start in any directory.
            if (setting.text == &Settings::tuning_file && !value.empty()) {
                setting.parse(settings,
                              (std::filesystem::absolute(file).parent_path() / settings.tuning_file)
                                  .string());
            }
            return &setting;
        }
    }
    if (warning != nullptr) {
        *warning = not_a_setting(trim(line.substr(0, equals)), name);
    }
    return nullptr;
}

std::string read_whole(const std::string& path) {
    if (path == "/dev/null") {
        return "";
    }
    std::error_code error;
    const uintmax_t size = std::filesystem::file_size(path, error);
    if (!error && size > kLargestFile) {
        fail(path, ": a settings file has at most 1 MiB.");
    }
    std::ifstream file;
    if (!error) {
        file.open(path, std::ios::binary);
        error.assign(file ? 0 : errno, std::generic_category());
    }
    if (error) {
        fail("the settings file ", path, " cannot be read on ", host_name(), ": ", error.message(),
             ".");
    }
    return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace

void LoadedSettings::read_text(std::string_view text, const std::string& file) {
    if (text.find('\0') != std::string_view::npos) {
        fail(file, ": is not UTF-8 text. Save it as that, and not as UTF-16.");
    }
    std::istringstream lines(plain_text(text));
    std::string faults;
    size_t fault_count = 0;
    int number = 0;
    for (std::string whole; fault_count < kMostNamed && std::getline(lines, whole);) {
        const std::string_view line = trim(whole);
        ++number;
        if (line.empty() || line.starts_with('#') || line.starts_with(';')) {
            continue;
        }
        const std::string place = file + ", line " + std::to_string(number);
        try {
            const Settings before = settings;
            std::string warning;
            if (const Setting* setting = read_line(
                    line, file, settings, warnings.size() < kMostNamed ? &warning : nullptr)) {
                const auto [source, is_new] = sources.emplace(setting->name, place);
                if (!is_new && setting->format(before) != setting->format(settings)) {
                    fail(setting->name, " has another value in ", source->second,
                         ". Keep one of the two.");
                }
            } else if (!warning.empty()) {
                warnings.push_back(concat(place, ": ", warning));
            }
        } catch (const Error& error) {
            faults += concat(fault_count++ != 0 ? "\n" : "", place, ": ", error.what());
        }
    }
    if (fault_count != 0) {
        throw Error(faults);
    }
}

void LoadedSettings::read_environment() {
    const auto read = [this](const Setting& setting, const std::string& name) {
        if (const std::string_view value = variable(name); !value.empty()) {
            setting.parse(settings, value);
            sources[setting.name] = "environment";
        }
    };
    // MPICH reads each of its control variables under these names; the last one set wins.
    constexpr std::array<std::string_view, 3> kPrefixes{"MPICH_", "MPIR_PARAM_", "MPIR_CVAR_"};
    for (const Setting& setting : all_settings()) {
        const auto stem = std::string_view(setting.name).substr(kPrefixes.back().size());
        if (stem.ends_with("_PROGRESS_TIMEOUT")) {
            read(setting, "MPIR_CVAR_PROGRESS_TIMEOUT");  // MPICH 5's name
        }
        for (const std::string_view prefix : kPrefixes) {
            read(setting, std::string(prefix).append(stem));
        }
    }
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
        const std::string_view assignment = *entry;
        const std::string_view name = assignment.substr(0, assignment.find('='));
        if (name.starts_with(kSettingPrefix) && name != nearest_variable(name).second) {
            warnings.push_back(not_a_setting(name, name));
        }
    }
}

LoadedSettings load_settings() {
    LoadedSettings loaded;
    const std::string named(trim(variable(kFileVariable)));
    const std::string path = named.empty() ? IB_RMA_SYSCONFDIR "/ib-rma.conf" : named;
    if (std::error_code ignored; !named.empty() || std::filesystem::exists(path, ignored)) {
        loaded.read_text(read_whole(path), path);
    }
    loaded.read_environment();
    return loaded;
}

}  // namespace ib_rma
