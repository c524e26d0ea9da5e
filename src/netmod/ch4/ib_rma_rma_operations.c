/* RMA: puts, gets and accumulates. */
#include "ib_rma_rma.h"

_Static_assert(MPI_NO_OP - MPI_MAX == IB_RMA_NO_OP && MPI_MINLOC - MPI_MAX == IB_RMA_MINLOC &&
                   MPI_LAND - MPI_MAX == IB_RMA_LAND,
               "the core numbers the operations in the order of their handles");

#define ORIGIN origin_addr, origin_count, origin_datatype
#define RESULT result_addr, result_count, result_datatype
#define TARGET target_rank, target_disp, target_count, target_datatype

static MPIR_Win* generic(MPIR_Win* win) {
    ib_rma_vci* core = MPIDI_IB_RMA_VCI(MPIDI_WIN(win, am_vci));
    if (core != NULL) {
        ENTER_WINDOW(win);
        ib_rma_count_rma_fallback(core);
        EXIT_WINDOW(win);
    }
    return win;
}

static ib_rma_target target_of(int rank, MPI_Aint displacement, MPI_Aint count,
                               MPI_Datatype datatype) {
    return (ib_rma_target){rank, displacement, MPIDI_IB_RMA_buffer(NULL, count, datatype)};
}

/* Does ENTER_WINDOW, unless it returns an error. */
static int enter(MPIR_Win* win, int rank, size_t size, size_t room) {
    int mpi_errno = MPI_SUCCESS;
    ENTER_WINDOW(win);
    MPIDIG_RMA_OP_CHECK_SYNC(rank, win);
    MPIR_ERR_CHKANDJUMP1(size > room, mpi_errno, MPI_ERR_TRUNCATE, "**ib_rma", "**ib_rma %s",
                         "the operation has more data than its destination holds");
    return mpi_errno;
fn_fail:
    EXIT_WINDOW(win);
    return mpi_errno;
}

/* `request` is null unless one is wanted. */
static int leave(MPIR_Win* win, int result, int rank, MPIR_Request** request) {
    if (request != NULL && result == 0) {
        MPIDI_CH4_REQUEST_CREATE(*request, MPIR_REQUEST_KIND__RMA, MPIDI_WIN(win, am_vci), 2);
        MPIR_Assertp(*request != NULL);
        result = ib_rma_notify(WINDOW(win), rank, *request);
    }
    return MPIDI_IB_RMA_leave(win, result);
}

/* Whether the target's memory is mapped here. */
static bool is_mapped(MPIR_Win* win, int rank, MPIDI_av_entry_t* av) {
    return MPIDI_av_is_local(av) && (rank == win->comm_ptr->rank ||
                                     (MPIDI_WIN(win, winattr) & MPIDI_WINATTR_SHM_ALLOCATED) != 0);
}

static int copy(bool is_put, void* origin_addr, MPI_Aint origin_count, MPI_Datatype origin_datatype,
                int target_rank, MPI_Aint target_disp, MPI_Aint target_count,
                MPI_Datatype target_datatype, MPIR_Win* win) {
#ifdef MPIDI_CH4_DIRECT_NETMOD
    return MPI_ERR_INTERN; /* no rank is local in such a build */
#else
    /* Such a copy is over when the call returns. */
    const MPIDI_winattr_t blocking = MPIDI_WIN(win, winattr) & ~MPIDI_WINATTR_MR_PREFERRED;
    return is_put ? MPIDI_SHM_mpi_put(ORIGIN, TARGET, win, blocking)
                  : MPIDI_SHM_mpi_get(ORIGIN, TARGET, win, blocking);
#endif
}

static __attribute__((noinline)) int transfer(bool is_put, void* origin_addr, MPI_Aint origin_count,
                                              MPI_Datatype origin_datatype, int target_rank,
                                              MPI_Aint target_disp, MPI_Aint target_count,
                                              MPI_Datatype target_datatype, MPIR_Win* win,
                                              MPIDI_av_entry_t* av, MPIR_Request** request) {
    if (!IS_NATIVE(win)) {
        win = generic(win);
        if (request != NULL) {
            return is_put ? MPIDIG_mpi_rput(ORIGIN, TARGET, win, request)
                          : MPIDIG_mpi_rget(ORIGIN, TARGET, win, request);
        }
        return is_put ? MPIDIG_mpi_put(ORIGIN, TARGET, win) : MPIDIG_mpi_get(ORIGIN, TARGET, win);
    }
    const ib_rma_buffer origin = MPIDI_IB_RMA_buffer(ORIGIN);
    ib_rma_target target = target_of(TARGET);
    const size_t size = is_put ? origin.size : target.buffer.size;
    int mpi_errno = enter(win, target_rank, size, is_put ? target.buffer.size : origin.size);
    if (mpi_errno != MPI_SUCCESS || size == 0) {
        return mpi_errno != MPI_SUCCESS ? mpi_errno : leave(win, 0, target_rank, request);
    }
    target.buffer.size = size;
    if (is_mapped(win, target_rank, av)) {
        mpi_errno = leave(win, ib_rma_admit(WINDOW(win), &target, is_put), target_rank, request);
        return mpi_errno != MPI_SUCCESS ? mpi_errno : copy(is_put, ORIGIN, TARGET, win);
    }
    return leave(win, (is_put ? ib_rma_put : ib_rma_get)(WINDOW(win), &origin, &target),
                 target_rank, request);
}

