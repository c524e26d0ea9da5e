/* Windows, and puts and gets by RDMA. */
#ifndef IB_RMA_RMA_H
#define IB_RMA_RMA_H

#include "ib_rma/types.h"

/* NOLINTBEGIN(modernize-*): this is C */
typedef struct ib_rma_window ib_rma_window;

/* What each rank of a window tells the others. */
typedef struct {
    uint64_t words[4];
} ib_rma_exposure;

/* The remote lane of peers that carry RMA. */
enum { IB_RMA_SERVICE_LANE = 255 };
/* NOLINTEND(modernize-*) */

/* The caller gathers every rank's `own` into `all` before the first access. Null is a failure. */
IB_RMA_FUNCTION ib_rma_window* ib_rma_window_create(ib_rma_process* process, void* base,
                                                    size_t size, int displacement_unit, int ranks,
                                                    ib_rma_exposure* own, ib_rma_exposure** all);
IB_RMA_FUNCTION void ib_rma_window_free(ib_rma_window* window);

/* `target` counts from the displacement. These return 1 if the operation has started, 0 if RDMA
 * cannot do it, or IB_RMA_ERROR. */
IB_RMA_FUNCTION int ib_rma_put(ib_rma_window* window, ib_rma_peer* peer, int rank,
                               const ib_rma_buffer* origin, int64_t displacement,
                               const ib_rma_buffer* target);
IB_RMA_FUNCTION int ib_rma_get(ib_rma_window* window, ib_rma_peer* peer, int rank,
                               const ib_rma_buffer* origin, int64_t displacement,
                               const ib_rma_buffer* target);
/* Returns 1 once all that was started is complete here and, if `remote`, at its targets. */
IB_RMA_FUNCTION int ib_rma_try_flush(ib_rma_window* window, bool remote);
IB_RMA_FUNCTION void ib_rma_count_rma_fallback(ib_rma_lane* lane);

#endif
