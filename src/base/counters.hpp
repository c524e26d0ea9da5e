#pragma once

#include <array>
#include <cstdint>

namespace ib_rma {

// Each engine has its own set, so counting takes no atomic; readers add the sets up.
struct Counters {
#define COUNTER(name, description) uint64_t name = 0;
#include "base/counters.def"
#undef COUNTER
};

struct CounterInfo {
    const char* name;
    const char* description;
    uint64_t Counters::*field;
};

inline constexpr std::array kCounters{
#define COUNTER(name, description) CounterInfo{"ib_rma_" #name, description, &Counters::name},
#include "base/counters.def"
#undef COUNTER
};

inline Counters& operator+=(Counters& total, const Counters& part) {
    for (const CounterInfo& counter : kCounters) {
        total.*counter.field += part.*counter.field;
    }
    return total;
}

}  // namespace ib_rma
