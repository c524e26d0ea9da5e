#pragma once

#include <functional>

#include "endpoint/fabric.hpp"

namespace ib_rma {

using PeerTest = std::function<bool(const Endpoint&)>;

// Those on which the peer should hear of this process's end.
std::vector<Endpoint*> endpoints_to_close(Fabric& fabric, const PeerTest& concerns);

// Lets a process close its adapter while some peers go on: their adapters get all that was sent to
// them, and then a goodbye, which spares them a timeout. It needs no MPI call from any of them.
void say_goodbye(Fabric& fabric, const PeerTest& concerns, const std::function<void()>& poll);

}  // namespace ib_rma
