#include "ib_rma/rma.h"

#include <bit>

#include "api/boundary.hpp"
#include "rma/window.hpp"

using namespace ib_rma;  // NOLINT(google-build-using-namespace)

static_assert(IB_RMA_SERVICE_LANE == kServiceLane);

namespace {

Window& window_of(ib_rma_window* window) {
    return *reinterpret_cast<Window*>(window);
}

}  // namespace

ib_rma_window* ib_rma_window_create(ib_rma_process* process, void* base, size_t size,
                                    int displacement_unit, int ranks, ib_rma_exposure* own,
                                    ib_rma_exposure** all) {
    return guarded<ib_rma_window*>(nullptr, [&] {
        auto* window =
            new Window(process->fabric, process->zero_copy, base, size, displacement_unit, ranks);
        *own = std::bit_cast<ib_rma_exposure>(window->exposure());
        *all = reinterpret_cast<ib_rma_exposure*>(window->exposures());
        return reinterpret_cast<ib_rma_window*>(window);
    });
}

void ib_rma_window_free(ib_rma_window* window) {
    delete &window_of(window);
}

int ib_rma_put(ib_rma_window* window, ib_rma_peer* peer, int rank, const ib_rma_buffer* origin,
               int64_t displacement, const ib_rma_buffer* target) {
    return guarded<int>(IB_RMA_ERROR, [&] {
        return window_of(window).put(connection_of(peer), rank, to_buffer(*origin), displacement,
                                     to_buffer(*target));
    });
}

int ib_rma_get(ib_rma_window* window, ib_rma_peer* peer, int rank, const ib_rma_buffer* origin,
               int64_t displacement, const ib_rma_buffer* target) {
    return guarded<int>(IB_RMA_ERROR, [&] {
        return window_of(window).get(connection_of(peer), rank, to_buffer(*origin), displacement,
                                     to_buffer(*target));
    });
}

int ib_rma_try_flush(ib_rma_window* window, bool remote) {
    return guarded<int>(IB_RMA_ERROR, [&] { return window_of(window).try_flush(remote); });
}

void ib_rma_count_rma_fallback(ib_rma_lane* lane) {
    ++lane->engine.counters().rma_am_fallback;
}
