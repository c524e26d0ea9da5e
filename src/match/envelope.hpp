#pragma once

#include <cstdint>

namespace ib_rma {

constexpr int32_t kAnySource = -2;
constexpr int32_t kAnyTag = -1;

// A message's envelope, or a receive's pattern, which may hold wildcards.
struct Envelope {
    uint32_t context;
    int32_t source;
    int32_t tag;

    bool operator==(const Envelope&) const = default;
};

constexpr bool matches(const Envelope& pattern, const Envelope& message) {
    return pattern.context == message.context &&
           (pattern.source == message.source || pattern.source == kAnySource) &&
           (pattern.tag == message.tag || pattern.tag == kAnyTag);
}

// Which wildcards a pattern has: bit 0 for the source, bit 1 for the tag.
using Shape = unsigned;
constexpr Shape kShapes = 4;

constexpr Shape shape_of(const Envelope& pattern) {
    return (pattern.source == kAnySource ? 1U : 0U) | (pattern.tag == kAnyTag ? 2U : 0U);
}

// The one pattern of this shape that matches the message.
constexpr Envelope pattern_for(const Envelope& message, Shape shape) {
    return {message.context, (shape & 1U) != 0 ? kAnySource : message.source,
            (shape & 2U) != 0 ? kAnyTag : message.tag};
}

}  // namespace ib_rma
