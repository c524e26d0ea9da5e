#pragma once

#include <functional>

#include "endpoint/fabric.hpp"

namespace ib_rma {

using PeerTest = std::function<bool(const Endpoint&)>;

// Those on which the peer should hear of this process's end.
std::vector<Endpoint*> endpoints_to_close(Fabric& fabric, const PeerTest& concerns);

// Drops those whose peer's adapter has all that was sent, and is true once none is left. Call it
// between polls.
bool try_flush(std::vector<Endpoint*>& endpoints, Endpoint::Counter counter);
// Delivers all that peers have flushed to this process.
void take_all_arrived(Fabric& fabric, const std::function<void()>& poll);

// Lets a process close its adapter while some peers go on: their adapters get all that was sent to
// them, and then a goodbye, which spares them a timeout. It needs no MPI call from any of them.
void say_goodbye(Fabric& fabric, const PeerTest& concerns, const std::function<void()>& poll);

}  // namespace ib_rma
