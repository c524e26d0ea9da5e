/* Blocking collectives. The core runs each, unless the choice is MPICH's algorithm. */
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
    ib_rma_coll_state* state = MPIDI_IB_RMA_job.is_networked ? MPIDI_IB_RMA_coll_state(comm) : NULL;
    if (state == NULL) {
        return false;
    }
    MPIDI_IB_RMA_coll_init_call(call, collective, comm, state);
    call->core.peer = peer;
    call->core.tag = tag;
    call->core.failed = errflag != MPIR_ERR_NONE;
    call->errflag = errflag;
    return true;
}

/* MPICH adds the other VCIs now and then. */
static int poll_vci(int vci) {
    MPID_Progress_state own;
    own.flag = MPIDI_PROGRESS_ALL;
    own.vci_count = 1;
    own.vci[0] = vci;
    const int mpi_errno = MPID_Progress_test(&own);
    MPID_THREAD_CS_YIELD(GLOBAL, MPIR_THREAD_GLOBAL_ALLFUNC_MUTEX);
    return mpi_errno;
}

/* Carries out the steps that the core asks for, from this one until the call is done. It has the
 * VCI's lock, and lets go of it for each. */
static __attribute__((noinline)) void complete(call_t* call, int step) {
    ib_rma_vci* vci = MPIDI_IB_RMA_VCI(call->vci);
    MPIDI_IB_RMA_coll_transfers_t transfers;
    transfers.sends.started = transfers.sends.finished = 0;
    transfers.receives.started = transfers.receives.finished = 0;
    do {
        MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(call->vci).lock);
        int mpi_errno = MPI_SUCCESS;
        if (step == IB_RMA_COLL_COMBINE) {
            MPIDI_IB_RMA_coll_combine(call);
        } else if (step == IB_RMA_COLL_TRANSFER) {
            MPIDI_IB_RMA_coll_start_transfers(call, &transfers);
            while (!MPIDI_IB_RMA_coll_test_transfers(call, &transfers)) {
                MPIDI_IB_RMA_coll_note(call, poll_vci(call->vci));
            }
        } else {
            /* Any thread's poll may advance the call, which is left alone until the lock is held.
             */
            mpi_errno = poll_vci(call->vci);
        }
        MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(call->vci).lock);
        if (unlikely(mpi_errno != MPI_SUCCESS)) {
            MPIDI_IB_RMA_coll_note(call, mpi_errno);
        }
        step = MPIDI_IB_RMA_must(ib_rma_coll_resume(vci, &call->core, step));
    } while (step != IB_RMA_COLL_DONE);
}

/* False if the call is left to MPICH. */
static inline __attribute__((always_inline)) bool run(call_t* call) {
    MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(call->vci).lock);
    const int next = MPIDI_IB_RMA_must(ib_rma_coll_start(MPIDI_IB_RMA_VCI(call->vci), &call->core));
    if (next != IB_RMA_COLL_DONE && next != IB_RMA_COLL_HOSTS_CHOICE) {
        complete(call, next);
    }
    MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(call->vci).lock);
    return next != IB_RMA_COLL_HOSTS_CHOICE;
}

static inline int result_of(const call_t* call) {
    return likely(!call->core.failed) ? MPI_SUCCESS : MPIDI_IB_RMA_coll_error(call);
}

static void mark_wait(MPIR_Comm* comm, void (*mark)(ib_rma_vci* vci)) {
    if (MPIDI_IB_RMA_job.is_networked) {
        const int vci = MPIDI_IB_RMA_coll_vci(comm);
        MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(vci).lock);
        mark(MPIDI_IB_RMA_VCI(vci));
        MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(vci).lock);
    }
}

static int end_wait(MPIR_Comm* comm, int mpi_errno) {
    mark_wait(comm, ib_rma_end_wait);
    return mpi_errno;
}

/* Runs one of MPICH's algorithms as a single wait, so that the service thread sleeps through it. */
#define BY_MPICH(comm, algorithm) (mark_wait(comm, ib_rma_begin_wait), end_wait(comm, algorithm))

