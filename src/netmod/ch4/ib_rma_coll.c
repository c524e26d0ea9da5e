/* Blocking collectives. The core runs each, unless the choice is MPICH's algorithm. */
#include "ib_rma_coll_describe.h"
#include "ib_rma_shortcut_progress.h"

typedef MPIDI_IB_RMA_coll_call_t call_t;

static ib_rma_endpoint* peer(ib_rma_coll_call* core, int rank) {
    const call_t* call = (call_t*)core;
    /* Polls do not see what the core takes from a ring, and would take this rank for idle. */
    MPIDI_IB_RMA_global.vcis[call->vci].idle_polls = 0;
    return MPIDI_IB_RMA_endpoint(MPIDIU_comm_rank_to_av(call->comm, rank), call->vci, call->vci);
}

static const int tags[] = {
    MPIR_BARRIER_TAG,        MPIR_BCAST_TAG,     MPIR_REDUCE_TAG,
    MPIR_ALLREDUCE_TAG,      MPIR_ALLGATHER_TAG, MPIR_ALLTOALL_TAG,
    MPIR_GATHER_TAG,         MPIR_SCATTER_TAG,   MPIR_ALLGATHERV_TAG,
    MPIR_REDUCE_SCATTER_TAG, MPIR_SCAN_TAG,      [IB_RMA_BLOCKS] = MPIR_ALLTOALLV_TAG};

/* False if the core has no say. */
static inline bool begin(call_t* call, ib_rma_collective collective, MPIR_Comm* comm,
                         MPIR_Errflag_t errflag, ib_rma_coll_block* few_blocks) {
    ib_rma_coll_state* state = MPIDI_IB_RMA_coll_state(comm);
    if (state == NULL) {
        return false;
    }
    MPIDI_IB_RMA_coll_init_call(call, collective, comm, state);
    call->core.peer = peer;
    call->core.tag = tags[collective];
    call->core.failed = errflag != MPIR_ERR_NONE;
    call->errflag = errflag;
    call->few_blocks = few_blocks;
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
    do {
        if (step == IB_RMA_COLL_POLL && !MPIR_IS_THREADED) {
            const int mpi_errno = progress(ANY_FORM, call->vci);
            if (unlikely(mpi_errno != MPI_SUCCESS)) {
                MPIDI_IB_RMA_coll_note(call, mpi_errno);
            }
            step = MPIDI_IB_RMA_must(ib_rma_coll_resume(vci, &call->core, step));
            continue;
        }
        MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(call->vci).lock);
        int mpi_errno = MPI_SUCCESS;
        if (step == IB_RMA_COLL_COMBINE) {
            MPIDI_IB_RMA_coll_combine(call);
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
    if (call->blocks != NULL) {
        MPL_free(call->blocks);
    }
    return next != IB_RMA_COLL_HOSTS_CHOICE;
}

static inline int result_of(const call_t* call) {
    return likely(!call->core.failed) ? MPI_SUCCESS : MPIDI_IB_RMA_coll_error(call);
}

static void mark_wait(MPIR_Comm* comm, void (*mark)(ib_rma_vci* vci)) {
    if (MPIDI_IB_RMA_global.process != NULL) {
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

/* MPICH's own ways of forcing an algorithm come first. */
#define BODY(name, NAME, kind, arguments, errflag, mpichs)                                       \
    {                                                                                            \
        call_t call;                                                                             \
        ib_rma_coll_block few[IB_RMA_##kind >= IB_RMA_ALLGATHERV ? MPIDI_IB_RMA_FEW_BLOCKS : 1]; \
        if (MPIR_CVAR_##NAME##_INTRA_ALGORITHM == MPIR_CVAR_##NAME##_INTRA_ALGORITHM_auto &&     \
            begin(&call, IB_RMA_##kind, comm, errflag, few) &&                                   \
            describe_##name(&call, MPIDI_IB_RMA_LIST arguments) && run(&call)) {                 \
            return result_of(&call);                                                             \
        }                                                                                        \
        return BY_MPICH(comm, mpichs);                                                           \
    }

#define BLOCKING(ENTRY, name, Name, NAME, kind, parameters, arguments)               \
    int MPIDI_IB_RMA_mpi_##name MPIDI_IB_RMA_AND(parameters, MPIR_Errflag_t errflag) \
        BODY(name, NAME, kind, arguments, errflag,                                   \
             MPIR_##Name##_impl MPIDI_IB_RMA_AND(arguments, errflag))
#define AMONG_NEIGHBOURS(ENTRY, name, Name, NAME, kind, parameters, arguments)              \
    int MPIDI_IB_RMA_mpi_##name parameters BODY(name, NAME, kind, arguments, MPIR_ERR_NONE, \
                                                MPIR_##Name##_impl arguments)

MPIDI_IB_RMA_COLLECTIVES(BLOCKING, )
MPIDI_IB_RMA_NEIGHBOUR_COLLECTIVES(AMONG_NEIGHBOURS, )
