/* RMA: the epochs of windows that are not the core's, for the report of what a rank waits for.
 * MPICH's own record of them is a hash table, which another thread must not walk. */
#include "ib_rma_rma.h"

static MPIDI_IB_RMA_epochs_t* all_windows;
static pthread_mutex_t windows_mutex = PTHREAD_MUTEX_INITIALIZER;

int MPIDI_IB_RMA_track_epochs(MPIR_Win* win) {
    MPIDI_IB_RMA_epochs_t* tracked =
        MPL_calloc(1, sizeof(*tracked) + win->comm_ptr->local_size + 1, MPL_MEM_RMA);
    if (tracked == NULL) {
        return MPIDI_IB_RMA_error_code(MPI_ERR_NO_MEM, "out of memory. Give each rank more");
    }
    tracked->win = win;
    WINDOW(win) = tracked;
    MPIDI_WIN(win, winattr) |= WINDOW_HAS_EPOCHS;
    pthread_mutex_lock(&windows_mutex);
    DL_APPEND(all_windows, tracked);
    pthread_mutex_unlock(&windows_mutex);
    return MPI_SUCCESS;
}

void MPIDI_IB_RMA_untrack_epochs(MPIR_Win* win) {
    MPIDI_IB_RMA_epochs_t* tracked = EPOCHS(win);
    pthread_mutex_lock(&windows_mutex);
    DL_DELETE(all_windows, tracked);
    pthread_mutex_unlock(&windows_mutex);
    MPL_free(tracked);
}

/* A program may leave windows unfreed, and then start another session. */
void MPIDI_IB_RMA_forget_epochs(void) {
    while (all_windows != NULL) {
        MPIDI_IB_RMA_epochs_t* tracked = all_windows;
        all_windows = tracked->next;
        MPL_free(tracked);
    }
}

static size_t list_epochs(int vci, ib_rma_epoch* epochs, size_t room) {
    size_t count = 0;
    pthread_mutex_lock(&windows_mutex);
    for (const MPIDI_IB_RMA_epochs_t* tracked = all_windows; tracked != NULL;
         tracked = tracked->next) {
        const MPIR_Win* win = tracked->win;
        if (MPIDI_WIN(win, am_vci) != vci) {
            continue;
        }
        const int ranks = win->comm_ptr->local_size;
        /* The round after the last rank is the exposure's. */
        for (int rank = IB_RMA_ALL_RANKS; rank <= ranks; rank++) {
            const uint8_t state = rank < ranks ? tracked->states[rank + 1] : tracked->exposure;
            if (state != IB_RMA_IN_NO_EPOCH && count++ < room) {
                epochs[count - 1] = (ib_rma_epoch){win->size, win->comm_ptr->context_id, state,
                                                   rank < ranks ? rank : IB_RMA_ALL_RANKS};
            }
        }
    }
    pthread_mutex_unlock(&windows_mutex);
    return count;
}

void MPIDI_IB_RMA_add_rma_services(ib_rma_host* host) {
    host->list_epochs = list_epochs;
}
