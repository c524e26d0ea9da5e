/* Blocking collectives. The core runs each, or names one of MPICH's algorithms for it. */
#include "ib_rma_coll_call.h"

typedef MPIDI_IB_RMA_coll_call_t call_t;

/* MPICH's own ways of forcing an algorithm come first. */
#define BEGIN(call, NAME, comm, errflag)                                              \
    (MPIR_CVAR_##NAME##_INTRA_ALGORITHM == MPIR_CVAR_##NAME##_INTRA_ALGORITHM_auto && \
     begin(call, IB_RMA_##NAME, MPIR_##NAME##_TAG, comm, errflag))

/* False if the core has no say. */
static inline bool begin(call_t* call, ib_rma_collective collective, int tag, MPIR_Comm* comm,
                         MPIR_Errflag_t errflag) {
    ib_rma_coll_state* state =
        MPIDI_IB_RMA_global.process != NULL ? MPIDI_IB_RMA_coll_state(comm) : NULL;
    if (state == NULL) {
        return false;
    }
    *call = (call_t){.core = {.host = &MPIDI_IB_RMA_coll_host,
                              .state = state,
                              .collective = collective,
                              .context = comm->context_id,
                              .rank = comm->rank,
                              .ranks = comm->local_size,
                              .failed = errflag != MPIR_ERR_NONE},
                     .comm = comm,
                     .errflag = errflag,
                     .tag = tag,
                     /* All ranks must find the same one. */
                     .vci = MPIDI_IB_RMA_vcis_of(MPIDI_IB_RMA_SENDING, comm, 0, 0, 0, 0).sender};
    return true;
}

static inline void set_input(call_t* call, const void* sendbuf, MPI_Aint count,
                             MPI_Datatype datatype) {
    call->core.in_place = sendbuf == MPI_IN_PLACE;
    if (!call->core.in_place) {
        call->core.input = MPIDI_IB_RMA_buffer(sendbuf, count, datatype);
    }
}

static inline int run(call_t* call) {
    MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(call->vci).lock);
    const int left = MPIDI_IB_RMA_must(ib_rma_coll_run(MPIDI_IB_RMA_VCI(call->vci), &call->core));
    MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(call->vci).lock);
    return left;
}

static inline int run_reduction(call_t* call, const void* sendbuf, void* recvbuf, MPI_Aint count,
                                MPI_Datatype datatype, MPI_Op op) {
    call->core.output = MPIDI_IB_RMA_buffer(recvbuf, count, datatype);
    set_input(call, sendbuf, count, datatype);
    call->datatype = datatype;
    call->op = op;
    call->core.commutative = HANDLE_IS_BUILTIN(op) || MPIR_Op_is_commutative(op);
    if (HANDLE_IS_BUILTIN(op)) {
        MPIR_Datatype_get_size_macro(datatype, call->core.element_size);
    }
    return run(call);
}

static inline int result_of(const call_t* call) {
    if (likely(!call->core.failed)) {
        return MPI_SUCCESS;
    }
    return call->mpi_errno != MPI_SUCCESS
               ? call->mpi_errno
               : MPIR_Err_create_code(
                     MPI_SUCCESS, MPIR_ERR_RECOVERABLE, __func__, __LINE__,
                     call->errflag == MPIR_ERR_PROC_FAILED ? MPIX_ERR_PROC_FAILED : MPI_ERR_OTHER,
                     "**coll_fail", NULL);
}

int MPIDI_IB_RMA_mpi_barrier(MPIR_Comm* comm, MPIR_Errflag_t errflag) {
    call_t call;
    switch (BEGIN(&call, BARRIER, comm, errflag) ? run(&call) : IB_RMA_COLL_HOSTS_CHOICE) {
        case IB_RMA_COLL_DONE:
            return result_of(&call);
        case IB_RMA_COLL_DISSEMINATION:
            return MPIR_Barrier_intra_k_dissemination(comm, 2, errflag);
        default:
            return MPIR_Barrier_impl(comm, errflag);
    }
}

int MPIDI_IB_RMA_mpi_bcast(void* buffer, MPI_Aint count, MPI_Datatype datatype, int root,
                           MPIR_Comm* comm, MPIR_Errflag_t errflag) {
    __typeof__(&MPIR_Bcast_impl) algorithm = MPIR_Bcast_impl;
    call_t call;
    if (BEGIN(&call, BCAST, comm, errflag)) {
        call.core.root = root;
        call.core.output = MPIDI_IB_RMA_buffer(buffer, count, datatype);
        switch (run(&call)) {
            case IB_RMA_COLL_DONE:
                return result_of(&call);
            case IB_RMA_COLL_BINOMIAL:
                algorithm = MPIR_Bcast_intra_binomial;
                break;
            case IB_RMA_COLL_SCATTER_DOUBLING:
                algorithm = MPIR_Bcast_intra_scatter_recursive_doubling_allgather;
                break;
            case IB_RMA_COLL_SCATTER_RING:
                algorithm = MPIR_Bcast_intra_scatter_ring_allgather;
                break;
            default:
                break;
        }
    }
    return algorithm(buffer, count, datatype, root, comm, errflag);
}

