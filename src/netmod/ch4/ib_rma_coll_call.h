/* One collective, of any of the three forms, on its way through the core. */
#ifndef IB_RMA_COLL_CALL_H_INCLUDED
#define IB_RMA_COLL_CALL_H_INCLUDED

#include "ib_rma_rma.h"

#pragma GCC visibility push(hidden)

typedef struct {
    ib_rma_coll_call core; /* first, since the core hands back its address */
    MPIR_Comm* comm;
    MPIR_Errflag_t errflag;
    int vci;
    int mpi_errno;
    MPI_Datatype datatype; /* of a reduction */
    MPI_Op op;
} MPIDI_IB_RMA_coll_call_t;

/* Null if the communicator's collectives are all MPICH's, as every rank of it finds. */
ib_rma_coll_state* MPIDI_IB_RMA_coll_state(MPIR_Comm* comm);
/* The same for a non-blocking or persistent call, with its map. */
ib_rma_coll_state* MPIDI_IB_RMA_coll_mapped_state(MPIR_Comm* comm);

/* All ranks find the same one. */
static inline int MPIDI_IB_RMA_coll_vci(MPIR_Comm* comm) {
    return MPIDI_IB_RMA_vcis_of(MPIDI_IB_RMA_SENDING, comm, 0, 0, 0, 0).sender;
}

/* ---- Describing a call */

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

static inline void MPIDI_IB_RMA_coll_set_buffers(MPIDI_IB_RMA_coll_call_t* call,
                                                 const void* sendbuf, MPI_Aint sendcount,
                                                 MPI_Datatype sendtype, void* recvbuf,
                                                 MPI_Aint recvcount, MPI_Datatype recvtype) {
    call->core.output = MPIDI_IB_RMA_buffer(recvbuf, recvcount, recvtype);
    call->core.in_place = sendbuf == MPI_IN_PLACE;
    if (!call->core.in_place) {
        call->core.input = MPIDI_IB_RMA_buffer(sendbuf, sendcount, sendtype);
    }
}

static inline __attribute__((always_inline)) void MPIDI_IB_RMA_coll_set_reduction(
    MPIDI_IB_RMA_coll_call_t* call, const void* sendbuf, void* recvbuf, MPI_Aint count,
    MPI_Datatype datatype, MPI_Op op) {
    MPIDI_IB_RMA_coll_set_buffers(call, sendbuf, count, datatype, recvbuf, count, datatype);
    call->datatype = datatype;
    call->op = op;
    call->core.commutative = HANDLE_IS_BUILTIN(op) || MPIR_Op_is_commutative(op);
    if (op >= MPI_MAX && op <= MPI_MAXLOC) {
        MPIR_Datatype_get_size_macro(datatype, call->core.element_size);
        /* Only MPICH knows Fortran's value of .TRUE. The core reduces no packed MPI_SHORT_INT. */
        if (MPIR_DATATYPE_IS_PREDEFINED(datatype) && datatype != MPI_LOGICAL &&
            datatype != MPI_SHORT_INT) {
            ib_rma_accumulation described;
            MPIDI_IB_RMA_describe_element(datatype, &described);
            call->core.element = described.element;
            call->core.operation = (ib_rma_operation)(op - MPI_MAX);
        }
    }
}

/* ---- The steps that need MPICH. None of these may have the VCI's lock. */

/* A call's messages of MPICH's in one direction, oldest first. */
typedef struct {
    unsigned started, finished;
    MPIR_Request* requests[IB_RMA_COLL_MOST_IN_FLIGHT + 1];
    size_t sizes[IB_RMA_COLL_MOST_IN_FLIGHT + 1];
} MPIDI_IB_RMA_coll_queue_t;

typedef struct {
    MPIDI_IB_RMA_coll_queue_t sends, receives;
} MPIDI_IB_RMA_coll_transfers_t;

void MPIDI_IB_RMA_coll_combine(MPIDI_IB_RMA_coll_call_t* call);
/* The two halves of IB_RMA_COLL_TRANSFER. The second is true if the step is over. */
void MPIDI_IB_RMA_coll_start_transfers(MPIDI_IB_RMA_coll_call_t* call,
                                       MPIDI_IB_RMA_coll_transfers_t* transfers);
bool MPIDI_IB_RMA_coll_test_transfers(MPIDI_IB_RMA_coll_call_t* call,
                                      MPIDI_IB_RMA_coll_transfers_t* transfers);

/* As in MPICH's own algorithms, a call that has failed goes on, and tells the ranks it sends to. */
void MPIDI_IB_RMA_coll_note(MPIDI_IB_RMA_coll_call_t* call, int mpi_errno);
/* Of a call that has failed. */
int MPIDI_IB_RMA_coll_error(const MPIDI_IB_RMA_coll_call_t* call);

/* Lets MPICH's progress carry out the steps of requests, until MPI_Finalize. */
int MPIDI_IB_RMA_coll_open_requests(void);

#pragma GCC visibility pop

#endif
