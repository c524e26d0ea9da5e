#pragma once

#include <cstdint>

#include "verbs/port_address.hpp"

namespace ib_rma {

// A number that the GIDs of one subnet share, and by which all hosts order subnets alike.
uint64_t subnet_of(const Gid& gid);

}  // namespace ib_rma
