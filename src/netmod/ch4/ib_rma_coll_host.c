/* The steps of a collective's schedule that need MPICH. */
#include "ib_rma_coll_call.h"

typedef MPIDI_IB_RMA_coll_call_t call_t;
typedef MPIDI_IB_RMA_coll_queue_t queue_t;

void MPIDI_IB_RMA_coll_note(call_t* call, int mpi_errno) {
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

int MPIDI_IB_RMA_coll_error(const call_t* call) {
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

void MPIDI_IB_RMA_coll_combine(call_t* call) {
    MPIDI_IB_RMA_coll_note(call, combine(call));
}

enum { QUEUE_LENGTH = IB_RMA_COLL_MOST_IN_FLIGHT + 1 };

static void enqueue(queue_t* queue, MPIR_Request* request, size_t size) {
    if (request != NULL) {
        queue->requests[queue->started % QUEUE_LENGTH] = request;
        queue->sizes[queue->started++ % QUEUE_LENGTH] = size;
    }
}

static bool finish_all_but(call_t* call, queue_t* queue, unsigned in_flight) {
    for (; queue->started - queue->finished > in_flight; queue->finished++) {
        const unsigned index = queue->finished % QUEUE_LENGTH;
        MPIR_Request* request = queue->requests[index];
        if (!MPIR_Request_is_complete(request)) {
            return false;
        }
        if (request->kind == MPIR_REQUEST_KIND__RECV) {
            MPIDI_IB_RMA_coll_note(call, MPIR_Process_status(&request->status));
            ib_rma_coll_check_size(&call->core, MPIR_STATUS_GET_COUNT(request->status),
                                   queue->sizes[index]);
        } else {
            MPIDI_IB_RMA_coll_note(call, request->status.MPI_ERROR);
        }
        MPIR_Request_free(request);
    }
    return true;
}

void MPIDI_IB_RMA_coll_start_transfers(call_t* call, MPIDI_IB_RMA_coll_transfers_t* transfers) {
    const ib_rma_coll_operand* out = &call->core.source;
    const ib_rma_coll_operand* in = &call->core.destination;
    if (unlikely(call->core.failed) && call->errflag == MPIR_ERR_NONE) {
        call->errflag = MPIR_ERR_OTHER;
    }
    if (out->rank != IB_RMA_COLL_NO_RANK) {
        MPIR_Request* request = NULL;
        MPIDI_IB_RMA_coll_note(
            call, MPIC_Isend(out->data, (MPI_Aint)out->size, MPI_BYTE, out->rank, call->core.tag,
                             call->comm, &request, call->errflag));
        enqueue(&transfers->sends, request, out->size);
    }
    if (in->rank != IB_RMA_COLL_NO_RANK) {
        MPIR_Request* request = NULL;
        MPIDI_IB_RMA_coll_note(call, MPIC_Irecv(in->data, (MPI_Aint)in->size, MPI_BYTE, in->rank,
                                                call->core.tag, call->comm, &request));
        enqueue(&transfers->receives, request, in->size);
    }
}

bool MPIDI_IB_RMA_coll_test_transfers(call_t* call, MPIDI_IB_RMA_coll_transfers_t* transfers) {
    return finish_all_but(call, &transfers->receives, call->core.destination.in_flight) &&
           finish_all_but(call, &transfers->sends, call->core.source.in_flight);
}
