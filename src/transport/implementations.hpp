// The transports whose data path is compiled into its callers. Each call costs a predictable
// branch or two, and no virtual call.
#pragma once

#include "transport/mlx5_dc_initiator.hpp"

namespace ib_rma {

template <class Use>
[[gnu::always_inline]] inline auto with_implementation(QueuePair& qp, Use use) {
    if (qp.implementation() == Implementation::kMlx5) {
        return use(static_cast<Mlx5QueuePair&>(qp));
    }
    if (qp.implementation() == Implementation::kVerbs) [[likely]] {
        return use(static_cast<VerbsQueuePair&>(qp));
    }
    if (qp.implementation() == Implementation::kMlx5Dc) {
        return use(static_cast<Mlx5DcInitiator&>(qp));
    }
    return use(qp);
}

template <class Use>
[[gnu::always_inline]] inline auto with_implementation(Interface& interface, Use use) {
    if (interface.implementation() == Implementation::kMlx5) {
        return use(static_cast<Mlx5Interface&>(interface));
    }
    if (interface.implementation() == Implementation::kVerbs) [[likely]] {
        return use(static_cast<VerbsInterface&>(interface));
    }
    return use(interface);
}

}  // namespace ib_rma
