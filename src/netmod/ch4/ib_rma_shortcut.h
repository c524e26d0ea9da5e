/* Shortcuts: the commonest calls, taken before MPICH's general entry code. One of our patches makes
 * MPI_<Name> jump to MPIDI_IB_RMA_shortcut_<name>, and gives MPICH's own code for it the name
 * MPIDI_IB_RMA_general_<name>.
 *
 * A shortcut checks all that MPICH would, but never reports a bad argument. It declines, having
 * changed nothing, and the general code goes on as if it had not been there.
 *
 * With threads it holds MPICH's lock of one VCI, once for the whole call unless it has to wait.
 * That lock also guards the VCI's requests and its queues in shared memory, so other threads may be
 * in the general code. */
#ifndef IB_RMA_SHORTCUT_H_INCLUDED
#define IB_RMA_SHORTCUT_H_INCLUDED

#include "ib_rma_glue.h"

#define SHORTCUT static inline __attribute__((always_inline))

/* Each shortcut is compiled in three forms. The first two are for one VCI, without and with
 * threads. */
typedef enum { SERIAL, THREADED, ANY_FORM } form_t;

/* An error code, or DECLINED. Being wider, it lets the compiler see where a shortcut
 * can no longer decline, and need not keep its arguments. */
typedef int64_t result_t;
#define DECLINED INT64_MAX

/* MPICH's declarations do not say that these are hidden, which costs an instruction at each use. */
#define IS_HIDDEN(variable) \
    extern __typeof__(variable)(variable) __attribute__((visibility("hidden")))
IS_HIDDEN(MPIR_Process);
IS_HIDDEN(MPIR_ThreadInfo);
IS_HIDDEN(MPIDI_global);

SHORTCUT bool is_allocated(int handle, int kind) {
    return HANDLE_GET_MPI_KIND(handle) == kind && HANDLE_GET_KIND(handle) >= HANDLE_KIND_DIRECT;
}

SHORTCUT bool is_plain(const void* buf, MPI_Aint count, MPI_Datatype datatype) {
    const bool is_predefined = (unsigned)(datatype ^ MPI_BYTE) >> HANDLE_MPI_KIND_SHIFT == 0;
    return likely(buf != NULL) && likely(count >= 0) && likely(is_predefined);
}

SHORTCUT size_t size_of(MPI_Aint count, MPI_Datatype predefined) {
    return (size_t)count * MPIR_Datatype_get_basic_size(predefined);
}

/* The ranks of a thread communicator are threads, and a peer's stream has its own VCI. */
SHORTCUT bool is_ordinary(const MPIR_Comm* comm) {
    return comm->threadcomm == NULL && comm->stream_comm_type == MPIR_STREAM_COMM_NONE;
}

/* Null unless it is valid, and one that can have other ranks. */
SHORTCUT MPIR_Comm* find_comm(MPI_Comm handle) {
    MPIR_Comm* comm = MPIR_Comm_builtin;
    if (unlikely(handle != MPI_COMM_WORLD)) {
        if (!is_allocated(handle, MPIR_COMM)) {
            return NULL;
        }
        comm = HANDLE_GET_KIND(handle) == HANDLE_KIND_INDIRECT
                   ? MPIR_Handle_get_ptr_indirect(handle, &MPIR_Comm_mem)
               : HANDLE_INDEX(handle) < MPIR_COMM_PREALLOC ? MPIR_Comm_direct + HANDLE_INDEX(handle)
                                                           : NULL;
        if (comm == NULL || !is_ordinary(comm)) {
            return NULL;
        }
    }
    return likely(MPIR_Object_get_ref(comm) > 0 && !comm->revoked) ? comm : NULL;
}

SHORTCUT int conclude(MPIR_Comm* comm, const char* name, int mpi_errno) {
    return likely(mpi_errno == MPI_SUCCESS) ? mpi_errno
                                            : MPIR_Err_return_comm(comm, name, mpi_errno);
}

