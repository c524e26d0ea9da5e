#pragma once

#include <map>
#include <mutex>

#include "verbs/adapter.hpp"

namespace ib_rma {

// One address handle for each remote port, however many processes are behind it. None is ever given
// back: adapters allow tens of thousands, and on mlx5 one is only some bytes of host memory.
class AddressHandles {
public:
    explicit AddressHandles(const Adapter& adapter) : adapter_(adapter) {}

    // Any thread may call it. May throw NoRoute.
    ibv_ah* to(const PortAddress& port);

private:
    const Adapter& adapter_;
    std::mutex mutex_;
    std::map<PortAddress, AddressHandle> handles_;
};

}  // namespace ib_rma
