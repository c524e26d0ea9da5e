/* How shortcuts poll, wait and end requests. All of it needs the VCI's lock. */
#ifndef IB_RMA_SHORTCUT_PROGRESS_H_INCLUDED
#define IB_RMA_SHORTCUT_PROGRESS_H_INCLUDED

#include "ib_rma_request.h"
#include "ib_rma_shortcut.h"

#ifndef MPIDI_CH4_DIRECT_NETMOD
#include "eager/iqueue/iqueue_types.h"
IS_HIDDEN(MPIDI_POSIX_eager_iqueue_global);
IS_HIDDEN(MPIDI_POSIX_global);
#endif

enum {
    /* As often as MPICH's own waits, shortcuts poll the other VCIs and look for signals. */
    POLLS_PER_GLOBAL_PROGRESS = 256,
    /* A short wait is over before it has made a system call. */
    POLLS_BEFORE_THREAD_YIELD = 64,
    MOST_SPARE_RECEIVES = 256,
};

/* Our patch counts them: they are active while non-blocking collectives are under way. */
extern MPL_atomic_int_t MPIR_Progress_hooks_active __attribute__((visibility("hidden")));

SHORTCUT bool shm_has_work(form_t form, int vci) {
#ifdef MPIDI_CH4_DIRECT_NETMOD
    return false;
#else
    for (int from = form != ANY_FORM ? 0 : MPIDI_POSIX_eager_iqueue_global.max_vcis - 1; from >= 0;
         from--) {
        MPIDU_genq_shmem_queue_u* queue =
            MPIDI_POSIX_eager_iqueue_get_transport(from, vci)->my_terminal;
        if (unlikely(MPL_atomic_relaxed_load_ptr(&queue->q.head.m) != NULL)) {
            return true;
        }
    }
    return MPIDI_POSIX_global.per_vci[vci].postponed_queue != NULL;
#endif
}

/* MPICH's progress costs several polls of the netmod, so it runs only when it has something to do.
 */
SHORTCUT bool needs_mpichs_progress(form_t form, int vci) {
    return unlikely(--MPIDI_IB_RMA_global.vcis[vci].polls_until_global < 0) ||
           unlikely(MPIDI_IB_RMA_global.yields) ||
           unlikely(MPL_atomic_relaxed_load_int(&MPIR_Progress_hooks_active) != 0) ||
           unlikely(shm_has_work(form, vci));
}

static __attribute__((noinline)) int run_mpichs_progress(int vci) {
    MPID_Progress_state own;
    own.flag = MPIDI_PROGRESS_ALL;
    own.vci_count = 1;
    own.vci[0] = vci;
    int* polls_left = &MPIDI_IB_RMA_global.vcis[vci].polls_until_global;
    const bool is_global = *polls_left < 0 && MPIR_CVAR_CH4_GLOBAL_PROGRESS;
    if (*polls_left < 0) {
        *polls_left = POLLS_PER_GLOBAL_PROGRESS;
    }
    unlock(ANY_FORM, vci);
    const int mpi_errno = MPID_Progress_test(is_global ? NULL : &own);
    lock(ANY_FORM, vci);
    return mpi_errno;
}

SHORTCUT int progress(form_t form, int vci) {
    if (needs_mpichs_progress(form, vci)) {
        return run_mpichs_progress(vci);
    }
    MPIDI_IB_RMA_must(ib_rma_poll(MPIDI_IB_RMA_VCI(vci)));
    return MPI_SUCCESS;
}

/* The first poll of a wait. */
SHORTCUT int progress_for(form_t form, int vci, MPIR_Request* request) {
    if (needs_mpichs_progress(form, vci)) {
        return run_mpichs_progress(vci);
    }
    MPIDI_IB_RMA_must(ib_rma_poll_for(MPIDI_IB_RMA_VCI(vci), (const int*)request->cc_ptr));
    return MPI_SUCCESS;
}

SHORTCUT bool is_complete(MPIR_Request* request) {
    return MPL_atomic_acquire_load_int(request->cc_ptr) == 0;
}

SHORTCUT int poll_until_complete(form_t form, int vci, MPIR_Request* request) {
    int mpi_errno = MPI_SUCCESS;
    for (unsigned polls = 0; mpi_errno == MPI_SUCCESS && !is_complete(request); polls++) {
        unlock(form, vci);
        if (has_threads(form) &&
            (polls >= POLLS_BEFORE_THREAD_YIELD || MPIDI_IB_RMA_global.yields)) {
            MPID_Thread_yield();
        }
        lock(form, vci);
        mpi_errno = is_complete(request) ? MPI_SUCCESS : progress(form, vci);
    }
    return mpi_errno;
}

