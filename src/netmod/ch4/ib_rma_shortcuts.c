/* The commonest calls, taken before MPICH's general entry code: predefined datatypes, buffers that
 * are not null, and a named rank on another node or, in a collective, each rank on its own node.
 * One of our patches makes MPI_<Name> jump to MPIDI_IB_RMA_shortcut_<name>, and gives MPICH's own
 * code for it the name MPIDI_IB_RMA_general_<name>.
 *
 * A shortcut checks all that MPICH would, but never reports a bad argument. It declines, having
 * changed nothing, and the general code goes on as if it had not been there. */
#include "ib_rma_request.h"
#include "ib_rma_rma.h"

#define SHORTCUT static inline __attribute__((always_inline))

enum { DECLINED = -1 };
/* Of the polls for a request of the netmod's, these also go to shared memory and MPICH's hooks. */
enum { POLLS_PER_FULL_PROGRESS = 8 };

SHORTCUT bool is_allocated(int handle, int kind) {
    return HANDLE_GET_MPI_KIND(handle) == kind && HANDLE_GET_KIND(handle) >= HANDLE_KIND_DIRECT;
}

SHORTCUT bool is_plain(const void* buf, int count, MPI_Datatype datatype) {
    const bool is_predefined = (unsigned)(datatype ^ MPI_BYTE) >> HANDLE_MPI_KIND_SHIFT == 0;
    return buf != NULL && count >= 0 && is_predefined;
}

SHORTCUT size_t size_of(int count, MPI_Datatype predefined) {
    return (size_t)count * MPIR_Datatype_get_basic_size(predefined);
}

SHORTCUT bool is_tag(int tag) {
    return (unsigned)tag <= (unsigned)MPIR_Process.attrs.tag_ub;
}

/* Null unless it is valid, and one that can have other ranks. */
SHORTCUT MPIR_Comm* find_comm(MPI_Comm handle) {
    MPIR_Comm* comm = MPIR_Comm_builtin;
    if (handle != MPI_COMM_WORLD) {
        if (!is_allocated(handle, MPIR_COMM)) {
            return NULL;
        }
        MPIR_Comm_get_ptr(handle, comm);
        /* The ranks of a thread communicator are threads, and a peer's stream has its own VCI. */
        if (comm != NULL &&
            (comm->threadcomm != NULL || comm->stream_comm_type != MPIR_STREAM_COMM_NONE)) {
            return NULL;
        }
    }
    return likely(comm != NULL && MPIR_Object_get_ref(comm) > 0 && !comm->revoked) ? comm : NULL;
}

/* Null unless the communicator and the rank are valid, and that rank is on another node. */
SHORTCUT MPIDI_av_entry_t* find_remote(MPI_Comm handle, int rank, MPIR_Comm** found) {
    MPIR_Comm* comm = find_comm(handle);
    if (unlikely(comm == NULL || (unsigned)rank >= (unsigned)comm->remote_size)) {
        return NULL;
    }
    *found = comm;
    MPIDI_av_entry_t* av = likely(MPIDI_COMM(comm, map).mode == MPIDI_RANK_MAP_DIRECT_INTRA)
                               ? &MPIDI_global.avt_mgr.av_table0->table[rank]
                               : MPIDIU_comm_rank_to_av(comm, rank);
    return av->is_local ? NULL : av;
}

/* Null if it declines. */
SHORTCUT MPIR_Request* try_to_send(const void* buf, int count, MPI_Datatype datatype, int dest,
                                   int tag, MPI_Comm handle) {
    MPIR_Comm* comm = NULL;
    const MPIDI_av_entry_t* av =
        is_plain(buf, count, datatype) && is_tag(tag) ? find_remote(handle, dest, &comm) : NULL;
    if (unlikely(av == NULL || MPIDI_IB_RMA_AV(av).peer == NULL)) {
        return NULL;
    }
    const MPIDI_IB_RMA_send_t send = {{(uintptr_t)buf, size_of(count, datatype), NULL},
                                      {comm->context_id, comm->rank, tag},
                                      0,
                                      MPIDI_IB_RMA_AV(av).peer,
                                      comm};
    return MPIDI_IB_RMA_send(&send, false, true);
}

