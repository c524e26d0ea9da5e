#include <array>

#include "api/boundary.hpp"
#include "ib_rma/process.h"

using namespace ib_rma;  // NOLINT(google-build-using-namespace)

int ib_rma_meet_neighbours(ib_rma_process* process, const ib_rma_address* addresses, int count,
                           size_t stride) {
    return guarded([&] {
        Connector& connector = process->fabric.connector();
        const auto neighbour = [&](int step) {
            const int rank = (connector.config().rank + step) % count;
            ProcessAddress address{};
            std::memcpy(&address, to_pointer(address_of(addresses) + rank * stride),
                        sizeof(address));
            return std::pair(address, rank);
        };
        if (count > 1) {
            const std::array neighbours{neighbour(1), neighbour(count - 1)};
            connector.meet(neighbours);
            for (const auto& [address, rank] : neighbours) {
                process->fabric.engine(0).connect(address, rank, 0).is_watched_by_peer = true;
            }
        }
    });
}
