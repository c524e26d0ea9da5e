/* Shortcuts for two collectives, and for puts and gets, all of
 * predefined datatypes. */
#include "ib_rma_rma.h"
#include "ib_rma_shortcut.h"

/* Null unless MPICH would hand the whole collective to the netmod. The shortcuts make that same
 * call, so ranks that take them and ranks that do not run one algorithm. */
SHORTCUT MPIR_Comm* find_whole_comm(MPI_Comm handle, bool is_left_to_device) {
    const bool reaches_netmod =
        (MPIR_CVAR_DEVICE_COLLECTIVES == MPIR_CVAR_DEVICE_COLLECTIVES_all ||
         (MPIR_CVAR_DEVICE_COLLECTIVES == MPIR_CVAR_DEVICE_COLLECTIVES_percoll &&
          is_left_to_device)) &&
        MPIDI_global.netmod_has_collectives;
    MPIR_Comm* comm = reaches_netmod ? find_comm(handle) : NULL;
    return comm != NULL && comm->comm_kind == MPIR_COMM_KIND__INTRACOMM && comm->local_size > 1
               ? comm
               : NULL;
}

/* The netmod's collectives lock for themselves. */
SHORTCUT void count_collective(form_t form, MPIR_Comm* comm) {
    const int vci =
        form != ANY_FORM
            ? 0
            : MPIDI_IB_RMA_vcis_of(MPIDI_IB_RMA_SENDING, comm, 0, comm->rank, comm->rank, 0).sender;
    lock(form, vci);
    count_shortcut(vci);
    unlock(form, vci);
}

SHORTCUT result_t shortcut_barrier(form_t form, MPI_Comm handle) {
    MPIR_Comm* comm = find_whole_comm(handle, MPIR_CVAR_BARRIER_DEVICE_COLLECTIVE);
    if (comm == NULL) {
        return DECLINED;
    }
    count_collective(form, comm);
    return conclude(comm, "MPI_Barrier", MPIDI_IB_RMA_mpi_barrier(comm, MPIR_ERR_NONE));
}

SHORTCUT bool is_predefined_reduction(MPI_Op op, MPI_Datatype datatype) {
    return op >= MPI_MAX && op <= MPI_MAXLOC &&
           MPIR_OP_HDL_TO_DTYPE_FN(op)(datatype) == MPI_SUCCESS;
}

SHORTCUT result_t shortcut_allreduce(form_t form, const void* sendbuf, void* recvbuf, int count,
                                     MPI_Datatype datatype, MPI_Op op, MPI_Comm handle) {
    MPIR_Comm* comm = find_whole_comm(handle, MPIR_CVAR_ALLREDUCE_DEVICE_COLLECTIVE);
    if (comm == NULL || !is_plain(recvbuf, count, datatype) || recvbuf == MPI_IN_PLACE ||
        sendbuf == NULL || sendbuf == recvbuf || !is_predefined_reduction(op, datatype)) {
        return DECLINED;
    }
    count_collective(form, comm);
    return conclude(
        comm, "MPI_Allreduce",
        MPIDI_IB_RMA_mpi_allreduce(sendbuf, recvbuf, count, datatype, op, comm, MPIR_ERR_NONE));
}

/* What the core refuses, or leaves to a copy in shared memory, goes to the general code. */
SHORTCUT result_t try_to_transfer(bool is_put, form_t form, const void* origin, int count,
                                  MPI_Datatype datatype, int rank, MPI_Aint displacement,
                                  int target_count, MPI_Datatype target_datatype, MPI_Win handle) {
    MPIR_Win* win = NULL;
    if (is_plain(origin, count, datatype) && likely(count == target_count) &&
        likely(datatype == target_datatype) && likely(displacement >= 0) &&
        likely(is_allocated(handle, MPIR_WIN))) {
        MPIR_Win_get_ptr(handle, win);
    }
    if (win == NULL || (MPIDI_WIN(win, winattr) & WINDOW_TAKES_SHORTCUTS) == 0 ||
        (unsigned)rank >= (unsigned)win->comm_ptr->remote_size) {
        return DECLINED;
    }
    const size_t size = size_of(count, datatype);
    const int vci = form != ANY_FORM ? 0 : MPIDI_WIN(win, am_vci);
    lock(form, vci);
    const int result = MPIDI_IB_RMA_transfer(is_put, win, origin, size, rank, displacement, NULL);
    if (likely(result == 0)) {
        count_shortcut(vci);
    }
    unlock(form, vci);
    return likely(result == 0) ? MPI_SUCCESS : DECLINED;
}

#define shortcut_put(...) try_to_transfer(true, __VA_ARGS__)
#define shortcut_get(...) try_to_transfer(false, __VA_ARGS__)

ENTRY(barrier, (MPI_Comm comm), comm)
ENTRY(allreduce,
      (const void* sendbuf, void* recvbuf, int count, MPI_Datatype datatype, MPI_Op op,
       MPI_Comm comm),
      sendbuf, recvbuf, count, datatype, op, comm)
ENTRY(put,
      (const void* origin, int count, MPI_Datatype datatype, int rank, MPI_Aint displacement,
       int target_count, MPI_Datatype target_datatype, MPI_Win win),
      origin, count, datatype, rank, displacement, target_count, target_datatype, win)
ENTRY(get,
      (void* origin, int count, MPI_Datatype datatype, int rank, MPI_Aint displacement,
       int target_count, MPI_Datatype target_datatype, MPI_Win win),
      origin, count, datatype, rank, displacement, target_count, target_datatype, win)
