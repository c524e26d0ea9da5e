#pragma once

// The pieces of option values. What is not valid throws a Refusal that says what is.

#include <cerrno>
#include <charconv>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "softhca/report.hpp"

namespace softhca {

using Text = std::string_view;

template <typename Number, typename... Base>
bool parse(Text text, Number& number, Base... base) {
    const char* last = text.data() + text.size();
    const auto [end, error] = std::from_chars(text.data(), last, number, base...);
    return error == std::errc{} && end == last;
}

inline uint64_t integer(Text text, uint64_t least,
                        uint64_t most = std::numeric_limits<uint64_t>::max()) {
    uint64_t number = 0;
    if (!parse(text, number) || number < least || number > most) {
        throw Refusal(EINVAL, "expected an integer from " + std::to_string(least) + " to " +
                                  std::to_string(most));
    }
    return number;
}

// Never empty.
inline std::vector<Text> split(Text text, char separator) {
    std::vector<Text> items;
    for (size_t end = text.find(separator); end != Text::npos; end = text.find(separator)) {
        items.push_back(text.substr(0, end));
        text.remove_prefix(end + 1);
    }
    items.push_back(text);
    return items;
}

}  // namespace softhca