/* The size of data that has the same built-in type and count on both sides, or else 0. */
static size_t plain_size(MPI_Aint count, MPI_Datatype datatype, MPI_Aint target_count,
                         MPI_Datatype target_datatype) {
    return datatype == target_datatype && count == target_count && HANDLE_IS_BUILTIN(datatype)
               ? (size_t)count * MPIR_Datatype_get_basic_size(datatype)
               : 0;
}

static inline __attribute__((always_inline)) int join_or_transfer(
    bool is_put, void* origin_addr, MPI_Aint origin_count, MPI_Datatype origin_datatype,
    int target_rank, MPI_Aint target_disp, MPI_Aint target_count, MPI_Datatype target_datatype,
    MPIR_Win* win, MPIDI_av_entry_t* av, MPIR_Request** request) {
    if (likely(IS_NATIVE(win))) {
        const size_t size =
            plain_size(origin_count, origin_datatype, target_count, target_datatype);
        ENTER_WINDOW(win);
        if (MPIDI_IB_RMA_must(
                is_put
                    ? ib_rma_join_put(WINDOW(win), origin_addr, size, target_rank, target_disp)
                    : ib_rma_join_get(WINDOW(win), origin_addr, size, target_rank, target_disp))) {
            return leave(win, 0, target_rank, request);
        }
        EXIT_WINDOW(win);
    }
    return transfer(is_put, ORIGIN, TARGET, win, av, request);
}

int MPIDI_IB_RMA_mpi_put(const void* origin_addr, MPI_Aint origin_count,
                         MPI_Datatype origin_datatype, int target_rank, MPI_Aint target_disp,
                         MPI_Aint target_count, MPI_Datatype target_datatype, MPIR_Win* win,
                         MPIDI_av_entry_t* addr, MPIDI_winattr_t winattr) {
    return join_or_transfer(true, (void*)ORIGIN, TARGET, win, addr, NULL);
}

int MPIDI_IB_RMA_mpi_get(void* origin_addr, MPI_Aint origin_count, MPI_Datatype origin_datatype,
                         int target_rank, MPI_Aint target_disp, MPI_Aint target_count,
                         MPI_Datatype target_datatype, MPIR_Win* win, MPIDI_av_entry_t* addr,
                         MPIDI_winattr_t winattr) {
    return join_or_transfer(false, ORIGIN, TARGET, win, addr, NULL);
}

int MPIDI_IB_RMA_mpi_rput(const void* origin_addr, MPI_Aint origin_count,
                          MPI_Datatype origin_datatype, int target_rank, MPI_Aint target_disp,
                          MPI_Aint target_count, MPI_Datatype target_datatype, MPIR_Win* win,
                          MPIDI_av_entry_t* addr, MPIDI_winattr_t winattr, MPIR_Request** req_p) {
    return join_or_transfer(true, (void*)ORIGIN, TARGET, win, addr, req_p);
}

int MPIDI_IB_RMA_mpi_rget(void* origin_addr, MPI_Aint origin_count, MPI_Datatype origin_datatype,
                          int target_rank, MPI_Aint target_disp, MPI_Aint target_count,
                          MPI_Datatype target_datatype, MPIR_Win* win, MPIDI_av_entry_t* addr,
                          MPIDI_winattr_t winattr, MPIR_Request** req_p) {
    return join_or_transfer(false, ORIGIN, TARGET, win, addr, req_p);
}

/* `accumulation` has its buffers and its operation. */
static int accumulate(ib_rma_accumulation* accumulation, bool fetches, int target_rank,
                      MPI_Aint target_disp, MPI_Aint target_count, MPI_Datatype target_datatype,
                      MPIR_Win* win, MPIR_Request** request) {
    ib_rma_target target = target_of(TARGET);
    const size_t size =
        accumulation->operation == IB_RMA_NO_OP ? target.buffer.size : accumulation->origin.size;
    const size_t room =
        fetches ? MPL_MIN(target.buffer.size, accumulation->result.size) : target.buffer.size;
    const int mpi_errno = enter(win, target_rank, size, room);
    if (mpi_errno != MPI_SUCCESS || size == 0) {
        return mpi_errno != MPI_SUCCESS ? mpi_errno : leave(win, 0, target_rank, request);
    }
    if ((unsigned)accumulation->operation >= IB_RMA_OPERATIONS) {
        return leave(win, IB_RMA_UNDEFINED_OPERATION, target_rank, request);
    }
    target.buffer.size = size;
    MPIDI_IB_RMA_describe_element(target_datatype, accumulation);
    accumulation->unordered = MPIDIG_WIN(win, info_args).accumulate_ordering == 0;
    return leave(win, ib_rma_accumulate(WINDOW(win), accumulation, &target), target_rank, request);
}