SHORTCUT bool has_threads(form_t form) {
#ifdef MPICH_IS_THREADED
    return form == THREADED || (form == ANY_FORM && MPIR_ThreadInfo.isThreaded);
#else
    return false;
#endif
}

/* These leave the lock in the states that MPID_THREAD_CS_ENTER and _EXIT do, without their checks.
 */
#if MPICH_THREAD_GRANULARITY == MPICH_THREAD_GRANULARITY__VCI
#define CAN_LOCK true

SHORTCUT void lock(form_t form, int vci) {
    if (has_threads(form)) {
        int error = 0;
        MPL_thread_mutex_lock(&MPIDI_VCI(vci).lock.mutex, &error, MPL_THREAD_PRIO_HIGH);
        MPL_thread_self(&MPIDI_VCI(vci).lock.owner);
        MPIDI_VCI(vci).lock.count = 1;
    }
}

SHORTCUT void unlock(form_t form, int vci) {
    if (has_threads(form)) {
        int error = 0;
        MPIDI_VCI(vci).lock.count = 0;
        MPIDI_VCI(vci).lock.owner = 0;
        MPL_thread_mutex_unlock(&MPIDI_VCI(vci).lock.mutex, &error);
    }
}
#else /* one lock for all of MPI, so there are no shortcuts with threads */
#define CAN_LOCK false

SHORTCUT void lock(form_t form, int vci) {}
SHORTCUT void unlock(form_t form, int vci) {}
#endif

/* Needs the lock. */
SHORTCUT void count_shortcut(int vci) {
    ++*MPIDI_IB_RMA_global.vcis[vci].shortcuts;
}

#if defined(MPIDI_ENABLE_AM_ONLY) || defined(HAVE_DEBUGGER_SUPPORT)
#define SHORTCUTS_NOW MPIDI_IB_RMA_NO_SHORTCUTS
#else
#define SHORTCUTS_NOW MPIDI_IB_RMA_global.shortcuts
#endif

SHORTCUT bool has_shortcuts(void) {
    return SHORTCUTS_NOW != MPIDI_IB_RMA_NO_SHORTCUTS && (CAN_LOCK || !has_threads(ANY_FORM));
}

SHORTCUT form_t form_now(void) {
    return unlikely(SHORTCUTS_NOW != MPIDI_IB_RMA_SHORTCUTS_ON_ONE_VCI) ? ANY_FORM
           : likely(!has_threads(ANY_FORM))                             ? SERIAL
           : CAN_LOCK                                                   ? THREADED
                                                                        : ANY_FORM;
}

#define FORM(function, form, name, parameters, ...)                                    \
    static __attribute__((noinline, flatten)) int function##_##name parameters {       \
        const result_t result = form != ANY_FORM || likely(has_shortcuts())            \
                                    ? shortcut_##name(form, __VA_ARGS__)               \
                                    : DECLINED;                                        \
        return unlikely(result == DECLINED) ? MPIDI_IB_RMA_general_##name(__VA_ARGS__) \
                                            : (int)result;                             \
    }

#ifdef ENABLE_QMPI /* whose tools must see every call */
#define ENTRY(name, parameters, ...)
#else
#define ENTRY(name, parameters, ...)                             \
    int MPIDI_IB_RMA_general_##name parameters;                  \
    FORM(any, ANY_FORM, name, parameters, __VA_ARGS__)           \
    FORM(threaded, THREADED, name, parameters, __VA_ARGS__)      \
    FORM(serial, SERIAL, name, parameters, __VA_ARGS__)          \
    int MPIDI_IB_RMA_shortcut_##name parameters {                \
        const form_t form = form_now();                          \
        return form == SERIAL     ? serial_##name(__VA_ARGS__)   \
               : form == THREADED ? threaded_##name(__VA_ARGS__) \
                                  : any_##name(__VA_ARGS__);     \
    }
#endif

#endif
