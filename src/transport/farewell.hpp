#pragma once

#include <functional>

#include "transport/fabric.hpp"

namespace ib_rma {

// Lets a process close its adapter while some peers go on: their adapters get all that was sent to
// them, and then a goodbye, which spares them a timeout. It needs no call from any of them.
void say_goodbye(Fabric& fabric, const std::function<bool(const Link&)>& concerns);

}  // namespace ib_rma
