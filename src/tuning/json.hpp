// JSON values that remember where they stood, so that every refusal can name its place.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.hpp"

namespace ib_rma::tuning {

// The accessors throw an Error that begins "line L, column C: ".
struct Json {
    enum class Kind : uint8_t { kNull, kBoolean, kNumber, kText, kArray, kObject };
    static constexpr size_t kMaxDepth = 64;
    static constexpr size_t kMaxValues = 1000000;

    template <class... Parts>
    [[noreturn]] void refuse(const Parts&... parts) const {
        fail("line ", line, ", column ", column, ": ", parts...);
    }

    // Null if this object has no such member.
    const Json* find(std::string_view name) const;
    const Json& at(std::string_view name) const;
    const std::vector<Json>& members() const;
    const std::vector<Json>& elements() const;
    const std::string& text() const;
    // 4096.0 and 4.096e3 count as whole: some formatters write them so.
    uint64_t whole_number(uint64_t least, uint64_t most) const;

    Kind kind = Kind::kNull;
    uint32_t line = 1;  // of the value's last character, or of its opening bracket
    uint32_t column = 1;
    double number = 0;
    std::string key;  // in the enclosing object
    std::string string;
    std::vector<Json> children;
};

// The top-level member named `skipped` has only its syntax checked, and reads as null.
Json parse_json(std::string_view bytes, std::string_view skipped = {});
// As a JSON string.
std::string quote(std::string_view text);
// Quoted, and short enough for a message.
std::string excerpt(std::string_view text);

}  // namespace ib_rma::tuning
