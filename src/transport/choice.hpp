#pragma once

#include "base/settings.hpp"
#include "transport/transport.hpp"

namespace ib_rma {

// On an mlx5 adapter the direct path, if it passes a self-test, and else verbs. Throws if the
// direct path is demanded and cannot be had. DC has a self-test of its own, and is never demanded.
std::unique_ptr<Transport> choose_transport(const Adapter& adapter, TransportChoice wish,
                                            bool wants_dc = true);

}  // namespace ib_rma
