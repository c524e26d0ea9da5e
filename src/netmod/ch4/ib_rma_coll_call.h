/* One collective, of any of the three forms, on its way through the core. */
#ifndef IB_RMA_COLL_CALL_H_INCLUDED
#define IB_RMA_COLL_CALL_H_INCLUDED

#include "ib_rma_rma.h"

#pragma GCC visibility push(hidden)

enum { MPIDI_IB_RMA_FEW_BLOCKS = 64 };

typedef struct {
    ib_rma_coll_call core; /* first, since the core hands back its address */
    MPIR_Comm* comm;
    MPIR_Errflag_t errflag;
    int vci;
    int mpi_errno;
    MPI_Datatype datatype; /* of a reduction */
    MPI_Op op;
    ib_rma_coll_block* blocks;     /* that the lists lie in, if they are allocated */
    ib_rma_coll_block* few_blocks; /* room for MPIDI_IB_RMA_FEW_BLOCKS, or null */
} MPIDI_IB_RMA_coll_call_t;

/* Null if the communicator's collectives are all MPICH's, as every rank of it finds. */
ib_rma_coll_state* MPIDI_IB_RMA_coll_state(MPIR_Comm* comm);

typedef struct {
    int sources, targets;
    bool is_grid;
    int ranks[]; /* the sources, and then the targets */
} MPIDI_IB_RMA_neighbours_t;
/* Null if the communicator has no topology. */
const MPIDI_IB_RMA_neighbours_t* MPIDI_IB_RMA_neighbours(MPIR_Comm* comm);

/* All ranks find the same one. */
static inline int MPIDI_IB_RMA_coll_vci(MPIR_Comm* comm) {
    return MPIDI_IB_RMA_vcis_of(MPIDI_IB_RMA_SENDING, comm, 0, 0, 0, 0).sender;
}

static inline void MPIDI_IB_RMA_coll_init_call(MPIDI_IB_RMA_coll_call_t* call,
                                               ib_rma_collective collective, MPIR_Comm* comm,
                                               ib_rma_coll_state* state) {
    *call = (MPIDI_IB_RMA_coll_call_t){.core = {.state = state,
                                                .collective = collective,
                                                .context = comm->context_id,
                                                .rank = comm->rank,
                                                .ranks = comm->local_size},
                                       .comm = comm,
                                       .vci = MPIDI_IB_RMA_coll_vci(comm)};
}

/* IB_RMA_COLL_COMBINE. It must not have the VCI's lock. */
void MPIDI_IB_RMA_coll_combine(MPIDI_IB_RMA_coll_call_t* call);

/* As in MPICH's own algorithms, a call that has failed goes on, and tells the ranks it sends to. */
void MPIDI_IB_RMA_coll_note(MPIDI_IB_RMA_coll_call_t* call, int mpi_errno);
/* Of a call that has failed. */
int MPIDI_IB_RMA_coll_error(const MPIDI_IB_RMA_coll_call_t* call);

/* Lets MPICH's progress carry out the steps of requests, until MPI_Finalize. */
int MPIDI_IB_RMA_coll_open_requests(void);

#pragma GCC visibility pop

#endif