/* Out of line, so that a message that is there already pays for none of it. */
static __attribute__((noinline)) int keep_waiting(int vci, MPIR_Request* request) {
    ib_rma_begin_wait(MPIDI_IB_RMA_VCI(vci));
    const int mpi_errno = form_now() == SERIAL ? poll_until_complete(SERIAL, 0, request)
                                               : poll_until_complete(ANY_FORM, vci, request);
    ib_rma_end_wait(MPIDI_IB_RMA_VCI(vci));
    return mpi_errno;
}

SHORTCUT int wait_for(form_t form, int vci, MPIR_Request* request) {
    const int mpi_errno = is_complete(request) ? MPI_SUCCESS : progress_for(form, vci, request);
    return likely(mpi_errno != MPI_SUCCESS || is_complete(request)) ? mpi_errno
                                                                    : keep_waiting(vci, request);
}

/* Returns the new count. Without threads it spares the processor an atomic operation. */
SHORTCUT int add_references(form_t form, MPIR_Comm* comm, int change) {
    return !has_threads(form)
               ? *MPIDI_IB_RMA_references(comm) += change
               : __atomic_add_fetch(MPIDI_IB_RMA_references(comm), change, __ATOMIC_ACQ_REL);
}

/* It runs the program's attribute callbacks, which may call MPI. */
static __attribute__((noinline)) void delete_comm(int vci, MPIR_Comm* comm) {
    unlock(ANY_FORM, vci);
    MPIR_Comm_delete_internal(comm);
    lock(ANY_FORM, vci);
}

static __attribute__((noinline)) void free_request(MPIR_Request* request) {
    const int vci = MPIDI_Request_get_vci(request);
    MPIR_Comm* comm = request->comm;
    if (comm != NULL) {
        MPIR_Comm_add_ref(comm);
    }
    MPIR_Request_free_unsafe(request);
    if (comm != NULL && add_references(ANY_FORM, comm, -1) == 0) {
        delete_comm(vci, comm);
    }
}

/* Shortcuts keep the receives that they end for those that they start, since a round trip through
 * MPICH's pool costs more than matching the message. */
SHORTCUT void end_receive(form_t form, int vci, MPIR_Request* request) {
    MPIDI_IB_RMA_vci_t* state = &MPIDI_IB_RMA_global.vcis[vci];
    MPIR_Comm* comm = request->comm;
    if (unlikely(*MPIDI_IB_RMA_references(request) != 1) || unlikely(comm == NULL) ||
        unlikely(state->spare_count == MOST_SPARE_RECEIVES)) {
        free_request(request);
        return;
    }
    *MPIDI_IB_RMA_references(request) = 0;
    request->next = state->spares;
    state->spares = request;
    state->spare_count++;
    if (unlikely(add_references(form, comm, -1) == 0)) {
        delete_comm(vci, comm);
    }
}

static __attribute__((noinline)) void make_spare_receive(int vci) {
    MPIDI_IB_RMA_vci_t* state = &MPIDI_IB_RMA_global.vcis[vci];
    ib_rma_count_receive_request(state->core);
    state->spares = MPIDI_IB_RMA_create_request(MPIR_REQUEST_KIND__RECV, vci, 1);
    state->spares->next = NULL;
    state->spare_count = 1;
}

SHORTCUT MPIR_Request* reuse_receive(form_t form, int vci, MPIR_Comm* comm) {
    MPIDI_IB_RMA_vci_t* state = &MPIDI_IB_RMA_global.vcis[vci];
    if (unlikely(state->spares == NULL)) {
        make_spare_receive(vci);
    }
    MPIR_Request* request = state->spares;
    state->spares = request->next;
    state->spare_count--;
    *MPIDI_IB_RMA_references(request) = 2;
    MPIR_cc_set(&request->cc, 1);
    request->cc_ptr = &request->cc;
    request->status.MPI_ERROR = MPI_SUCCESS;
    request->status.count_hi_and_cancelled = 0;
    MPID_Request_create_hook(request);
    add_references(form, comm, 1);
    return MPIDI_IB_RMA_prepare_receive(request, comm);
}

#endif
