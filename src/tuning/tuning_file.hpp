// Reads tuning files. docs/tuning.md describes the format, which every later release must read.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "tuning/json.hpp"
#include "tuning/quadtree.hpp"

namespace ib_rma::tuning {

inline constexpr std::string_view kFormatName = "ib-rma-tuning";
inline constexpr int kFormatVersion = 1;
inline constexpr size_t kMaxFileSize = size_t{16} << 20;
// Up to here, a program that holds JSON's numbers as doubles changes none.
inline constexpr uint64_t kLargestNumber = (uint64_t{1} << 53) - 1;

// One T, or none, for each collective.
template <class T>
class ByCollective {
public:
    std::optional<T>& operator[](Collective collective) {
        return values_[static_cast<size_t>(collective)];
    }
    const std::optional<T>& operator[](Collective collective) const {
        return values_[static_cast<size_t>(collective)];
    }
    // Calls action(collective, value) for each that has one.
    template <class Action>
    void for_each(Action action) const {
        for (const Collective collective : kCollectives) {
            if (const std::optional<T>& value = (*this)[collective]) {
                action(collective, *value);
            }
        }
    }
    bool empty() const {
        return std::ranges::none_of(values_, [](const auto& value) { return value.has_value(); });
    }

private:
    std::array<std::optional<T>, kCollectives.size()> values_;
};

using Trees = ByCollective<Quadtree>;

// These depend on their arguments alone, and throw an Error that gives place and cause.
Trees parse_trees(std::string_view bytes);
// Checks the size, the syntax, the format's name and its version.
Json parse_document(std::string_view bytes, std::string_view skipped = {});
Collective collective_of(const Json& member);

std::string read_file(const std::string& path);

// Puts the file's name before any refusal.
template <class Parser>
auto load(const std::string& path, Parser parse) {
    try {
        return parse(read_file(path));
    } catch (const Error& error) {
        fail(path, ": ", error.what());
    }
}

// "a, b, c"
std::string list_names(const auto& values) {
    std::string list;
    for (const auto value : values) {
        list.append(list.empty() ? "" : ", ").append(name_of(value));
    }
    return list;
}

}  // namespace ib_rma::tuning
