// What the fuzzer drives and the unit tests replay. Nothing here needs libFuzzer.
#pragma once

#include <array>
#include <cstddef>
#include <cstdlib>
#include <iostream>
#include <span>
#include <string>
#include <vector>

namespace ib_rma::fuzz {

using Input = std::span<const std::byte>;

// Examples are built from the product's own structs, so they follow a change of format.
struct Example {
    std::string name;
    std::vector<std::byte> input;
    size_t refusals = 0;
};

struct Target {
    const char* name;
    // Returns how many parts of the input were refused, by an Error or by being ignored.
    size_t (*run)(Input input);
    std::vector<Example> (*examples)();
};

extern const Target kFrames, kRing, kHandshakes, kTrees, kMeasurements;
inline constexpr std::array kTargets{&kFrames, &kRing, &kHandshakes, &kTrees, &kMeasurements};

// Not an exception, which could pass for a refusal.
inline void insist(bool holds, const char* rule) {
    if (!holds) {
        std::cerr << "broken rule: " << rule << '\n';
        std::abort();
    }
}

// The bytes of some structs, one after the other.
template <class... Parts>
std::vector<std::byte> bytes_of(const Parts&... parts) {
    std::vector<std::byte> all;
    for (const Input part : {Input(std::as_bytes(std::span(&parts, 1)))...}) {
        all.insert(all.end(), part.begin(), part.end());
    }
    return all;
}

}  // namespace ib_rma::fuzz
