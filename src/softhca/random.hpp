#pragma once

#include <cstdint>
#include <random>

#include "softhca/sync.hpp"

namespace softhca {

// The seeded choices of one queue pair.
class Random {
public:
    Random(uint64_t seed, uint32_t stream) {
        std::seed_seq sequence{static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32),
                               stream};
        engine_.seed(sequence);
    }

    uint64_t below(uint64_t limit) {
        return std::uniform_int_distribution<uint64_t>(0, limit - 1)(engine_);
    }
    bool chance(double probability) { return std::bernoulli_distribution(probability)(engine_); }

    // Mostly none or short, so that programs stay quick; now and then long enough for a round trip
    // on another queue pair to win.
    Nanos delay() {
        if (chance(0.5)) {
            return 0;
        }
        return static_cast<Nanos>(below((chance(0.1) ? 500 : 50) * kMicrosecond));
    }

    std::minstd_rand& engine() { return engine_; }

private:
    std::minstd_rand engine_;
};

}  // namespace softhca
