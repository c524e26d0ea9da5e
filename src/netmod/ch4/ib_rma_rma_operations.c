/* RMA: puts, gets and accumulates. */
#include "ib_rma/summary.h"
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

static int truncation_error(void) {
    return MPIDI_IB_RMA_error_code(MPI_ERR_TRUNCATE,
                                   "the operation has more data than its destination holds");
}

/* Needs ENTER_WINDOW. */
static inline void tally(MPIR_Win* win, int rank, size_t bytes) {
    if (unlikely(MPIDI_IB_RMA_job.summarizes)) {
        const MPIDI_av_entry_t* av = MPIDIU_comm_rank_to_av(win->comm_ptr, rank);
        ib_rma_summary_count_rma(MPIDI_IB_RMA_VCI(MPIDI_WIN(win, am_vci)),
                                 (int)MPIDI_IB_RMA_identity_of(av).rank, bytes);
    }
}

/* `result` is no ticket. `request` is null unless one is wanted. */
static int leave(MPIR_Win* win, int result, int rank, MPIR_Request** request) {
    if (request != NULL && result == 0) {
        MPIDI_CH4_REQUEST_CREATE(*request, MPIR_REQUEST_KIND__RMA, MPIDI_WIN(win, am_vci), 2);
        MPIR_Assertp(*request != NULL);
        result = ib_rma_notify(WINDOW(win), rank, *request);
    }
    return MPIDI_IB_RMA_leave(win, result);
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

static inline __attribute__((always_inline)) int transfer(
    bool is_put, void* origin_addr, MPI_Aint origin_count, MPI_Datatype origin_datatype,
    int target_rank, MPI_Aint target_disp, MPI_Aint target_count, MPI_Datatype target_datatype,
    MPIR_Win* win, MPIR_Request** request) {
    if (unlikely(!IS_NATIVE(win))) {
        win = generic(win);
        if (request != NULL) {
            return is_put ? MPIDIG_mpi_rput(ORIGIN, TARGET, win, request)
                          : MPIDIG_mpi_rget(ORIGIN, TARGET, win, request);
        }
        return is_put ? MPIDIG_mpi_put(ORIGIN, TARGET, win) : MPIDIG_mpi_get(ORIGIN, TARGET, win);
    }
    const ib_rma_buffer origin = MPIDI_IB_RMA_buffer(ORIGIN);
    const ib_rma_buffer target = MPIDI_IB_RMA_buffer(NULL, target_count, target_datatype);
    const size_t size = is_put ? origin.size : target.size;
    if (unlikely(size > (is_put ? target.size : origin.size))) {
        return truncation_error();
    }
    const ib_rma_layouts layouts = {origin.layout, target.layout, target.address};
    const bool is_plain = origin.layout == NULL && target.layout == NULL && target.address == 0;
    ENTER_WINDOW(win);
    tally(win, target_rank, size);
    const int result = MPIDI_IB_RMA_transfer(is_put, win, (void*)origin.address, size, target_rank,
                                             target_disp, is_plain ? NULL : &layouts);
    const bool copies = result == IB_RMA_HOST_COPIES;
    const int mpi_errno = leave(win, copies ? 0 : result, target_rank, request);
    return copies && mpi_errno == MPI_SUCCESS ? copy(is_put, ORIGIN, TARGET, win) : mpi_errno;
}

int MPIDI_IB_RMA_mpi_put(const void* origin_addr, MPI_Aint origin_count,
                         MPI_Datatype origin_datatype, int target_rank, MPI_Aint target_disp,
                         MPI_Aint target_count, MPI_Datatype target_datatype, MPIR_Win* win,
                         MPIDI_av_entry_t* addr, MPIDI_winattr_t winattr) {
    return transfer(true, (void*)ORIGIN, TARGET, win, NULL);
}

int MPIDI_IB_RMA_mpi_get(void* origin_addr, MPI_Aint origin_count, MPI_Datatype origin_datatype,
                         int target_rank, MPI_Aint target_disp, MPI_Aint target_count,
                         MPI_Datatype target_datatype, MPIR_Win* win, MPIDI_av_entry_t* addr,
                         MPIDI_winattr_t winattr) {
    return transfer(false, ORIGIN, TARGET, win, NULL);
}

int MPIDI_IB_RMA_mpi_rput(const void* origin_addr, MPI_Aint origin_count,
                          MPI_Datatype origin_datatype, int target_rank, MPI_Aint target_disp,
                          MPI_Aint target_count, MPI_Datatype target_datatype, MPIR_Win* win,
                          MPIDI_av_entry_t* addr, MPIDI_winattr_t winattr, MPIR_Request** req_p) {
    return transfer(true, (void*)ORIGIN, TARGET, win, req_p);
}

int MPIDI_IB_RMA_mpi_rget(void* origin_addr, MPI_Aint origin_count, MPI_Datatype origin_datatype,
                          int target_rank, MPI_Aint target_disp, MPI_Aint target_count,
                          MPI_Datatype target_datatype, MPIR_Win* win, MPIDI_av_entry_t* addr,
                          MPIDI_winattr_t winattr, MPIR_Request** req_p) {
    return transfer(false, ORIGIN, TARGET, win, req_p);
}

/* `accumulation` has its buffers and its operation. */
static int accumulate(ib_rma_accumulation* accumulation, bool fetches, int target_rank,
                      MPI_Aint target_disp, MPI_Aint target_count, MPI_Datatype target_datatype,
                      MPIR_Win* win, MPIR_Request** request) {
    ib_rma_target target = {target_rank, target_disp,
                            MPIDI_IB_RMA_buffer(NULL, target_count, target_datatype)};
    const size_t size =
        accumulation->operation == IB_RMA_NO_OP ? target.buffer.size : accumulation->origin.size;
    const size_t room =
        fetches ? MPL_MIN(target.buffer.size, accumulation->result.size) : target.buffer.size;
    if (size > room) {
        return truncation_error();
    }
    target.buffer.size = size;
    MPIDI_IB_RMA_describe_element(target_datatype, accumulation);
    accumulation->unordered = MPIDIG_WIN(win, info_args).accumulate_ordering == 0;
    ENTER_WINDOW(win);
    tally(win, target_rank, size);
    MPIDI_IB_RMA_note_operation(win);
    const int result = ib_rma_accumulate(WINDOW(win), accumulation, &target);
    return leave(win, MPIDI_IB_RMA_await(win, result), target_rank, request);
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
