/* One blocking collective, on its way through the core. */
#ifndef IB_RMA_COLL_CALL_H_INCLUDED
#define IB_RMA_COLL_CALL_H_INCLUDED

#include "ib_rma_rma.h"

#pragma GCC visibility push(hidden)

typedef struct {
    ib_rma_coll_call core; /* first, since the core hands back its address */
    MPIR_Comm* comm;
    MPIR_Errflag_t errflag;
    int tag;
    int vci;
    int mpi_errno;
    MPI_Datatype datatype; /* of a reduction */
    MPI_Op op;
} MPIDI_IB_RMA_coll_call_t;

/* Carries out the steps that the core asks for, from this one until the call is done. */
void MPIDI_IB_RMA_coll_complete(MPIDI_IB_RMA_coll_call_t* call, int step);

/* Null if the communicator's collectives are all MPICH's, as every rank of it finds. */
ib_rma_coll_state* MPIDI_IB_RMA_coll_state(MPIR_Comm* comm);

#pragma GCC visibility pop

#endif
