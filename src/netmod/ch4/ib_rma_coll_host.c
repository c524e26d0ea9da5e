/* What a collective's schedule needs of MPICH: other reductions than the core's, and errors. */
#include "ib_rma_coll_call.h"

typedef MPIDI_IB_RMA_coll_call_t call_t;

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
    const char* left = (const char*)call->core.source.buffer.address;
    char* right = (char*)call->core.destination.buffer.address;
    const MPI_Aint size = (MPI_Aint)call->core.destination.buffer.size;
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
