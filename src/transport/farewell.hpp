#pragma once

#include <functional>

#include "transport/fabric.hpp"

namespace ib_rma {

using LinkTest = std::function<bool(const Link&)>;

// Those on which the peer should hear of this process's end.
std::vector<Connection*> connections_to_close(Fabric& fabric, const LinkTest& concerns);

// Lets a process close its adapter while some peers go on: their adapters get all that was sent to
// them, and then a goodbye, which spares them a timeout. It needs no call from any of them.
void say_goodbye(Fabric& fabric, const LinkTest& concerns);

}  // namespace ib_rma
