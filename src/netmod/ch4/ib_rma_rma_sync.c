/* RMA: synchronisation. MPICH keeps each epoch's state and checks it, which is all that its generic
 * calls do when they are given MPI_MODE_NOCHECK. */
#include "ib_rma_rma.h"

#define SYNC(win) MPIDIG_WIN(win, sync)

/* Completes what went through shared memory, and then does ENTER_WINDOW. */
static void enter_after_local_operations(MPIR_Win* win) {
#ifdef MPIDI_CH4_DIRECT_NETMOD
    MPL_atomic_read_write_barrier();
#else
    MPIDI_SHM_rma_win_cmpl_hook(win);
#endif
    ENTER_WINDOW(win);
}

/* Notes the state that a call has led to, or else the one from `before` it. */
static int note_outcome(int mpi_errno, MPIR_Win* win, int rank, ib_rma_epoch_state before,
                        ib_rma_epoch_state after) {
    MPIDI_IB_RMA_note_epoch(win, rank, mpi_errno == MPI_SUCCESS ? after : before);
    return mpi_errno;
}

static int note_success(int mpi_errno, MPIR_Win* win, int rank, ib_rma_epoch_state after) {
    if (mpi_errno == MPI_SUCCESS) {
        MPIDI_IB_RMA_note_epoch(win, rank, after);
    }
    return mpi_errno;
}

/* ---- Active target */

enum { FEW_RANKS = 32 };

/* Has the core's function act on a group, named by its ranks in the window. */
static int with_group(__typeof__(ib_rma_post)* function, MPIR_Group* group, int assert,
                      MPIR_Win* win) {
    int mpi_errno = MPI_SUCCESS;
    int few[FEW_RANKS];
    int* ranks =
        group->size <= FEW_RANKS ? few : MPL_malloc(group->size * sizeof(int), MPL_MEM_RMA);
    MPIR_Assertp(ranks != NULL);
    if ((MPIDI_WIN(win, winattr) & MPIDI_WINATTR_DIRECT_INTRA_COMM) != 0) {
        for (int i = 0; i < group->size; i++) {
            ranks[i] = (int)MPL_MIN(group->lrank_to_lpid[i].lpid, INT_MAX);
        }
    } else if (group->size != 0) {
        mpi_errno = MPIDIG_fill_ranks_in_win_grp(win, group, ranks);
        MPIR_ERR_CHECK(mpi_errno);
    }
    for (int i = 0; i < group->size; i++) {
        MPIR_ERR_CHKANDJUMP1(ranks[i] < 0 || ranks[i] >= win->comm_ptr->local_size, mpi_errno,
                             MPI_ERR_GROUP, "**ib_rma", "**ib_rma %s",
                             "the group has a process that is not in the window");
    }
    enter_after_local_operations(win);
    mpi_errno = MPIDI_IB_RMA_leave(
        win, function(WINDOW(win), ranks, group->size, (assert& MPI_MODE_NOCHECK) != 0));
fn_fail:
    if (ranks != few) {
        MPL_free(ranks);
    }
    return mpi_errno;
}

