#include <array>

#include "api/boundary.hpp"
#include "ib_rma/process.h"

using namespace ib_rma;  // NOLINT(google-build-using-namespace)

int ib_rma_meet_neighbours(ib_rma_process* process, const ib_rma_address* addresses, int count,
                           size_t stride) {
    return guarded([&] {
        Connector& connector = process->fabric.connector();
        const int own_rank = connector.config().rank;
        const auto address_at = [&](int rank) {
            ProcessAddress address{};
            std::memcpy(&address, to_pointer(address_of(addresses) + rank * stride),
                        sizeof(address));
            return address;
        };
        if (const std::string fallback_reason = process->fabric.fallback_reason();
            !fallback_reason.empty()) {
            int first = 0;
            while (first < own_rank && address_at(first).fell_back == 0) {
                ++first;
            }
            if (first == own_rank) {
                const std::string line =
                    concat("ib-rma: rank ", own_rank, ": ", fallback_reason,
                           ". Ranks with this fault use verbs, which is slower. To choose that, "
                           "set MPIR_CVAR_CH4_IB_RMA_TRANSPORT=verbs.\n");
                static_cast<void>(std::fputs(line.c_str(), stderr));
            }
        }
        const auto neighbour = [&](int step) {
            const int rank = (own_rank + step) % count;
            return std::pair(address_at(rank), rank);
        };
        if (count > 1) {
            const std::array neighbours{neighbour(1), neighbour(count - 1)};
            process->fabric.meet(neighbours);
        }
    });
}