SHORTCUT MPIR_Request* try_to_post(void* buf, int count, MPI_Datatype datatype, int source, int tag,
                                   MPI_Comm handle) {
    MPIR_Comm* comm = NULL;
    if (!is_plain(buf, count, datatype) || !(is_tag(tag) || tag == MPI_ANY_TAG) ||
        find_remote(handle, source, &comm) == NULL) {
        return NULL;
    }
    MPIR_Request* request = MPIDI_IB_RMA_reuse_receive(comm);
    const ib_rma_buffer buffer = {(uintptr_t)buf, size_of(count, datatype), NULL};
    MPIDI_IB_RMA_must(ib_rma_post_receive(MPIDI_IB_RMA_VCI(0),
                                          &MPIDI_IB_RMA_state_of(request)->receive, &buffer,
                                          comm->recvcontext_id, source, tag));
    return request;
}

SHORTCUT int hand_out(const MPIR_Request* started, MPI_Request* request) {
    if (unlikely(started == NULL)) {
        return DECLINED;
    }
    *request = started->handle;
    return MPI_SUCCESS;
}

SHORTCUT int conclude(MPIR_Comm* comm, const char* name, int mpi_errno) {
    return likely(mpi_errno == MPI_SUCCESS) ? mpi_errno
                                            : MPIR_Err_return_comm(comm, name, mpi_errno);
}

/* Out of line, so that a request that is complete pays for none of it. */
static __attribute__((noinline)) int wait_for(MPIR_Request* request) {
    int mpi_errno = MPI_SUCCESS;
    int made_progress = 0;
    for (unsigned polls = 1; mpi_errno == MPI_SUCCESS && !MPIR_Request_is_complete(request);
         polls++) {
        mpi_errno = polls % POLLS_PER_FULL_PROGRESS == 0 || MPIDI_IB_RMA_global.yields
                        ? MPID_Progress_test(NULL)
                        : MPIDI_IB_RMA_progress(0, &made_progress);
    }
    return mpi_errno;
}

SHORTCUT void end(MPIR_Request* request) {
    request->kind == MPIR_REQUEST_KIND__SEND ? MPIR_Request_free(request)
                                             : MPIDI_IB_RMA_end_receive(request);
}

SHORTCUT int finish(MPIR_Request* request, MPI_Status* status, const char* name) {
    MPIR_Comm* comm = request->comm;
    int mpi_errno = wait_for(request);
    if (likely(mpi_errno == MPI_SUCCESS)) {
        mpi_errno = request->status.MPI_ERROR;
        MPIR_Request_extract_status(request, status);
        end(request);
    }
    return conclude(comm, name, mpi_errno);
}

SHORTCUT int shortcut_send(const void* buf, int count, MPI_Datatype datatype, int dest, int tag,
                           MPI_Comm comm) {
    MPIR_Request* request = try_to_send(buf, count, datatype, dest, tag, comm);
    if (likely(request == MPIR_Request_create_complete(MPIR_REQUEST_KIND__SEND))) {
        return MPI_SUCCESS;
    }
    return request != NULL ? finish(request, MPI_STATUS_IGNORE, "MPI_Send") : DECLINED;
}

SHORTCUT int shortcut_isend(const void* buf, int count, MPI_Datatype datatype, int dest, int tag,
                            MPI_Comm comm, MPI_Request* request) {
    return request != NULL ? hand_out(try_to_send(buf, count, datatype, dest, tag, comm), request)
                           : DECLINED;
}

SHORTCUT int shortcut_irecv(void* buf, int count, MPI_Datatype datatype, int source, int tag,
                            MPI_Comm comm, MPI_Request* request) {
    return request != NULL ? hand_out(try_to_post(buf, count, datatype, source, tag, comm), request)
                           : DECLINED;
}

