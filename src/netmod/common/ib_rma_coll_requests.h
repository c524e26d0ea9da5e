/* What our patch for persistent collectives calls from MPICH's own files. */
#ifndef IB_RMA_COLL_REQUESTS_H_INCLUDED
#define IB_RMA_COLL_REQUESTS_H_INCLUDED

#include "mpiimpl.h"

#include "ib_rma_collectives.h"

#pragma GCC visibility push(hidden)

/* The schedule of a request that is the core's is of the type MPIR_SCHED_INVALID. */
#define MPIDI_IB_RMA_DECLARE_INIT(ENTRY, name, Name, NAME, kind, parameters, arguments) \
    int MPIDI_IB_RMA_##name##_init MPIDI_IB_RMA_AND(parameters, MPIR_Info* info,        \
                                                    MPIR_Request** request);
MPIDI_IB_RMA_COLLECTIVES(MPIDI_IB_RMA_DECLARE_INIT, )
MPIDI_IB_RMA_NEIGHBOUR_COLLECTIVES(MPIDI_IB_RMA_DECLARE_INIT, )

/* Returns the request of this start. */
MPIR_Request* MPIDI_IB_RMA_coll_start(void* schedule);
/* Under the lock of the persistent request's pool. A start that is under way goes on. */
void MPIDI_IB_RMA_coll_free(void* schedule);

#pragma GCC visibility pop

#endif
