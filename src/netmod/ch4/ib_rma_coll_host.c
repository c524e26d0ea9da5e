/* What the core's collectives ask of MPICH. The core runs under its VCI's lock, which these give up
 * while they are in MPICH. */
#include "ib_rma_coll_call.h"

typedef MPIDI_IB_RMA_coll_call_t call_t;

/* As in MPICH's own algorithms, a call that has failed goes on, and tells the ranks it sends to. */
static void note(call_t* call, int mpi_errno) {
    if (unlikely(mpi_errno != MPI_SUCCESS)) {
        call->core.failed = true;
        if (MPIR_ERR_GET_CLASS(mpi_errno) == MPIX_ERR_PROC_FAILED) {
            call->errflag = MPIR_ERR_PROC_FAILED;
        }
        if (call->mpi_errno == MPI_SUCCESS) {
            call->mpi_errno = mpi_errno;
        }
    }
}

static call_t* leave_core(ib_rma_coll_call* core) {
    call_t* call = (call_t*)core;
    MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(call->vci).lock);
    if (unlikely(core->failed) && call->errflag == MPIR_ERR_NONE) {
        call->errflag = MPIR_ERR_OTHER;
    }
    return call;
}

static void return_to_core(call_t* call, int mpi_errno) {
    note(call, mpi_errno);
    MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(call->vci).lock);
}

static ib_rma_endpoint* peer(ib_rma_coll_call* core, int rank) {
    const call_t* call = (call_t*)core;
    /* Polls do not see what arrives in slots, and would take this rank for idle. */
    MPIDI_IB_RMA_global.vcis[call->vci].idle_polls = 0;
    MPIDI_av_entry_t* av = MPIDIU_comm_rank_to_av(call->comm, rank);
#ifndef MPIDI_CH4_DIRECT_NETMOD
    if (MPIDI_av_is_local(av)) {
        return NULL;
    }
#endif
    return MPIDI_IB_RMA_endpoint(av, call->vci, call->vci);
}

static void progress(ib_rma_coll_call* core) {
    call_t* call = leave_core(core);
    const int mpi_errno = MPID_Progress_test(NULL);
    MPID_THREAD_CS_YIELD(GLOBAL, MPIR_THREAD_GLOBAL_ALLFUNC_MUTEX);
    return_to_core(call, mpi_errno);
}

/* The operation expects both operands as the datatype lays them out. */
static int combine_with_gaps(const call_t* call, const MPIR_Datatype* type, const void* left,
                             void* right, MPI_Aint size) {
    const MPI_Aint count = size / type->size;
    const MPI_Aint last = (count - 1) * type->extent;
    const MPI_Aint low = type->true_lb + MPL_MIN(last, 0);
    const MPI_Aint span = type->true_ub + MPL_MAX(last, 0) - low;
    const MPI_Aint stride = MPL_ROUND_UP_ALIGN(span, MPL_CACHELINE_SIZE);
    char* memory = MPL_malloc(2 * stride, MPL_MEM_COLL);
    MPIR_Assertp(memory != NULL);
    char* first = memory - low;
    char* second = first + stride;

    int mpi_errno = MPIR_Localcopy(left, size, MPI_BYTE, first, count, call->datatype);
    if (mpi_errno == MPI_SUCCESS) {
        mpi_errno = MPIR_Localcopy(right, size, MPI_BYTE, second, count, call->datatype);
    }
    if (mpi_errno == MPI_SUCCESS) {
        mpi_errno = MPIR_Reduce_local(first, second, count, call->datatype, call->op);
    }
    if (mpi_errno == MPI_SUCCESS) {
        mpi_errno = MPIR_Localcopy(second, count, call->datatype, right, size, MPI_BYTE);
    }
    MPL_free(memory);
    return mpi_errno;
}

static int combine_packed(const call_t* call, const char* left, char* right, MPI_Aint size) {
    if (likely(HANDLE_IS_BUILTIN(call->datatype))) {
        return MPIR_Reduce_local(left, right, size / MPIR_Datatype_get_basic_size(call->datatype),
                                 call->datatype, call->op);
    }
    MPIR_Datatype* type = NULL;
    MPIR_Datatype_get_ptr(call->datatype, type);
    if (!type->is_contig) {
        return combine_with_gaps(call, type, left, right, size);
    }
    return MPIR_Reduce_local(left - type->true_lb, right - type->true_lb, size / type->size,
                             call->datatype, call->op);
}

static void combine(ib_rma_coll_call* core, const void* left, void* right, size_t size) {
    call_t* call = leave_core(core);
    return_to_core(call, combine_packed(call, left, right, (MPI_Aint)size));
}

static void* start_send(ib_rma_coll_call* core, int rank, const void* data, size_t size) {
    call_t* call = leave_core(core);
    MPIR_Request* request = NULL;
    return_to_core(call, MPIC_Isend(data, (MPI_Aint)size, MPI_BYTE, rank, call->tag, call->comm,
                                    &request, call->errflag));
    return request;
}

static void* start_receive(ib_rma_coll_call* core, int rank, void* data, size_t size) {
    call_t* call = leave_core(core);
    MPIR_Request* request = NULL;
    return_to_core(
        call, MPIC_Irecv(data, (MPI_Aint)size, MPI_BYTE, rank, call->tag, call->comm, &request));
    return request;
}

static size_t finish(ib_rma_coll_call* core, void* pending) {
    call_t* call = leave_core(core);
    MPIR_Request* request = pending;
    int mpi_errno = MPIC_Wait(request);
    size_t size = 0;
    if (mpi_errno == MPI_SUCCESS && request->kind == MPIR_REQUEST_KIND__RECV) {
        size = MPIR_STATUS_GET_COUNT(request->status);
    }
    MPIR_Request_free(request);
    return_to_core(call, mpi_errno);
    return size;
}

static void wrong_size(ib_rma_coll_call* core, size_t found, size_t expected) {
    note((call_t*)core,
         MPIR_Err_create_code(MPI_SUCCESS, MPIR_ERR_RECOVERABLE, __func__, __LINE__,
                              found > expected ? MPI_ERR_TRUNCATE : MPI_ERR_OTHER,
                              "**collective_size_mismatch", "**collective_size_mismatch %d %d",
                              (int)MPL_MIN(found, INT_MAX), (int)MPL_MIN(expected, INT_MAX)));
}

const ib_rma_coll_host MPIDI_IB_RMA_coll_host = {.peer = peer,
                                                 .progress = progress,
                                                 .combine = combine,
                                                 .start_send = start_send,
                                                 .start_receive = start_receive,
                                                 .finish = finish,
                                                 .wrong_size = wrong_size};
