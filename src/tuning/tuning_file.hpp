// Reads tuning files. docs/tuning.md describes the format, which every later release must read.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.hpp"
#include "tuning/json.hpp"
#include "tuning/quadtree.hpp"

namespace ib_rma::tuning {

inline constexpr std::string_view kFormatName = "ib-rma-tuning";
inline constexpr int kFormatVersion = 1;
inline constexpr size_t kMaxFileSize = size_t{16} << 20;
// Up to here, a program that holds JSON's numbers as doubles changes none.
inline constexpr uint64_t kLargestNumber = (uint64_t{1} << 53) - 1;

// What one tree decides: a collective among nodes, or among the ranks of one node.
struct Subject {
    // NOLINTNEXTLINE(*-explicit-*): a collective alone is the one among nodes
    constexpr Subject(Collective collective = {}, bool within_node = false)
        : collective(collective), within_node(within_node) {}
    auto operator<=>(const Subject&) const = default;
    constexpr size_t index() const {
        return static_cast<size_t>(collective) + (within_node ? kCollectives.size() : 0);
    }

    Collective collective;
    bool within_node;
};

inline constexpr auto kSubjects = [] {
    std::array<Subject, 2 * kCollectives.size()> all;
    for (size_t index = 0; index < all.size(); ++index) {
        all[index] = {kCollectives[index % kCollectives.size()], index >= kCollectives.size()};
    }
    return all;
}();

inline std::string name_of(Subject subject) {
    return concat(subject.within_node ? "node_" : "", ib_rma::name_of(subject.collective));
}
using ib_rma::name_of;
std::optional<Subject> find_subject(std::string_view name);

// One T, or none, for each subject.
template <class T>
class BySubject {
public:
    std::optional<T>& operator[](Subject subject) { return values_[subject.index()]; }
    const std::optional<T>& operator[](Subject subject) const { return values_[subject.index()]; }
    // Calls action(subject, value) for each that has one.
    template <class Action>
    void for_each(Action action) const {
        for (const Subject subject : kSubjects) {
            if (const std::optional<T>& value = (*this)[subject]) {
                action(subject, *value);
            }
        }
    }
    bool empty() const {
        return std::ranges::none_of(values_, [](const auto& value) { return value.has_value(); });
    }

private:
    std::array<std::optional<T>, kSubjects.size()> values_;
};

using Trees = BySubject<Quadtree>;

// These depend on their arguments alone, and throw an Error that gives place and cause.
Trees parse_trees(std::string_view bytes);
// Checks the size, the syntax, the format's name and its version.
Json parse_document(std::string_view bytes, std::string_view skipped = {});
Subject subject_of(const Json& member);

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
