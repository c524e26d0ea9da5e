/* RMA: contiguous puts and gets by RDMA; all else, and synchronisation, by MPICH's generic code. */
#include "ib_rma/rma.h"
#include "ib_rma_glue.h"

#define WINDOW(win) ((win)->dev.netmod.ib_rma.state)

static int expose(MPIR_Win* win) {
    WINDOW(win) = NULL;
    if (MPIDI_IB_RMA_global.process == NULL || MPIDI_IB_RMA_global.mode != IB_RMA_MODE_NATIVE) {
        return MPI_SUCCESS;
    }
    ib_rma_exposure own;
    ib_rma_exposure* all = NULL;
    WINDOW(win) = ib_rma_window_create(MPIDI_IB_RMA_global.process, win->base, win->size,
                                       win->disp_unit, win->comm_ptr->local_size, &own, &all);
    if (WINDOW(win) == NULL) {
        return MPIDI_IB_RMA_report_error();
    }
    MPIR_Errflag_t errflag = MPIR_ERR_NONE;
    return MPIR_Allgather(&own, sizeof(own), MPI_BYTE, all, sizeof(own), MPI_BYTE, win->comm_ptr,
                          &errflag);
}

static int keep_generic(MPIR_Win* win) {
    WINDOW(win) = NULL;
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_win_create_hook(MPIR_Win* win) {
    return expose(win);
}

int MPIDI_IB_RMA_mpi_win_allocate_hook(MPIR_Win* win) {
    return expose(win);
}

int MPIDI_IB_RMA_mpi_win_allocate_shared_hook(MPIR_Win* win) {
    return keep_generic(win);
}

int MPIDI_IB_RMA_mpi_win_create_dynamic_hook(MPIR_Win* win) {
    return keep_generic(win);
}

int MPIDI_IB_RMA_mpi_win_attach_hook(MPIR_Win* win, void* base, MPI_Aint size) {
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_win_detach_hook(MPIR_Win* win, const void* base) {
    return MPI_SUCCESS;
}

static int complete(MPIR_Win* win, bool remote) {
    int mpi_errno = MPI_SUCCESS;
    if (WINDOW(win) == NULL) {
        return mpi_errno;
    }
    const int vci = MPIDI_WIN(win, am_vci);
    MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(vci).lock);
    MPIDIU_PROGRESS_WHILE(!MPIDI_IB_RMA_must(ib_rma_try_flush(WINDOW(win), remote)), vci);
fn_fail:
    MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(vci).lock);
    return mpi_errno;
}

int MPIDI_IB_RMA_mpi_win_free_hook(MPIR_Win* win) {
    const int mpi_errno = complete(win, false);
    if (WINDOW(win) != NULL && mpi_errno == MPI_SUCCESS) {
        ib_rma_window_free(WINDOW(win));
    }
    return mpi_errno;
}

int MPIDI_IB_RMA_rma_win_cmpl_hook(MPIR_Win* win) {
    return complete(win, true);
}

int MPIDI_IB_RMA_rma_win_local_cmpl_hook(MPIR_Win* win) {
    return complete(win, false);
}

int MPIDI_IB_RMA_rma_target_cmpl_hook(int rank, MPIR_Win* win) {
    return complete(win, true);
}

int MPIDI_IB_RMA_rma_target_local_cmpl_hook(int rank, MPIR_Win* win) {
    return complete(win, false);
}

static MPIR_Win* generic(MPIR_Win* win) {
    ib_rma_lane* lane = MPIDI_IB_RMA_LANE(MPIDI_WIN(win, am_vci));
    if (lane != NULL) {
        ib_rma_count_rma_fallback(lane);
    }
    return win;
}

