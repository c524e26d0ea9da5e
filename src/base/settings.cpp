#include "base/settings.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "base/error.hpp"
#include "base/text.hpp"

namespace ib_rma {
namespace {

using Kind = Setting::Kind;

template <auto Field>
constexpr Setting numeric(const char* name, const char* description, Kind kind, int64_t least,
                          int64_t most, std::string_view words = {}) {
    return {name,
            description,
            kind,
            least,
            most,
            words,
            [](const Settings& settings) { return static_cast<int64_t>(settings.*Field); },
            [](Settings& settings, int64_t value) {
                settings.*Field = static_cast<std::decay_t<decltype(settings.*Field)>>(value);
            }};
}

constexpr std::array kSettings{
#define VARIABLE(name) "MPIR_CVAR_CH4_IB_RMA_" #name
#define FLAG(field, name, initial, description) \
    numeric<&Settings::field>(VARIABLE(name), description, Kind::kFlag, 0, 1),
#define NUMBER(field, name, initial, least, most, description) \
    numeric<&Settings::field>(VARIABLE(name), description, Kind::kNumber, least, most),
#define SIZE(field, name, initial, least, most, description) \
    numeric<&Settings::field>(VARIABLE(name), description, Kind::kSize, least, most),
#define CHOICE(field, name, Enum, words, description) \
    numeric<&Settings::field>(VARIABLE(name), description, Kind::kChoice, 0, INT32_MAX, words),
#define TEXT(field, name, description) \
    Setting{VARIABLE(name), description, Kind::kText, 0, 0, {}, nullptr, nullptr, &Settings::field},
#include "base/settings.def"
};

constexpr std::string_view kUnits = "KMGT";

std::vector<std::string_view> split_words(std::string_view words) {
    std::vector<std::string_view> result;
    for (size_t start = 0; start <= words.size();) {
        const size_t end = std::min(words.find('|', start), words.size());
        result.push_back(words.substr(start, end - start));
        start = end + 1;
    }
    return result;
}

std::optional<int64_t> find_word(std::string_view words, std::string_view value) {
    const auto same = [](unsigned char a, unsigned char b) { return tolower(a) == tolower(b); };
    int64_t index = 0;
    for (const std::string_view word : split_words(words)) {
        if (std::ranges::equal(word, value, same)) {
            return index;
        }
        ++index;
    }
    return std::nullopt;
}

// Leaves what follows the digits in `text`.
std::optional<int64_t> take_integer(std::string_view& text) {
    const bool hexadecimal = text.starts_with("0x") || text.starts_with("0X");
    text.remove_prefix(hexadecimal ? 2 : 0);
    int64_t value = 0;
    const auto [end, error] =
        std::from_chars(text.data(), text.data() + text.size(), value, hexadecimal ? 16 : 10);
    text.remove_prefix(end - text.data());
    return error == std::errc() ? std::optional(value) : std::nullopt;
}

std::optional<int64_t> parse_size(std::string_view text) {
    const auto number = take_integer(text);
    const auto unit = find_word("|b|b|k|kb|kib|m|mb|mib|g|gb|gib|t|tb|tib", trim(text));
    int64_t bytes = 0;
    if (!number || !unit ||
        __builtin_mul_overflow(*number, int64_t{1} << (*unit / 3 * 10), &bytes)) {
        return std::nullopt;
    }
    return bytes;
}

std::optional<int64_t> parse_number(const Setting& setting, std::string_view text) {
    switch (setting.kind) {
        case Kind::kFlag: {
            const auto word = find_word("0|1|no|yes|false|true|off|on", text);
            return word ? std::optional(*word % 2) : std::nullopt;
        }
        case Kind::kSize:
            return parse_size(text);
        case Kind::kChoice:
            return find_word(setting.words, text);
        default: {
            const auto number = take_integer(text);
            return text.empty() ? number : std::nullopt;
        }
    }
}

std::string format_size(int64_t bytes) {
    size_t unit = 0;
    for (; unit < kUnits.size() && bytes != 0 && bytes % kKiB == 0; ++unit) {
        bytes /= kKiB;
    }
    return unit == 0 ? concat(bytes) : concat(bytes, kUnits[unit - 1]);
}

}  // namespace

void Setting::parse(Settings& settings, std::string_view value) const {
    const std::string_view trimmed = trim(value);
    if (kind == Kind::kText) {
        if (trimmed.size() <= kMaxText) {
            settings.*text = trimmed;
            return;
        }
    } else if (const auto number = parse_number(*this, trimmed);
               number && *number >= least && *number <= most) {
        store(settings, *number);
        return;
    }
    fail(name, "=", value, " is not valid: expected ", valid_values(), ".");
}

std::string Setting::format(const Settings& settings) const {
    switch (kind) {
        case Kind::kText:
            return settings.*text;
        case Kind::kChoice:
            return std::string(split_words(words).at(load(settings)));
        case Kind::kSize:
            return format_size(load(settings));
        default:
            return concat(load(settings));
    }
}

std::string Setting::valid_values() const {
    switch (kind) {
        case Kind::kFlag:
            return "0 or 1 (or no, yes, false, true, off, on)";
        case Kind::kNumber:
            return concat("a whole number from ", least, " to ", most);
        case Kind::kSize:
            return concat("a size in bytes from ", format_size(least), " to ", format_size(most),
                          " (K, M and G are powers of 1024)");
        case Kind::kChoice: {
            std::string list;
            for (const std::string_view word : split_words(words)) {
                list += concat(list.empty() ? "one of " : ", ", word);
            }
            return list;
        }
        default:
            return concat("at most ", kMaxText, " characters");
    }
}

std::span<const Setting> all_settings() {
    return kSettings;
}

}  // namespace ib_rma
