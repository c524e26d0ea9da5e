/* The loop of a blocking collective, and the steps of its schedule that need MPICH. */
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

static int combine(const call_t* call) {
    const char* left = call->core.source.data;
    char* right = call->core.destination.data;
    const MPI_Aint size = (MPI_Aint)call->core.destination.size;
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

/* The transfers of one direction that are in flight, oldest first. */
enum { QUEUE_LENGTH = IB_RMA_COLL_MOST_IN_FLIGHT + 1 };
typedef struct {
    unsigned started, finished;
    MPIR_Request* requests[QUEUE_LENGTH];
    size_t sizes[QUEUE_LENGTH];
} queue_t;

static void enqueue(queue_t* queue, MPIR_Request* request, size_t size) {
    if (request != NULL) {
        queue->requests[queue->started % QUEUE_LENGTH] = request;
        queue->sizes[queue->started++ % QUEUE_LENGTH] = size;
    }
}

static void finish_all_but(call_t* call, queue_t* queue, unsigned in_flight) {
    while (queue->started - queue->finished > in_flight) {
        const unsigned index = queue->finished++ % QUEUE_LENGTH;
        MPIR_Request* request = queue->requests[index];
        note(call, MPIC_Wait(request));
        if (request->kind == MPIR_REQUEST_KIND__RECV) {
            ib_rma_coll_check_size(&call->core, MPIR_STATUS_GET_COUNT(request->status),
                                   queue->sizes[index]);
        }
        MPIR_Request_free(request);
    }
}

static void transfer(call_t* call, queue_t* sends, queue_t* receives) {
    const ib_rma_coll_operand* out = &call->core.source;
    const ib_rma_coll_operand* in = &call->core.destination;
    if (unlikely(call->core.failed) && call->errflag == MPIR_ERR_NONE) {
        call->errflag = MPIR_ERR_OTHER;
    }
    if (out->rank != IB_RMA_COLL_NO_RANK) {
        MPIR_Request* request = NULL;
        note(call, MPIC_Isend(out->data, (MPI_Aint)out->size, MPI_BYTE, out->rank, call->tag,
                              call->comm, &request, call->errflag));
        enqueue(sends, request, out->size);
    }
    if (in->rank != IB_RMA_COLL_NO_RANK) {
        MPIR_Request* request = NULL;
        note(call, MPIC_Irecv(in->data, (MPI_Aint)in->size, MPI_BYTE, in->rank, call->tag,
                              call->comm, &request));
        enqueue(receives, request, in->size);
    }
    finish_all_but(call, receives, in->in_flight);
    finish_all_but(call, sends, out->in_flight);
}

void MPIDI_IB_RMA_coll_complete(call_t* call, int step) {
    queue_t sends;
    queue_t receives;
    sends.started = sends.finished = receives.started = receives.finished = 0;
    do {
        int mpi_errno = MPI_SUCCESS;
        if (step == IB_RMA_COLL_COMBINE) {
            mpi_errno = combine(call);
        } else if (step == IB_RMA_COLL_TRANSFER) {
            transfer(call, &sends, &receives);
        } else {
            /* Any thread's poll may advance the call, which is left alone until the lock is held.
             */
            mpi_errno = MPID_Progress_test(NULL);
            MPID_THREAD_CS_YIELD(GLOBAL, MPIR_THREAD_GLOBAL_ALLFUNC_MUTEX);
        }
        MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(call->vci).lock);
        note(call, mpi_errno);
        step =
            MPIDI_IB_RMA_must(ib_rma_coll_resume(MPIDI_IB_RMA_VCI(call->vci), &call->core, step));
        MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(call->vci).lock);
    } while (step != IB_RMA_COLL_DONE);
}
