/* Blocking collectives. The core runs each, or names one of MPICH's algorithms for it. */
#include "ib_rma_coll_call.h"

typedef MPIDI_IB_RMA_coll_call_t call_t;

/* MPICH's own ways of forcing an algorithm come first. */
#define BEGIN(call, NAME, comm, errflag)                                              \
    (MPIR_CVAR_##NAME##_INTRA_ALGORITHM == MPIR_CVAR_##NAME##_INTRA_ALGORITHM_auto && \
     begin(call, IB_RMA_##NAME, MPIR_##NAME##_TAG, comm, errflag))

static ib_rma_endpoint* peer(ib_rma_coll_call* core, int rank) {
    const call_t* call = (call_t*)core;
    /* Polls do not see what the core takes from a ring, and would take this rank for idle. */
    MPIDI_IB_RMA_global.vcis[call->vci].idle_polls = 0;
    MPIDI_av_entry_t* av = MPIDIU_comm_rank_to_av(call->comm, rank);
#ifndef MPIDI_CH4_DIRECT_NETMOD
    if (MPIDI_av_is_local(av)) {
        return NULL;
    }
#endif
    return MPIDI_IB_RMA_endpoint(av, call->vci, call->vci);
}

/* False if the core has no say. */
static inline bool begin(call_t* call, ib_rma_collective collective, int tag, MPIR_Comm* comm,
                         MPIR_Errflag_t errflag) {
    ib_rma_coll_state* state =
        MPIDI_IB_RMA_global.process != NULL ? MPIDI_IB_RMA_coll_state(comm) : NULL;
    if (state == NULL) {
        return false;
    }
    *call = (call_t){.core = {.peer = peer,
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

static inline __attribute__((always_inline)) int run(call_t* call) {
    MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(call->vci).lock);
    const int next = MPIDI_IB_RMA_must(ib_rma_coll_start(MPIDI_IB_RMA_VCI(call->vci), &call->core));
    MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(call->vci).lock);
    if (next == IB_RMA_COLL_DONE || next >= IB_RMA_COLL_HOSTS_CHOICE) {
        return next;
    }
    MPIDI_IB_RMA_coll_complete(call, next);
    return IB_RMA_COLL_DONE;
}

static inline int run_reduction(call_t* call, const void* sendbuf, void* recvbuf, MPI_Aint count,
                                MPI_Datatype datatype, MPI_Op op) {
    call->core.output = MPIDI_IB_RMA_buffer(recvbuf, count, datatype);
    set_input(call, sendbuf, count, datatype);
    call->datatype = datatype;
    call->op = op;
    call->core.commutative = HANDLE_IS_BUILTIN(op) || MPIR_Op_is_commutative(op);
    if (op >= MPI_MAX && op <= MPI_MAXLOC) {
        MPIR_Datatype_get_size_macro(datatype, call->core.element_size);
        /* Only MPICH knows Fortran's value of .TRUE. */
        if (HANDLE_IS_BUILTIN(datatype) && datatype != MPI_LOGICAL) {
            ib_rma_accumulation described;
            MPIDI_IB_RMA_describe_element(datatype, &described);
            call->core.element = described.element;
            call->core.operation = (ib_rma_operation)(op - MPI_MAX);
        }
    }
    return run(call);
}

static int error_of(const call_t* call) {
    const size_t found = call->core.found_size;
    const size_t expected = call->core.expected_size;
    if (found != expected) {
        return MPIR_Err_create_code(MPI_SUCCESS, MPIR_ERR_RECOVERABLE, __func__, __LINE__,
                                    found > expected ? MPI_ERR_TRUNCATE : MPI_ERR_OTHER,
                                    "**collective_size_mismatch",
                                    "**collective_size_mismatch %d %d",
                                    (int)MPL_MIN(found, INT_MAX), (int)MPL_MIN(expected, INT_MAX));
    }
    return call->mpi_errno != MPI_SUCCESS
               ? call->mpi_errno
               : MPIR_Err_create_code(
                     MPI_SUCCESS, MPIR_ERR_RECOVERABLE, __func__, __LINE__,
                     call->errflag == MPIR_ERR_PROC_FAILED ? MPIX_ERR_PROC_FAILED : MPI_ERR_OTHER,
                     "**coll_fail", NULL);
}

static inline int result_of(const call_t* call) {
    return likely(!call->core.failed) ? MPI_SUCCESS : error_of(call);
}

/* A table of MPICH's algorithms for a collective, by the core's answer. */
#define ALGORITHMS(Name, ...)                                                        \
    static __typeof__(MPIR_##Name##_impl)* const algorithms[IB_RMA_COLL_ANSWERS] = { \
        [IB_RMA_COLL_HOSTS_CHOICE] = MPIR_##Name##_impl, __VA_ARGS__}

static int dissemination(MPIR_Comm* comm, MPIR_Errflag_t errflag) {
    return MPIR_Barrier_intra_k_dissemination(comm, 2, errflag);
}

int MPIDI_IB_RMA_mpi_barrier(MPIR_Comm* comm, MPIR_Errflag_t errflag) {
    ALGORITHMS(Barrier, [IB_RMA_COLL_DISSEMINATION] = dissemination);
    call_t call;
    const int left = BEGIN(&call, BARRIER, comm, errflag) ? run(&call) : IB_RMA_COLL_HOSTS_CHOICE;
    return left == IB_RMA_COLL_DONE ? result_of(&call) : algorithms[left](comm, errflag);
}

int MPIDI_IB_RMA_mpi_bcast(void* buffer, MPI_Aint count, MPI_Datatype datatype, int root,
                           MPIR_Comm* comm, MPIR_Errflag_t errflag) {
    ALGORITHMS(
        Bcast, [IB_RMA_COLL_BINOMIAL] = MPIR_Bcast_intra_binomial,
        [IB_RMA_COLL_SCATTER_DOUBLING] = MPIR_Bcast_intra_scatter_recursive_doubling_allgather,
        [IB_RMA_COLL_SCATTER_RING] = MPIR_Bcast_intra_scatter_ring_allgather);
    call_t call;
    int left = IB_RMA_COLL_HOSTS_CHOICE;
    if (BEGIN(&call, BCAST, comm, errflag)) {
        call.core.root = root;
        call.core.output = MPIDI_IB_RMA_buffer(buffer, count, datatype);
        left = run(&call);
    }
    return left == IB_RMA_COLL_DONE
               ? result_of(&call)
               : algorithms[left](buffer, count, datatype, root, comm, errflag);
}

int MPIDI_IB_RMA_mpi_reduce(const void* sendbuf, void* recvbuf, MPI_Aint count,
                            MPI_Datatype datatype, MPI_Op op, int root, MPIR_Comm* comm_ptr,
                            MPIR_Errflag_t errflag) {
    ALGORITHMS(Reduce, [IB_RMA_COLL_BINOMIAL] = MPIR_Reduce_intra_binomial,
               [IB_RMA_COLL_RABENSEIFNER] = MPIR_Reduce_intra_reduce_scatter_gather);
    call_t call;
    int left = IB_RMA_COLL_HOSTS_CHOICE;
    if (BEGIN(&call, REDUCE, comm_ptr, errflag)) {
        call.core.root = root;
        left = run_reduction(&call, sendbuf, recvbuf, count, datatype, op);
    }
    return left == IB_RMA_COLL_DONE
               ? result_of(&call)
               : algorithms[left](sendbuf, recvbuf, count, datatype, op, root, comm_ptr, errflag);
}

int MPIDI_IB_RMA_mpi_allreduce(const void* sendbuf, void* recvbuf, MPI_Aint count,
                               MPI_Datatype datatype, MPI_Op op, MPIR_Comm* comm,
                               MPIR_Errflag_t errflag) {
    ALGORITHMS(
        Allreduce, [IB_RMA_COLL_RABENSEIFNER] = MPIR_Allreduce_intra_reduce_scatter_allgather);
    call_t call;
    const int left = BEGIN(&call, ALLREDUCE, comm, errflag)
                         ? run_reduction(&call, sendbuf, recvbuf, count, datatype, op)
                         : IB_RMA_COLL_HOSTS_CHOICE;
    return left == IB_RMA_COLL_DONE
               ? result_of(&call)
               : algorithms[left](sendbuf, recvbuf, count, datatype, op, comm, errflag);
}

int MPIDI_IB_RMA_mpi_allgather(const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype,
                               void* recvbuf, MPI_Aint recvcount, MPI_Datatype recvtype,
                               MPIR_Comm* comm, MPIR_Errflag_t errflag) {
    ALGORITHMS(Allgather, [IB_RMA_COLL_BRUCK] = MPIR_Allgather_intra_brucks,
               [IB_RMA_COLL_RECURSIVE_DOUBLING] = MPIR_Allgather_intra_recursive_doubling,
               [IB_RMA_COLL_RING] = MPIR_Allgather_intra_ring);
    call_t call;
    int left = IB_RMA_COLL_HOSTS_CHOICE;
    if (BEGIN(&call, ALLGATHER, comm, errflag)) {
        call.core.output = MPIDI_IB_RMA_buffer(recvbuf, recvcount * comm->local_size, recvtype);
        set_input(&call, sendbuf, sendcount, sendtype);
        left = run(&call);
    }
    return left == IB_RMA_COLL_DONE ? result_of(&call)
                                    : algorithms[left](sendbuf, sendcount, sendtype, recvbuf,
                                                       recvcount, recvtype, comm, errflag);
}

int MPIDI_IB_RMA_mpi_alltoall(const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype,
                              void* recvbuf, MPI_Aint recvcount, MPI_Datatype recvtype,
                              MPIR_Comm* comm, MPIR_Errflag_t errflag) {
    ALGORITHMS(Alltoall, [IB_RMA_COLL_BRUCK] = MPIR_Alltoall_intra_brucks,
               [IB_RMA_COLL_SCATTERED] = MPIR_Alltoall_intra_scattered,
               [IB_RMA_COLL_PAIRWISE] = MPIR_Alltoall_intra_pairwise);
    call_t call;
    int left = IB_RMA_COLL_HOSTS_CHOICE;
    if (BEGIN(&call, ALLTOALL, comm, errflag)) {
        call.core.output = MPIDI_IB_RMA_buffer(recvbuf, recvcount * comm->local_size, recvtype);
        set_input(&call, sendbuf, sendcount * comm->local_size, sendtype);
        left = run(&call);
    }
    return left == IB_RMA_COLL_DONE ? result_of(&call)
                                    : algorithms[left](sendbuf, sendcount, sendtype, recvbuf,
                                                       recvcount, recvtype, comm, errflag);
}
