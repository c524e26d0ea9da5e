#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ib_rma {

inline constexpr int64_t kKiB = 1024;
inline constexpr int64_t kMiB = 1024 * kKiB;
inline constexpr int64_t kGiB = 1024 * kMiB;

enum class Mode { kNative, kPointToPoint, kActiveMessages };
enum class TransportChoice { kAuto, kVerbs, kMlx5 };
enum class Yield { kAuto, kAlways, kNever };

struct Settings {
#define FLAG(field, name, initial, description) bool field = initial;
#define NUMBER(field, name, initial, least, most, description) int field = initial;
#define SIZE(field, name, initial, least, most, description) size_t field = initial;
#define CHOICE(field, name, Enum, words, description) Enum field{};
#define TEXT(field, name, description) std::string field;
#include "base/settings.def"
#undef FLAG
#undef NUMBER
#undef SIZE
#undef CHOICE
#undef TEXT
};

// One row of settings.def, for code that treats all settings alike.
struct Setting {
    enum class Kind { kFlag, kNumber, kSize, kChoice, kText };
    static constexpr size_t kMaxText = 510;  // with more, mpivars would not show the value

    // Throws an Error that names the variable and its valid values.
    void parse(Settings& settings, std::string_view value) const;
    // A form that parse accepts.
    std::string format(const Settings& settings) const;
    std::string valid_values() const;

    const char* name;
    const char* description;
    Kind kind;
    int64_t least = 0;
    int64_t most = 0;
    std::string_view words = {};
    int64_t (*load)(const Settings&) = nullptr;
    void (*store)(Settings&, int64_t) = nullptr;
    std::string Settings::*text = nullptr;
};

inline constexpr std::string_view kSettingPrefix = "MPIR_CVAR_CH4_IB_RMA_";

std::span<const Setting> all_settings();

}  // namespace ib_rma
