#pragma once

#include "verbs/port_choice.hpp"

namespace ib_rma {

// Whether a datagram gets from one port of this host to another. False too if that cannot be tried.
// With a node cache, one process tries for all.
bool datagram_arrives(const PortChoice& from, const PortChoice& to);

}  // namespace ib_rma