int MPIDI_IB_RMA_mpi_barrier(MPIR_Comm* comm, MPIR_Errflag_t errflag) {
    call_t call;
    if (BEGIN(&call, BARRIER, comm, errflag) && run(&call)) {
        return result_of(&call);
    }
    return BY_MPICH(comm, MPIR_Barrier_impl(comm, errflag));
}

int MPIDI_IB_RMA_mpi_bcast(void* buffer, MPI_Aint count, MPI_Datatype datatype, int root,
                           MPIR_Comm* comm, MPIR_Errflag_t errflag) {
    call_t call;
    if (BEGIN(&call, BCAST, comm, errflag)) {
        call.core.root = root;
        call.core.output = MPIDI_IB_RMA_buffer(buffer, count, datatype);
        if (run(&call)) {
            return result_of(&call);
        }
    }
    return BY_MPICH(comm, MPIR_Bcast_impl(buffer, count, datatype, root, comm, errflag));
}

int MPIDI_IB_RMA_mpi_reduce(const void* sendbuf, void* recvbuf, MPI_Aint count,
                            MPI_Datatype datatype, MPI_Op op, int root, MPIR_Comm* comm_ptr,
                            MPIR_Errflag_t errflag) {
    call_t call;
    if (BEGIN(&call, REDUCE, comm_ptr, errflag)) {
        call.core.root = root;
        MPIDI_IB_RMA_coll_set_reduction(&call, sendbuf, recvbuf, count, datatype, op);
        if (run(&call)) {
            return result_of(&call);
        }
    }
    return BY_MPICH(
        comm_ptr, MPIR_Reduce_impl(sendbuf, recvbuf, count, datatype, op, root, comm_ptr, errflag));
}

int MPIDI_IB_RMA_mpi_allreduce(const void* sendbuf, void* recvbuf, MPI_Aint count,
                               MPI_Datatype datatype, MPI_Op op, MPIR_Comm* comm,
                               MPIR_Errflag_t errflag) {
    call_t call;
    if (BEGIN(&call, ALLREDUCE, comm, errflag)) {
        MPIDI_IB_RMA_coll_set_reduction(&call, sendbuf, recvbuf, count, datatype, op);
        if (run(&call)) {
            return result_of(&call);
        }
    }
    return BY_MPICH(comm,
                    MPIR_Allreduce_impl(sendbuf, recvbuf, count, datatype, op, comm, errflag));
}

int MPIDI_IB_RMA_mpi_allgather(const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype,
                               void* recvbuf, MPI_Aint recvcount, MPI_Datatype recvtype,
                               MPIR_Comm* comm, MPIR_Errflag_t errflag) {
    call_t call;
    if (BEGIN(&call, ALLGATHER, comm, errflag)) {
        MPIDI_IB_RMA_coll_set_buffers(&call, sendbuf, sendcount, sendtype, recvbuf,
                                      recvcount * comm->local_size, recvtype);
        if (run(&call)) {
            return result_of(&call);
        }
    }
    return BY_MPICH(comm, MPIR_Allgather_impl(sendbuf, sendcount, sendtype, recvbuf, recvcount,
                                              recvtype, comm, errflag));
}

int MPIDI_IB_RMA_mpi_alltoall(const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype,
                              void* recvbuf, MPI_Aint recvcount, MPI_Datatype recvtype,
                              MPIR_Comm* comm, MPIR_Errflag_t errflag) {
    call_t call;
    if (BEGIN(&call, ALLTOALL, comm, errflag)) {
        MPIDI_IB_RMA_coll_set_buffers(&call, sendbuf, sendcount * comm->local_size, sendtype,
                                      recvbuf, recvcount * comm->local_size, recvtype);
        if (run(&call)) {
            return result_of(&call);
        }
    }
    return BY_MPICH(comm, MPIR_Alltoall_impl(sendbuf, sendcount, sendtype, recvbuf, recvcount,
                                             recvtype, comm, errflag));
}