/* Sets *done unless the operation is left to the generic code. */
static int try_rdma(__typeof__(ib_rma_put)* start, ib_rma_buffer origin, int rank,
                    MPI_Aint displacement, ib_rma_buffer target, MPIR_Win* win, bool* done) {
    int mpi_errno = MPI_SUCCESS;
    if (WINDOW(win) == NULL || rank == win->comm_ptr->rank || origin.size == 0) {
        return mpi_errno;
    }
    MPIDIG_RMA_OP_CHECK_SYNC(rank, win);
    const int vci = MPIDI_WIN(win, am_vci);
    MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(vci).lock);
    ib_rma_peer* peer =
        MPIDI_IB_RMA_peer(MPIDIU_comm_rank_to_av(win->comm_ptr, rank), vci, IB_RMA_SERVICE_LANE);
    *done = MPIDI_IB_RMA_must(start(WINDOW(win), peer, rank, &origin, displacement, &target));
    MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(vci).lock);
fn_fail:
    return mpi_errno;
}

int MPIDI_IB_RMA_mpi_put(const void* origin_addr, int origin_count, MPI_Datatype origin_datatype,
                         int target_rank, MPI_Aint target_disp, int target_count,
                         MPI_Datatype target_datatype, MPIR_Win* win, MPIDI_av_entry_t* addr,
                         MPIDI_winattr_t winattr) {
    bool done = false;
    const int mpi_errno = try_rdma(
        ib_rma_put, MPIDI_IB_RMA_buffer(origin_addr, origin_count, origin_datatype), target_rank,
        target_disp, MPIDI_IB_RMA_buffer(NULL, target_count, target_datatype), win, &done);
    if (done || mpi_errno != MPI_SUCCESS) {
        return mpi_errno;
    }
    return MPIDIG_mpi_put(origin_addr, origin_count, origin_datatype, target_rank, target_disp,
                          target_count, target_datatype, generic(win));
}

int MPIDI_IB_RMA_mpi_rput(const void* origin_addr, int origin_count, MPI_Datatype origin_datatype,
                          int target_rank, MPI_Aint target_disp, int target_count,
                          MPI_Datatype target_datatype, MPIR_Win* win, MPIDI_av_entry_t* addr,
                          MPIDI_winattr_t winattr, MPIR_Request** req_p) {
    return MPIDIG_mpi_rput(origin_addr, origin_count, origin_datatype, target_rank, target_disp,
                           target_count, target_datatype, generic(win), req_p);
}

int MPIDI_IB_RMA_mpi_get(void* origin_addr, int origin_count, MPI_Datatype origin_datatype,
                         int target_rank, MPI_Aint target_disp, int target_count,
                         MPI_Datatype target_datatype, MPIR_Win* win, MPIDI_av_entry_t* addr,
                         MPIDI_winattr_t winattr) {
    bool done = false;
    const int mpi_errno = try_rdma(
        ib_rma_get, MPIDI_IB_RMA_buffer(origin_addr, origin_count, origin_datatype), target_rank,
        target_disp, MPIDI_IB_RMA_buffer(NULL, target_count, target_datatype), win, &done);
    if (done || mpi_errno != MPI_SUCCESS) {
        return mpi_errno;
    }
    return MPIDIG_mpi_get(origin_addr, origin_count, origin_datatype, target_rank, target_disp,
                          target_count, target_datatype, generic(win));
}

int MPIDI_IB_RMA_mpi_rget(void* origin_addr, int origin_count, MPI_Datatype origin_datatype,
                          int target_rank, MPI_Aint target_disp, int target_count,
                          MPI_Datatype target_datatype, MPIR_Win* win, MPIDI_av_entry_t* addr,
                          MPIDI_winattr_t winattr, MPIR_Request** req_p) {
    return MPIDIG_mpi_rget(origin_addr, origin_count, origin_datatype, target_rank, target_disp,
                           target_count, target_datatype, generic(win), req_p);
}

int MPIDI_IB_RMA_mpi_accumulate(const void* origin_addr, int origin_count,
                                MPI_Datatype origin_datatype, int target_rank, MPI_Aint target_disp,
                                int target_count, MPI_Datatype target_datatype, MPI_Op op,
                                MPIR_Win* win, MPIDI_av_entry_t* addr, MPIDI_winattr_t winattr) {
    return MPIDIG_mpi_accumulate(origin_addr, origin_count, origin_datatype, target_rank,
                                 target_disp, target_count, target_datatype, op, generic(win));
}