static int finish_fence(MPIR_Win* win, ib_rma_fence_rest rest) {
    MPIR_Comm* comm = win->comm_ptr;
    if (rest == IB_RMA_FENCE_VOTE_NO || rest == IB_RMA_FENCE_VOTE_YES) {
        int vote = rest == IB_RMA_FENCE_VOTE_YES;
        const int mpi_errno =
            MPIR_Allreduce(MPI_IN_PLACE, &vote, 1, MPI_INT, MPI_MAX, comm, MPIR_ERR_NONE);
        ib_rma_fence_voted(WINDOW(win), vote);
        return mpi_errno;
    }
    /* Copies through shared memory cannot be held back. */
    if (rest == IB_RMA_FENCE_NODE_BARRIER && comm->node_comm != NULL) {
        return MPIR_Barrier(comm->node_comm, MPIR_ERR_NONE);
    }
    return rest == IB_RMA_FENCE_BARRIER ? MPIR_Barrier(comm, MPIR_ERR_NONE) : MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_win_fence(int assert, MPIR_Win* win) {
    if (!IS_NATIVE(win)) {
        return note_success(
            MPIDIG_mpi_win_fence(assert, win), win, IB_RMA_ALL_RANKS,
            (assert& MPI_MODE_NOSUCCEED) != 0 ? IB_RMA_IN_NO_EPOCH : IB_RMA_IN_ACTIVE_EPOCH);
    }
    int mpi_errno = MPI_SUCCESS;
    MPIDIG_FENCE_EPOCH_CHECK(win, mpi_errno, goto fn_fail);
    enter_after_local_operations(win);
    const ib_rma_fence_rest rest =
        MPIDI_IB_RMA_await(win, ib_rma_fence(WINDOW(win), (assert& MPI_MODE_NOPRECEDE) != 0,
                                             (assert& MPI_MODE_NOSUCCEED) != 0));
    MPIDIG_EPOCH_FENCE_EVENT(win, assert);
    mpi_errno = MPIDI_IB_RMA_leave(win, 0);
    MPIR_ERR_CHECK(mpi_errno);
    mpi_errno = finish_fence(win, rest);
fn_fail:
    return mpi_errno;
}

int MPIDI_IB_RMA_mpi_win_post(MPIR_Group* group, int assert, MPIR_Win* win) {
    const int mpi_errno =
        MPIDIG_mpi_win_post(group, IS_NATIVE(win) ? MPI_MODE_NOCHECK : assert, win);
    if (mpi_errno != MPI_SUCCESS) {
        return mpi_errno;
    }
    if (IS_NATIVE(win)) {
        return with_group(ib_rma_post, group, assert, win);
    }
    EPOCHS(win)->exposure = IB_RMA_IS_EXPOSED;
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_win_start(MPIR_Group* group, int assert, MPIR_Win* win) {
    if (!IS_NATIVE(win)) {
        const ib_rma_epoch_state before =
            MPIDI_IB_RMA_note_epoch(win, IB_RMA_ALL_RANKS, IB_RMA_AWAITS_POST);
        return note_outcome(MPIDIG_mpi_win_start(group, assert, win), win, IB_RMA_ALL_RANKS, before,
                            IB_RMA_IN_ACTIVE_EPOCH);
    }
    const int mpi_errno = MPIDIG_mpi_win_start(group, MPI_MODE_NOCHECK, win);
    return mpi_errno == MPI_SUCCESS ? with_group(ib_rma_start, group, assert, win) : mpi_errno;
}

int MPIDI_IB_RMA_mpi_win_complete(MPIR_Win* win) {
    if (!IS_NATIVE(win)) {
        return note_success(MPIDIG_mpi_win_complete(win), win, IB_RMA_ALL_RANKS,
                            IB_RMA_IN_NO_EPOCH);
    }
    int mpi_errno = MPI_SUCCESS;
    MPIDIG_ACCESS_EPOCH_CHECK(win, MPIDIG_EPOTYPE_START, mpi_errno, goto fn_fail);
    enter_after_local_operations(win);
    mpi_errno = MPIDI_IB_RMA_leave(win, ib_rma_complete(WINDOW(win)));
    SYNC(win).access_epoch_type = MPIDIG_EPOTYPE_NONE;
    MPIR_Group_release(SYNC(win).sc.group);
    SYNC(win).sc.group = NULL;
fn_fail:
    return mpi_errno;
}

static int end_generic_exposure(MPIR_Win* win, bool wait, int* ended) {
    const int mpi_errno = wait ? MPIDIG_mpi_win_wait(win) : MPIDIG_mpi_win_test(win, ended);
    if (mpi_errno == MPI_SUCCESS && (wait || *ended)) {
        EPOCHS(win)->exposure = IB_RMA_IN_NO_EPOCH;
    }
    return mpi_errno;
}

static int end_exposure(MPIR_Win* win, bool wait, int* ended) {
    if (!IS_NATIVE(win)) {
        return end_generic_exposure(win, wait, ended);
    }
    int mpi_errno = MPI_SUCCESS;
    MPIDIG_EXPOSURE_EPOCH_CHECK(win, MPIDIG_EPOTYPE_POST, mpi_errno, goto fn_fail);
    ENTER_WINDOW(win);
    do {
        *ended = MPIDI_IB_RMA_must(ib_rma_has_exposure_ended(WINDOW(win)));
        if (!*ended) {
            MPIDI_IB_RMA_window_progress(win);
        }
    } while (wait && !*ended);
    if (*ended) {
        SYNC(win).exposure_epoch_type = MPIDIG_EPOTYPE_NONE;
        MPIR_Group_release(SYNC(win).pw.group);
        SYNC(win).pw.group = NULL;
    }
    mpi_errno = MPIDI_IB_RMA_leave(win, 0);
fn_fail:
    return mpi_errno;
}

int MPIDI_IB_RMA_mpi_win_wait(MPIR_Win* win) {
    int ended = 0;
    return end_exposure(win, true, &ended);
}

int MPIDI_IB_RMA_mpi_win_test(MPIR_Win* win, int* flag) {
    return end_exposure(win, false, flag);
}

/* ---- Passive target */

static inline int take_lock(MPIR_Win* win, int rank, int type, int assert) {
    const int generic = HAS_OUR_LOCKS(win) ? MPI_MODE_NOCHECK : assert;
    const int mpi_errno = rank == IB_RMA_ALL_RANKS ? MPIDIG_mpi_win_lock_all(generic, win)
                                                   : MPIDIG_mpi_win_lock(type, rank, generic, win);
    if (!HAS_OUR_LOCKS(win) || mpi_errno != MPI_SUCCESS) {
        return mpi_errno;
    }
    ENTER_WINDOW(win);
    return MPIDI_IB_RMA_leave(win, ib_rma_lock(LOCKS(win), rank, type == MPI_LOCK_EXCLUSIVE,
                                               (assert& MPI_MODE_NOCHECK) != 0));
}

static inline int lock(MPIR_Win* win, int rank, int type, int assert) {
    if (IS_NATIVE(win)) {
        return take_lock(win, rank, type, assert);
    }
    /* A lock may follow a fence that opened nothing after all. */
    if (SYNC(win).access_epoch_type == MPIDIG_EPOTYPE_REFENCE) {
        MPIDI_IB_RMA_note_epoch(win, IB_RMA_ALL_RANKS, IB_RMA_IN_NO_EPOCH);
    }
    const ib_rma_epoch_state before = MPIDI_IB_RMA_note_epoch(win, rank, IB_RMA_AWAITS_LOCK);
    return note_outcome(
        take_lock(win, rank, type, assert), win, rank, before,
        type == MPI_LOCK_EXCLUSIVE ? IB_RMA_HOLDS_EXCLUSIVE_LOCK : IB_RMA_HOLDS_SHARED_LOCK);
}

int MPIDI_IB_RMA_mpi_win_lock(int lock_type, int rank, int assert, MPIR_Win* win,
                              MPIDI_av_entry_t* addr) {
    return lock(win, rank, lock_type, assert);
}

int MPIDI_IB_RMA_mpi_win_lock_all(int assert, MPIR_Win* win) {
    return lock(win, IB_RMA_ALL_RANKS, MPI_LOCK_SHARED, assert);
}

static int check_locked(MPIR_Win* win, int rank) {
    int mpi_errno = MPI_SUCCESS;
    ENTER_WINDOW(win);
    const MPIDIG_win_target_t* target = MPIDIG_win_target_find(win, rank);
    const bool is_locked = target != NULL && target->sync.lock.locked != 0;
    EXIT_WINDOW(win);
    MPIR_ERR_CHKANDJUMP(!is_locked, mpi_errno, MPI_ERR_RMA_SYNC, "**rmasync");
fn_fail:
    return mpi_errno;
}

static int release(MPIR_Win* win, int rank) {
    enter_after_local_operations(win);
    return MPIDI_IB_RMA_leave(win, ib_rma_unlock(LOCKS(win), rank));
}

/* Whoever has done the operations, the core or MPICH, completes them first. */
static int unlock(MPIR_Win* win, int rank) {
    int mpi_errno = IS_NATIVE(win) ? release(win, rank) : MPI_SUCCESS;
    if (mpi_errno == MPI_SUCCESS) {
        mpi_errno = rank == IB_RMA_ALL_RANKS ? MPIDIG_mpi_win_unlock_all(win)
                                             : MPIDIG_mpi_win_unlock(rank, win);
    }
    if (mpi_errno != MPI_SUCCESS || IS_NATIVE(win)) {
        return mpi_errno;
    }
    MPIDI_IB_RMA_note_epoch(win, rank, IB_RMA_IN_NO_EPOCH);
    return HAS_OUR_LOCKS(win) ? release(win, rank) : MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_win_unlock(int rank, MPIR_Win* win, MPIDI_av_entry_t* addr) {
    const int mpi_errno = check_locked(win, rank);
    return mpi_errno == MPI_SUCCESS ? unlock(win, rank) : mpi_errno;
}

int MPIDI_IB_RMA_mpi_win_unlock_all(MPIR_Win* win) {
    int mpi_errno = MPI_SUCCESS;
    MPIDIG_ACCESS_EPOCH_CHECK(win, MPIDIG_EPOTYPE_LOCK_ALL, mpi_errno, goto fn_fail);
    mpi_errno = unlock(win, IB_RMA_ALL_RANKS);
fn_fail:
    return mpi_errno;
}

static int flush(MPIR_Win* win, int rank, bool remote) {
    int mpi_errno = MPI_SUCCESS;
    MPIDIG_EPOCH_CHECK_PASSIVE(win, mpi_errno, goto fn_fail);
    enter_after_local_operations(win);
    const int result = ib_rma_flush(WINDOW(win), rank, remote);
    if (result == 0) {
        MPIDI_IB_RMA_window_progress(win); /* a program may spin on a flush that needs no wait */
    }
    mpi_errno = MPIDI_IB_RMA_leave(win, result);
fn_fail:
    return mpi_errno;
}

int MPIDI_IB_RMA_mpi_win_flush(int rank, MPIR_Win* win, MPIDI_av_entry_t* addr) {
    return IS_NATIVE(win) ? flush(win, rank, true) : MPIDIG_mpi_win_flush(rank, win);
}

int MPIDI_IB_RMA_mpi_win_flush_local(int rank, MPIR_Win* win, MPIDI_av_entry_t* addr) {
    return IS_NATIVE(win) ? flush(win, rank, false) : MPIDIG_mpi_win_flush_local(rank, win);
}

int MPIDI_IB_RMA_mpi_win_flush_all(MPIR_Win* win) {
    return IS_NATIVE(win) ? flush(win, IB_RMA_ALL_RANKS, true) : MPIDIG_mpi_win_flush_all(win);
}

int MPIDI_IB_RMA_mpi_win_flush_local_all(MPIR_Win* win) {
    return IS_NATIVE(win) ? flush(win, IB_RMA_ALL_RANKS, false)
                          : MPIDIG_mpi_win_flush_local_all(win);
}

int MPIDI_IB_RMA_mpi_win_sync(MPIR_Win* win) {
    return MPIDIG_mpi_win_sync(win);
}

/* The generic calls run these, and by then the core has nothing left to complete. */

int MPIDI_IB_RMA_rma_win_cmpl_hook(MPIR_Win* win) {
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_rma_win_local_cmpl_hook(MPIR_Win* win) {
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_rma_target_cmpl_hook(int rank, MPIR_Win* win) {
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_rma_target_local_cmpl_hook(int rank, MPIR_Win* win) {
    return MPI_SUCCESS;
}