int MPIDI_IB_RMA_mpi_reduce(const void* sendbuf, void* recvbuf, MPI_Aint count,
                            MPI_Datatype datatype, MPI_Op op, int root, MPIR_Comm* comm_ptr,
                            MPIR_Errflag_t errflag) {
    __typeof__(&MPIR_Reduce_impl) algorithm = MPIR_Reduce_impl;
    call_t call;
    if (BEGIN(&call, REDUCE, comm_ptr, errflag)) {
        call.core.root = root;
        switch (run_reduction(&call, sendbuf, recvbuf, count, datatype, op)) {
            case IB_RMA_COLL_DONE:
                return result_of(&call);
            case IB_RMA_COLL_BINOMIAL:
                algorithm = MPIR_Reduce_intra_binomial;
                break;
            case IB_RMA_COLL_RABENSEIFNER:
                algorithm = MPIR_Reduce_intra_reduce_scatter_gather;
                break;
            default:
                break;
        }
    }
    return algorithm(sendbuf, recvbuf, count, datatype, op, root, comm_ptr, errflag);
}

int MPIDI_IB_RMA_mpi_allreduce(const void* sendbuf, void* recvbuf, MPI_Aint count,
                               MPI_Datatype datatype, MPI_Op op, MPIR_Comm* comm,
                               MPIR_Errflag_t errflag) {
    __typeof__(&MPIR_Allreduce_impl) algorithm = MPIR_Allreduce_impl;
    call_t call;
    if (BEGIN(&call, ALLREDUCE, comm, errflag)) {
        switch (run_reduction(&call, sendbuf, recvbuf, count, datatype, op)) {
            case IB_RMA_COLL_DONE:
                return result_of(&call);
            case IB_RMA_COLL_RABENSEIFNER:
                algorithm = MPIR_Allreduce_intra_reduce_scatter_allgather;
                break;
            default:
                break;
        }
    }
    return algorithm(sendbuf, recvbuf, count, datatype, op, comm, errflag);
}

int MPIDI_IB_RMA_mpi_allgather(const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype,
                               void* recvbuf, MPI_Aint recvcount, MPI_Datatype recvtype,
                               MPIR_Comm* comm, MPIR_Errflag_t errflag) {
    __typeof__(&MPIR_Allgather_impl) algorithm = MPIR_Allgather_impl;
    call_t call;
    if (BEGIN(&call, ALLGATHER, comm, errflag)) {
        call.core.output = MPIDI_IB_RMA_buffer(recvbuf, recvcount * comm->local_size, recvtype);
        set_input(&call, sendbuf, sendcount, sendtype);
        switch (run(&call)) {
            case IB_RMA_COLL_DONE:
                return result_of(&call);
            case IB_RMA_COLL_BRUCK:
                algorithm = MPIR_Allgather_intra_brucks;
                break;
            case IB_RMA_COLL_RECURSIVE_DOUBLING:
                algorithm = MPIR_Allgather_intra_recursive_doubling;
                break;
            case IB_RMA_COLL_RING:
                algorithm = MPIR_Allgather_intra_ring;
                break;
            default:
                break;
        }
    }
    return algorithm(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, comm, errflag);
}

int MPIDI_IB_RMA_mpi_alltoall(const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype,
                              void* recvbuf, MPI_Aint recvcount, MPI_Datatype recvtype,
                              MPIR_Comm* comm, MPIR_Errflag_t errflag) {
    __typeof__(&MPIR_Alltoall_impl) algorithm = MPIR_Alltoall_impl;
    call_t call;
    if (BEGIN(&call, ALLTOALL, comm, errflag)) {
        call.core.output = MPIDI_IB_RMA_buffer(recvbuf, recvcount * comm->local_size, recvtype);
        set_input(&call, sendbuf, sendcount * comm->local_size, sendtype);
        switch (run(&call)) {
            case IB_RMA_COLL_DONE:
                return result_of(&call);
            case IB_RMA_COLL_BRUCK:
                algorithm = MPIR_Alltoall_intra_brucks;
                break;
            case IB_RMA_COLL_SCATTERED:
                algorithm = MPIR_Alltoall_intra_scattered;
                break;
            case IB_RMA_COLL_PAIRWISE:
                algorithm = MPIR_Alltoall_intra_pairwise;
                break;
            default:
                break;
        }
    }
    return algorithm(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype, comm, errflag);
}
