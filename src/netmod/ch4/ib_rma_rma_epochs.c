/* RMA: the epochs of windows that are not the core's, for the report of what a rank waits for.
 * MPICH's own record of them is a hash table, which another thread must not walk. */
#include "ib_rma_rma.h"

static MPIDI_IB_RMA_notes_t* all_notes;
static pthread_mutex_t notes_mutex = PTHREAD_MUTEX_INITIALIZER;

int MPIDI_IB_RMA_begin_notes(MPIR_Win* win) {
    MPIDI_IB_RMA_notes_t* notes =
        MPL_calloc(1, sizeof(*notes) + win->comm_ptr->local_size + 1, MPL_MEM_RMA);
    if (notes == NULL) {
        return MPIDI_IB_RMA_error_code(MPI_ERR_NO_MEM, "out of memory. Give each rank more");
    }
    notes->win = win;
    WINDOW(win) = notes;
    MPIDI_WIN(win, winattr) |= WINDOW_HAS_NOTES;
    pthread_mutex_lock(&notes_mutex);
    DL_APPEND(all_notes, notes);
    pthread_mutex_unlock(&notes_mutex);
    return MPI_SUCCESS;
}

void MPIDI_IB_RMA_end_notes(MPIR_Win* win) {
    MPIDI_IB_RMA_notes_t* notes = NOTES(win);
    pthread_mutex_lock(&notes_mutex);
    DL_DELETE(all_notes, notes);
    pthread_mutex_unlock(&notes_mutex);
    MPL_free(notes);
}

static size_t list_epochs(int vci, ib_rma_epoch* epochs, size_t room) {
    size_t count = 0;
    pthread_mutex_lock(&notes_mutex);
    for (const MPIDI_IB_RMA_notes_t* notes = all_notes; notes != NULL; notes = notes->next) {
        const MPIR_Win* win = notes->win;
        const int ranks = MPIDI_WIN(win, am_vci) == vci ? win->comm_ptr->local_size : -2;
        /* The round after the last rank is the exposure's. */
        for (int rank = IB_RMA_ALL_RANKS; rank <= ranks; rank++) {
            const uint8_t state = rank < ranks ? notes->states[rank + 1] : notes->exposure;
            if (state != IB_RMA_IN_NO_EPOCH && count++ < room) {
                epochs[count - 1] = (ib_rma_epoch){win->size, win->comm_ptr->context_id, state,
                                                   rank < ranks ? rank : IB_RMA_ALL_RANKS};
            }
        }
    }
    pthread_mutex_unlock(&notes_mutex);
    return count;
}

void MPIDI_IB_RMA_add_rma_services(ib_rma_host* host) {
    host->list_epochs = list_epochs;
}
