/* What the glue's RMA files share.
 *
 * A window is of one of three kinds. A native one is the core's. One that lies wholly in a node's
 * shared memory is MPICH's, apart from its locks. Any other is MPICH's altogether. */
#ifndef IB_RMA_RMA_H_INCLUDED
#define IB_RMA_RMA_H_INCLUDED

#include <stdatomic.h>

#include "ib_rma/rma.h"
#include "ib_rma_glue.h"

#pragma GCC visibility push(hidden)

/* MPICH leaves the meaning of these bits to the netmod. */
enum {
    WINDOW_IS_NATIVE = MPIDI_WINATTR_NM_REACHABLE,
    WINDOW_HAS_SHARED_LOCKS = MPIDI_WINATTR_NM_DYNAMIC_MR,
    WINDOW_HAS_EPOCHS = 1 << 8,
    WINDOW_TAKES_SHORTCUTS = 1 << 9,
};

/* The state of a window that is not native. Any thread may read it. */
typedef struct MPIDI_IB_RMA_epochs {
    struct MPIDI_IB_RMA_epochs *prev, *next;
    const MPIR_Win* win;
    ib_rma_window* locks;
    /* Of ib_rma_epoch_state. The first of `states` is for all ranks, and each rank's follows. */
    _Atomic uint8_t exposure;
    _Atomic uint8_t states[];
} MPIDI_IB_RMA_epochs_t;

#define IS_NATIVE(win) ((MPIDI_WIN(win, winattr) & WINDOW_IS_NATIVE) != 0)
#define HAS_OUR_LOCKS(win) \
    ((MPIDI_WIN(win, winattr) & (WINDOW_IS_NATIVE | WINDOW_HAS_SHARED_LOCKS)) != 0)
#define WINDOW(win) ((win)->dev.netmod.ib_rma.state)
#define EPOCHS(win) ((MPIDI_IB_RMA_epochs_t*)WINDOW(win))
#define LOCKS(win) (IS_NATIVE(win) ? WINDOW(win) : EPOCHS(win)->locks)
#define ENTER_WINDOW(win) MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(MPIDI_WIN(win, am_vci)).lock)
#define EXIT_WINDOW(win) MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(MPIDI_WIN(win, am_vci)).lock)

/* These need ENTER_WINDOW, where threads do. */

/* One round of progress, during which other threads may use the window. */
void MPIDI_IB_RMA_window_progress(MPIR_Win* win);
/* The one loop in which RMA waits. Turns a ticket of the core's into its result. */
int MPIDI_IB_RMA_await(MPIR_Win* win, int result);
/* Turns that result, and any error of progress, into MPI's. */
int MPIDI_IB_RMA_window_error(MPIR_Win* win, int result);

static inline int MPIDI_IB_RMA_leave(MPIR_Win* win, int result) {
    if (unlikely((result | MPIDI_IB_RMA_global.vcis[MPIDI_WIN(win, am_vci)].handler_error) != 0)) {
        result = MPIDI_IB_RMA_window_error(win, MPIDI_IB_RMA_await(win, result));
    }
    EXIT_WINDOW(win);
    return result;
}

/* The core checks that an operation is in an epoch. MPICH need only know that a fence's has one. */
static inline void MPIDI_IB_RMA_note_operation(MPIR_Win* win) {
#ifdef HAVE_ERROR_CHECKING
    MPIDIG_EPOCH_OP_REFENCE(win);
#endif
}

/* The way in for every put and get on a native window. Returns the core's result. */
static inline __attribute__((always_inline)) int MPIDI_IB_RMA_transfer(
    bool is_put, MPIR_Win* win, const void* origin, size_t size, int rank, MPI_Aint displacement,
    const ib_rma_layouts* layouts) {
    MPIDI_IB_RMA_note_operation(win);
    const int result =
        is_put ? ib_rma_put(WINDOW(win), origin, size, rank, displacement, layouts)
               : ib_rma_get(WINDOW(win), (void*)origin, size, rank, displacement, layouts);
    return likely(result == 0) ? 0 : MPIDI_IB_RMA_await(win, result);
}

int MPIDI_IB_RMA_track_epochs(MPIR_Win* win);
void MPIDI_IB_RMA_untrack_epochs(MPIR_Win* win);

/* For a window that is not native. Returns the state that it replaces. */
static inline ib_rma_epoch_state MPIDI_IB_RMA_note_epoch(MPIR_Win* win, int rank,
                                                         ib_rma_epoch_state state) {
    _Atomic uint8_t* place = &EPOCHS(win)->states[rank + 1];
    const ib_rma_epoch_state old = *place;
    atomic_store_explicit(place, state, memory_order_relaxed);
    return old;
}

void MPIDI_IB_RMA_classify_elements(void);
/* Sets the element and its size. */
void MPIDI_IB_RMA_describe_element(MPI_Datatype datatype, ib_rma_accumulation* accumulation);

#pragma GCC visibility pop

#endif