static ib_rma_accumulation accumulation_of(const void* origin_addr, MPI_Aint origin_count,
                                           MPI_Datatype origin_datatype, MPI_Op op) {
    ib_rma_accumulation accumulation = {.operation = op - MPI_MAX};
    if (op != MPI_NO_OP) {
        accumulation.origin = MPIDI_IB_RMA_buffer(ORIGIN);
    }
    return accumulation;
}

int MPIDI_IB_RMA_mpi_accumulate(const void* origin_addr, MPI_Aint origin_count,
                                MPI_Datatype origin_datatype, int target_rank, MPI_Aint target_disp,
                                MPI_Aint target_count, MPI_Datatype target_datatype, MPI_Op op,
                                MPIR_Win* win, MPIDI_av_entry_t* addr, MPIDI_winattr_t winattr) {
    return MPIDI_IB_RMA_mpi_raccumulate(ORIGIN, TARGET, op, win, addr, winattr, NULL);
}

int MPIDI_IB_RMA_mpi_raccumulate(const void* origin_addr, MPI_Aint origin_count,
                                 MPI_Datatype origin_datatype, int target_rank,
                                 MPI_Aint target_disp, MPI_Aint target_count,
                                 MPI_Datatype target_datatype, MPI_Op op, MPIR_Win* win,
                                 MPIDI_av_entry_t* addr, MPIDI_winattr_t winattr,
                                 MPIR_Request** req_p) {
    if (!IS_NATIVE(win)) {
        return req_p != NULL ? MPIDIG_mpi_raccumulate(ORIGIN, TARGET, op, generic(win), req_p)
                             : MPIDIG_mpi_accumulate(ORIGIN, TARGET, op, generic(win));
    }
    ib_rma_accumulation accumulation = accumulation_of(ORIGIN, op);
    return accumulate(&accumulation, false, TARGET, win, req_p);
}

int MPIDI_IB_RMA_mpi_get_accumulate(const void* origin_addr, MPI_Aint origin_count,
                                    MPI_Datatype origin_datatype, void* result_addr,
                                    MPI_Aint result_count, MPI_Datatype result_datatype,
                                    int target_rank, MPI_Aint target_disp, MPI_Aint target_count,
                                    MPI_Datatype target_datatype, MPI_Op op, MPIR_Win* win,
                                    MPIDI_av_entry_t* addr, MPIDI_winattr_t winattr) {
    return MPIDI_IB_RMA_mpi_rget_accumulate(ORIGIN, RESULT, TARGET, op, win, addr, winattr, NULL);
}

int MPIDI_IB_RMA_mpi_rget_accumulate(const void* origin_addr, MPI_Aint origin_count,
                                     MPI_Datatype origin_datatype, void* result_addr,
                                     MPI_Aint result_count, MPI_Datatype result_datatype,
                                     int target_rank, MPI_Aint target_disp, MPI_Aint target_count,
                                     MPI_Datatype target_datatype, MPI_Op op, MPIR_Win* win,
                                     MPIDI_av_entry_t* addr, MPIDI_winattr_t winattr,
                                     MPIR_Request** req_p) {
    if (!IS_NATIVE(win)) {
        return req_p != NULL
                   ? MPIDIG_mpi_rget_accumulate(ORIGIN, RESULT, TARGET, op, generic(win), req_p)
                   : MPIDIG_mpi_get_accumulate(ORIGIN, RESULT, TARGET, op, generic(win));
    }
    ib_rma_accumulation accumulation = accumulation_of(ORIGIN, op);
    accumulation.result = MPIDI_IB_RMA_buffer(RESULT);
    return accumulate(&accumulation, true, TARGET, win, req_p);
}

int MPIDI_IB_RMA_mpi_fetch_and_op(const void* origin_addr, void* result_addr, MPI_Datatype datatype,
                                  int target_rank, MPI_Aint target_disp, MPI_Op op, MPIR_Win* win,
                                  MPIDI_av_entry_t* addr, MPIDI_winattr_t winattr) {
    return MPIDI_IB_RMA_mpi_rget_accumulate(origin_addr, 1, datatype, result_addr, 1, datatype,
                                            target_rank, target_disp, 1, datatype, op, win, addr,
                                            winattr, NULL);
}

int MPIDI_IB_RMA_mpi_compare_and_swap(const void* origin_addr, const void* compare_addr,
                                      void* result_addr, MPI_Datatype datatype, int target_rank,
                                      MPI_Aint target_disp, MPIR_Win* win, MPIDI_av_entry_t* addr,
                                      MPIDI_winattr_t winattr) {
    if (!IS_NATIVE(win)) {
        return MPIDIG_mpi_compare_and_swap(origin_addr, compare_addr, result_addr, datatype,
                                           target_rank, target_disp, generic(win));
    }
    ib_rma_accumulation accumulation = {.origin = MPIDI_IB_RMA_buffer(origin_addr, 1, datatype),
                                        .result = MPIDI_IB_RMA_buffer(result_addr, 1, datatype),
                                        .compare = compare_addr,
                                        .operation = IB_RMA_COMPARE_AND_SWAP};
    return accumulate(&accumulation, true, target_rank, target_disp, 1, datatype, win, NULL);
}