SHORTCUT int shortcut_recv(void* buf, int count, MPI_Datatype datatype, int source, int tag,
                           MPI_Comm comm, MPI_Status* status) {
    MPIR_Request* request =
        status != NULL ? try_to_post(buf, count, datatype, source, tag, comm) : NULL;
    return likely(request != NULL) ? finish(request, status, "MPI_Recv") : DECLINED;
}

/* Null unless it is a send or a receive. */
SHORTCUT MPIR_Request* find_message_request(MPI_Request handle) {
    MPIR_Request* request = NULL;
    if (HANDLE_GET_MPI_KIND(handle) == MPIR_REQUEST) {
        MPIR_Request_get_ptr(handle, request);
    }
    return request != NULL && (request->kind == MPIR_REQUEST_KIND__RECV ||
                               request->kind == MPIR_REQUEST_KIND__SEND)
               ? request
               : NULL;
}

SHORTCUT bool is_on_node(const MPIR_Request* request) {
#ifdef MPIDI_CH4_DIRECT_NETMOD
    return false;
#else
    return MPIDI_REQUEST(request, is_local);
#endif
}

/* Ends requests from the first on, while they are plain and succeed. If it declines after some,
 * the general code finds those null, which only a caller who asks for statuses could tell. */
SHORTCUT int shortcut_waitall(int count, MPI_Request* requests, const MPI_Status* statuses) {
    if (statuses != MPI_STATUSES_IGNORE || requests == NULL || count < 0) {
        return DECLINED;
    }
    const MPI_Request sent = MPIR_Request_create_complete(MPIR_REQUEST_KIND__SEND)->handle;
    for (MPI_Request* handle = requests; handle != requests + count; *handle++ = MPI_REQUEST_NULL) {
        if (*handle == sent) {
            continue;
        }
        MPIR_Request* request = find_message_request(*handle);
        if (unlikely(request == NULL)) {
            return DECLINED;
        }
        if (!MPIR_Request_is_complete(request)) {
            if (is_on_node(request)) {
                return DECLINED;
            }
            const int mpi_errno = wait_for(request);
            if (unlikely(mpi_errno != MPI_SUCCESS)) {
                return MPIR_Err_return_comm(NULL, "MPI_Waitall", mpi_errno);
            }
        }
        if (unlikely(request->status.MPI_ERROR != MPI_SUCCESS)) {
            return DECLINED;
        }
        end(request);
    }
    return MPI_SUCCESS;
}

/* Null unless MPICH would hand the whole collective to the netmod. The shortcuts make that same
 * call, so ranks that take them and ranks that do not run one algorithm. */
SHORTCUT MPIR_Comm* find_flat_comm(MPI_Comm handle, bool is_left_to_device) {
    const bool reaches_netmod =
        (MPIR_CVAR_DEVICE_COLLECTIVES == MPIR_CVAR_DEVICE_COLLECTIVES_all ||
         (MPIR_CVAR_DEVICE_COLLECTIVES == MPIR_CVAR_DEVICE_COLLECTIVES_percoll &&
          is_left_to_device)) &&
        !MPIDI_IB_RMA_global.has_ch4_selection_file;
    MPIR_Comm* comm = reaches_netmod ? find_comm(handle) : NULL;
    return comm != NULL && comm->comm_kind == MPIR_COMM_KIND__INTRACOMM &&
                   comm->hierarchy_kind == MPIR_COMM_HIERARCHY_KIND__FLAT && comm->local_size > 1
               ? comm
               : NULL;
}

SHORTCUT int shortcut_barrier(MPI_Comm handle) {
    MPIR_Comm* comm = find_flat_comm(handle, MPIR_CVAR_BARRIER_DEVICE_COLLECTIVE);
    return comm != NULL
               ? conclude(comm, "MPI_Barrier", MPIDI_IB_RMA_mpi_barrier(comm, MPIR_ERR_NONE))
               : DECLINED;
}

