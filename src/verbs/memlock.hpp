#pragma once

#include <cstddef>
#include <string>

namespace ib_rma {

// How much this process may pin in all: SIZE_MAX if it has no limit or is exempt from it.
size_t memlock_limit();

// For a message about a failure to pin `bytes` more (0 if unknown): the limit, the amount needed
// and the remedy.
std::string memlock_advice(size_t bytes);

}  // namespace ib_rma