int MPIDI_IB_RMA_mpi_raccumulate(const void* origin_addr, int origin_count,
                                 MPI_Datatype origin_datatype, int target_rank,
                                 MPI_Aint target_disp, int target_count,
                                 MPI_Datatype target_datatype, MPI_Op op, MPIR_Win* win,
                                 MPIDI_av_entry_t* addr, MPIDI_winattr_t winattr,
                                 MPIR_Request** req_p) {
    return MPIDIG_mpi_raccumulate(origin_addr, origin_count, origin_datatype, target_rank,
                                  target_disp, target_count, target_datatype, op, generic(win),
                                  req_p);
}

int MPIDI_IB_RMA_mpi_get_accumulate(const void* origin_addr, int origin_count,
                                    MPI_Datatype origin_datatype, void* result_addr,
                                    int result_count, MPI_Datatype result_datatype, int target_rank,
                                    MPI_Aint target_disp, int target_count,
                                    MPI_Datatype target_datatype, MPI_Op op, MPIR_Win* win,
                                    MPIDI_av_entry_t* addr, MPIDI_winattr_t winattr) {
    return MPIDIG_mpi_get_accumulate(origin_addr, origin_count, origin_datatype, result_addr,
                                     result_count, result_datatype, target_rank, target_disp,
                                     target_count, target_datatype, op, generic(win));
}

int MPIDI_IB_RMA_mpi_rget_accumulate(const void* origin_addr, int origin_count,
                                     MPI_Datatype origin_datatype, void* result_addr,
                                     int result_count, MPI_Datatype result_datatype,
                                     int target_rank, MPI_Aint target_disp, int target_count,
                                     MPI_Datatype target_datatype, MPI_Op op, MPIR_Win* win,
                                     MPIDI_av_entry_t* addr, MPIDI_winattr_t winattr,
                                     MPIR_Request** req_p) {
    return MPIDIG_mpi_rget_accumulate(origin_addr, origin_count, origin_datatype, result_addr,
                                      result_count, result_datatype, target_rank, target_disp,
                                      target_count, target_datatype, op, generic(win), req_p);
}

int MPIDI_IB_RMA_mpi_fetch_and_op(const void* origin_addr, void* result_addr, MPI_Datatype datatype,
                                  int target_rank, MPI_Aint target_disp, MPI_Op op, MPIR_Win* win,
                                  MPIDI_av_entry_t* addr, MPIDI_winattr_t winattr) {
    return MPIDIG_mpi_fetch_and_op(origin_addr, result_addr, datatype, target_rank, target_disp, op,
                                   generic(win));
}

int MPIDI_IB_RMA_mpi_compare_and_swap(const void* origin_addr, const void* compare_addr,
                                      void* result_addr, MPI_Datatype datatype, int target_rank,
                                      MPI_Aint target_disp, MPIR_Win* win, MPIDI_av_entry_t* addr,
                                      MPIDI_winattr_t winattr) {
    return MPIDIG_mpi_compare_and_swap(origin_addr, compare_addr, result_addr, datatype,
                                       target_rank, target_disp, generic(win));
}

int MPIDI_IB_RMA_mpi_win_fence(int assert, MPIR_Win* win) {
    return MPIDIG_mpi_win_fence(assert, win);
}

int MPIDI_IB_RMA_mpi_win_post(MPIR_Group* group, int assert, MPIR_Win* win) {
    return MPIDIG_mpi_win_post(group, assert, win);
}

int MPIDI_IB_RMA_mpi_win_start(MPIR_Group* group, int assert, MPIR_Win* win) {
    return MPIDIG_mpi_win_start(group, assert, win);
}

int MPIDI_IB_RMA_mpi_win_complete(MPIR_Win* win) {
    return MPIDIG_mpi_win_complete(win);
}

int MPIDI_IB_RMA_mpi_win_wait(MPIR_Win* win) {
    return MPIDIG_mpi_win_wait(win);
}

int MPIDI_IB_RMA_mpi_win_test(MPIR_Win* win, int* flag) {
    return MPIDIG_mpi_win_test(win, flag);
}