SHORTCUT bool is_predefined_reduction(MPI_Op op, MPI_Datatype datatype) {
    return op >= MPI_MAX && op <= MPI_MAXLOC &&
           MPIR_OP_HDL_TO_DTYPE_FN(op)(datatype) == MPI_SUCCESS;
}

SHORTCUT int shortcut_allreduce(const void* sendbuf, void* recvbuf, int count,
                                MPI_Datatype datatype, MPI_Op op, MPI_Comm handle) {
    MPIR_Comm* comm = find_flat_comm(handle, MPIR_CVAR_ALLREDUCE_DEVICE_COLLECTIVE);
    if (comm == NULL || !is_plain(recvbuf, count, datatype) || recvbuf == MPI_IN_PLACE ||
        sendbuf == NULL || sendbuf == recvbuf || !is_predefined_reduction(op, datatype)) {
        return DECLINED;
    }
    return conclude(
        comm, "MPI_Allreduce",
        MPIDI_IB_RMA_mpi_allreduce(sendbuf, recvbuf, count, datatype, op, comm, MPIR_ERR_NONE));
}

/* The core takes a put or a get this way only where it knows that an epoch is open. */
SHORTCUT int try_to_join(bool is_put, const void* origin, int count, MPI_Datatype datatype,
                         int rank, MPI_Aint displacement, int target_count,
                         MPI_Datatype target_datatype, MPI_Win handle) {
    MPIR_Win* win = NULL;
    if (is_plain(origin, count, datatype) && count == target_count && datatype == target_datatype &&
        displacement >= 0 && is_allocated(handle, MPIR_WIN)) {
        MPIR_Win_get_ptr(handle, win);
    }
    if (win == NULL || !IS_NATIVE(win) || (unsigned)rank >= (unsigned)win->comm_ptr->remote_size) {
        return DECLINED;
    }
    const size_t size = size_of(count, datatype);
    const int result = MPIDI_IB_RMA_transfer(is_put, win, origin, size, rank, displacement, NULL);
    return likely(result == 0) ? MPI_SUCCESS : DECLINED;
}

#define shortcut_put(...) try_to_join(true, __VA_ARGS__)
#define shortcut_get(...) try_to_join(false, __VA_ARGS__)

SHORTCUT bool has_shortcuts(void) {
#if defined(MPIDI_ENABLE_AM_ONLY) || defined(HAVE_DEBUGGER_SUPPORT)
    return false;
#elif defined(MPICH_IS_THREADED)
    return MPIDI_IB_RMA_global.has_shortcuts && !MPIR_ThreadInfo.isThreaded; /* they take no lock */
#else
    return MPIDI_IB_RMA_global.has_shortcuts;
#endif
}

#ifndef ENABLE_QMPI /* whose tools must see every call */
#define ENTRY(name, parameters, ...)                                                           \
    int MPIDI_IB_RMA_general_##name parameters;                                                \
    int MPIDI_IB_RMA_shortcut_##name parameters {                                              \
        const int result = has_shortcuts() ? shortcut_##name(__VA_ARGS__) : DECLINED;          \
        return likely(result != DECLINED) ? result : MPIDI_IB_RMA_general_##name(__VA_ARGS__); \
    }

ENTRY(send, (const void* buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm),
      buf, count, datatype, dest, tag, comm)
ENTRY(isend,
      (const void* buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
       MPI_Request* request),
      buf, count, datatype, dest, tag, comm, request)
ENTRY(recv,
      (void* buf, int count, MPI_Datatype datatype, int source, int tag, MPI_Comm comm,
       MPI_Status* status),
      buf, count, datatype, source, tag, comm, status)
ENTRY(irecv,
      (void* buf, int count, MPI_Datatype datatype, int source, int tag, MPI_Comm comm,
       MPI_Request* request),
      buf, count, datatype, source, tag, comm, request)
ENTRY(waitall, (int count, MPI_Request* requests, MPI_Status* statuses), count, requests, statuses)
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
#endif