int MPIDI_IB_RMA_mpi_win_lock(int lock_type, int rank, int assert, MPIR_Win* win,
                              MPIDI_av_entry_t* addr) {
    return MPIDIG_mpi_win_lock(lock_type, rank, assert, win);
}

int MPIDI_IB_RMA_mpi_win_unlock(int rank, MPIR_Win* win, MPIDI_av_entry_t* addr) {
    return MPIDIG_mpi_win_unlock(rank, win);
}

int MPIDI_IB_RMA_mpi_win_lock_all(int assert, MPIR_Win* win) {
    return MPIDIG_mpi_win_lock_all(assert, win);
}

int MPIDI_IB_RMA_mpi_win_unlock_all(MPIR_Win* win) {
    return MPIDIG_mpi_win_unlock_all(win);
}

int MPIDI_IB_RMA_mpi_win_flush(int rank, MPIR_Win* win, MPIDI_av_entry_t* addr) {
    return MPIDIG_mpi_win_flush(rank, win);
}

int MPIDI_IB_RMA_mpi_win_flush_local(int rank, MPIR_Win* win, MPIDI_av_entry_t* addr) {
    return MPIDIG_mpi_win_flush_local(rank, win);
}

int MPIDI_IB_RMA_mpi_win_flush_all(MPIR_Win* win) {
    return MPIDIG_mpi_win_flush_all(win);
}

int MPIDI_IB_RMA_mpi_win_flush_local_all(MPIR_Win* win) {
    return MPIDIG_mpi_win_flush_local_all(win);
}

int MPIDI_IB_RMA_mpi_win_sync(MPIR_Win* win) {
    return MPIDIG_mpi_win_sync(win);
}

int MPIDI_IB_RMA_mpi_win_shared_query(MPIR_Win* win, int rank, MPI_Aint* size_p, int* disp_unit_p,
                                      void* baseptr) {
    return MPIDIG_mpi_win_shared_query(win, rank, size_p, disp_unit_p, baseptr);
}

int MPIDI_IB_RMA_mpi_win_set_info(MPIR_Win* win, MPIR_Info* info) {
    return MPIDIG_mpi_win_set_info(win, info);
}

int MPIDI_IB_RMA_mpi_win_get_info(MPIR_Win* win, MPIR_Info** info_p) {
    return MPIDIG_mpi_win_get_info(win, info_p);
}

int MPIDI_IB_RMA_mpi_win_free(MPIR_Win** win_p) {
    return MPIDIG_mpi_win_free(win_p);
}

int MPIDI_IB_RMA_mpi_win_create(void* base, MPI_Aint length, int disp_unit, MPIR_Info* info,
                                MPIR_Comm* comm_ptr, MPIR_Win** win_p) {
    return MPIDIG_mpi_win_create(base, length, disp_unit, info, comm_ptr, win_p);
}

int MPIDI_IB_RMA_mpi_win_attach(MPIR_Win* win, void* base, MPI_Aint size) {
    return MPIDIG_mpi_win_attach(win, base, size);
}

int MPIDI_IB_RMA_mpi_win_detach(MPIR_Win* win, const void* base) {
    return MPIDIG_mpi_win_detach(win, base);
}

int MPIDI_IB_RMA_mpi_win_allocate_shared(MPI_Aint size, int disp_unit, MPIR_Info* info,
                                         MPIR_Comm* comm_ptr, void** baseptr_p, MPIR_Win** win_p) {
    return MPIDIG_mpi_win_allocate_shared(size, disp_unit, info, comm_ptr, baseptr_p, win_p);
}

int MPIDI_IB_RMA_mpi_win_allocate(MPI_Aint size, int disp_unit, MPIR_Info* info, MPIR_Comm* comm,
                                  void* baseptr, MPIR_Win** win_p) {
    return MPIDIG_mpi_win_allocate(size, disp_unit, info, comm, baseptr, win_p);
}

int MPIDI_IB_RMA_mpi_win_create_dynamic(MPIR_Info* info, MPIR_Comm* comm, MPIR_Win** win_p) {
    return MPIDIG_mpi_win_create_dynamic(info, comm, win_p);
}
