/* Shortcuts for messages of predefined datatypes, in buffers that are not null, and for the
 * requests of all messages. */
#include "ib_rma_shortcut_progress.h"

/* What every send gets that has left at once. */
#define SENT MPIR_Request_create_complete(MPIR_REQUEST_KIND__SEND)
#define SENT_HANDLE (MPIR_REQUEST_COMPLETE + MPIR_REQUEST_KIND__SEND)

/* MPICH's own probe polls every VCI. One in this many of ours does. */
enum { PROBES_PER_GLOBAL_PROGRESS = 8 };

/* ---- Starting */

/* A send or a receive whose arguments have been checked. */
typedef struct {
    MPIR_Comm* comm;
    MPIDI_av_entry_t* av;
    int rank, tag;
    int vci, remote_vci;
} route_t;

SHORTCUT bool is_tag(int tag) {
    return likely((unsigned)tag <= (unsigned)MPIR_Process.attrs.tag_ub);
}

/* Null unless the rank is valid. MPICH itself has the messages of a communicator of one. */
SHORTCUT MPIDI_av_entry_t* find_peer(MPIR_Comm* comm, int rank) {
    if (unlikely((unsigned)rank >= (unsigned)comm->remote_size)) {
        return NULL;
    }
    if (unlikely(comm->remote_size == 1) && MPIR_is_self_comm(comm)) {
        return NULL;
    }
    MPIDI_av_entry_t* av = likely(MPIDI_COMM(comm, map).mode == MPIDI_RANK_MAP_DIRECT_INTRA)
                               ? &MPIDI_global.avt_mgr.av_table0->table[rank]
                               : MPIDIU_comm_rank_to_av(comm, rank);
    if (av == NULL) {
        __builtin_unreachable();
    }
    return av;
}

SHORTCUT MPIDI_IB_RMA_vcis_t vcis_of(form_t form, int side, MPIR_Comm* comm, int source, int target,
                                     int tag) {
    return form != ANY_FORM || likely(MPIDI_IB_RMA_agreed_vcis == 1)
               ? (MPIDI_IB_RMA_vcis_t){0, 0}
               : MPIDI_IB_RMA_hashed_vcis(side, comm, source, target, tag);
}

/* These two are false if the shortcut must decline. `comm` may be null. */
SHORTCUT bool route_send(form_t form, MPIR_Comm* comm, int dest, int tag, route_t* route) {
    MPIDI_av_entry_t* av = comm != NULL && is_tag(tag) ? find_peer(comm, dest) : NULL;
    if (unlikely(av == NULL) || (form != ANY_FORM && unlikely(MPIDI_IB_RMA_AV(av).peer == NULL))) {
        return false;
    }
    const MPIDI_IB_RMA_vcis_t vcis =
        vcis_of(form, MPIDI_IB_RMA_SENDING, comm, comm->rank, dest, tag);
    *route = (route_t){comm, av, dest, tag, vcis.sender, vcis.receiver};
    return true;
}

SHORTCUT bool route_receive(form_t form, MPIR_Comm* comm, int source, int tag, route_t* route) {
    if (comm == NULL || !(is_tag(tag) || tag == MPI_ANY_TAG)) {
        return false;
    }
    MPIDI_av_entry_t* av = find_peer(comm, source);
    if (unlikely(av == NULL) && (source != MPI_ANY_SOURCE || MPIR_is_self_comm(comm))) {
        return false;
    }
    const MPIDI_IB_RMA_vcis_t vcis =
        vcis_of(form, MPIDI_IB_RMA_RECEIVING, comm, source, comm->rank, tag);
    *route = (route_t){comm, av, source, tag, vcis.receiver, vcis.sender};
    return true;
}

SHORTCUT MPIR_Request* start_send(form_t form, const route_t* route, const void* buf, size_t size) {
    const MPIDI_IB_RMA_send_t send = {
        {(uintptr_t)buf, size, NULL},
        {route->comm->context_id, route->comm->rank, route->tag},
        route->vci,
        form != ANY_FORM ? MPIDI_IB_RMA_AV(route->av).peer
                         : MPIDI_IB_RMA_endpoint(route->av, route->vci, route->remote_vci),
        route->comm};
    return MPIDI_IB_RMA_send(&send, false, true);
}

/* Takes the lock for a receive or a probe, unless it is one for the general code after all: another
 * thread has met a lost peer. */
SHORTCUT bool lock_to_match(form_t form, const route_t* route) {
    lock(form, route->vci);
    if (form != SERIAL && unlikely(MPIDI_IB_RMA_global.vcis[route->vci].has_losses)) {
        unlock(form, route->vci);
        return false;
    }
    count_shortcut(route->vci);
    return true;
}

SHORTCUT MPIR_Request* start_receive(form_t form, const route_t* route, void* buf, MPI_Aint count,
                                     MPI_Datatype datatype) {
    MPIR_Request* request = reuse_receive(form, route->vci, route->comm);
    const ib_rma_buffer buffer = {(uintptr_t)buf, size_of(count, datatype), NULL};
    MPIDI_IB_RMA_must(ib_rma_post_receive(MPIDI_IB_RMA_VCI(route->vci),
                                          &MPIDI_IB_RMA_state_of(request)->receive, &buffer,
                                          route->comm->recvcontext_id, route->rank, route->tag));
    return request;
}

SHORTCUT MPIR_Request* lock_and_send(form_t form, const route_t* route, const void* buf,
                                     size_t size) {
    lock(form, route->vci);
    count_shortcut(route->vci);
    return start_send(form, route, buf, size);
}

SHORTCUT result_t shortcut_isend(form_t form, const void* buf, int count, MPI_Datatype datatype,
                                 int dest, int tag, MPI_Comm comm, MPI_Request* request) {
    route_t route;
    if (!is_plain(buf, count, datatype) || !route_send(form, find_comm(comm), dest, tag, &route) ||
        request == NULL) {
        return DECLINED;
    }
    const MPIR_Request* started = lock_and_send(form, &route, buf, size_of(count, datatype));
    *request = SENT_HANDLE;
    if (unlikely(started != SENT)) {
        *request = started->handle;
    }
    unlock(form, route.vci);
    return MPI_SUCCESS;
}

SHORTCUT result_t shortcut_irecv(form_t form, void* buf, int count, MPI_Datatype datatype,
                                 int source, int tag, MPI_Comm comm, MPI_Request* request) {
    route_t route;
    if (!is_plain(buf, count, datatype) ||
        !route_receive(form, find_comm(comm), source, tag, &route) || request == NULL ||
        !lock_to_match(form, &route)) {
        return DECLINED;
    }
    *request = start_receive(form, &route, buf, count, datatype)->handle;
    unlock(form, route.vci);
    return MPI_SUCCESS;
}

/* ---- Blocking calls */

/* Needs the lock. After an error of progress the request stays under way. */
static __attribute__((noinline)) int wait_and_free(MPIR_Request* request, MPI_Status* status) {
    int mpi_errno = wait_for(ANY_FORM, MPIDI_Request_get_vci(request), request);
    if (mpi_errno == MPI_SUCCESS) {
        mpi_errno = request->status.MPI_ERROR;
        MPIR_Request_extract_status(request, status);
        free_request(request);
    }
    return mpi_errno;
}

/* These two end a blocking call, and give up the lock. The first takes any error so far. */
static __attribute__((noinline)) int finish(MPIR_Request* request, MPI_Status* status,
                                            int mpi_errno, const char* name) {
    const int vci = MPIDI_Request_get_vci(request);
    MPIR_Comm* comm = request->comm;
    MPIR_Comm_add_ref(comm); /* for its error handler, if another thread frees it meanwhile */
    const int own_errno = wait_and_free(request, status);
    unlock(ANY_FORM, vci);
    mpi_errno = conclude(comm, name, own_errno != MPI_SUCCESS ? own_errno : mpi_errno);
    MPIR_Comm_release(comm);
    return mpi_errno;
}

SHORTCUT int finish_receive(form_t form, int vci, MPIR_Request* request, MPI_Status* status,
                            const char* name) {
    const int mpi_errno = wait_for(form, vci, request);
    if (unlikely(mpi_errno != MPI_SUCCESS) || unlikely(request->status.MPI_ERROR != MPI_SUCCESS)) {
        return finish(request, status, mpi_errno, name);
    }
    MPIR_Request_extract_status(request, status);
    end_receive(form, vci, request);
    unlock(form, vci);
    return MPI_SUCCESS;
}

/* A long receive in a blocking call is posted inside its wait, so that the core does not prepare
 * for the program to compute. Needs the lock, and gives it up. `out` may be null. */
static __attribute__((noinline)) int receive_long(route_t in, void* recvbuf, int count,
                                                  MPI_Datatype datatype, MPI_Status* status,
                                                  const route_t* out, const void* sendbuf,
                                                  size_t size) {
    ib_rma_begin_wait(MPIDI_IB_RMA_VCI(in.vci));
    MPIR_Request* receive = start_receive(ANY_FORM, &in, recvbuf, count, datatype);
    MPIR_Request* send = out != NULL ? start_send(ANY_FORM, out, sendbuf, size) : SENT;
    const int send_errno = send != SENT ? wait_and_free(send, MPI_STATUS_IGNORE) : MPI_SUCCESS;
    const int mpi_errno = wait_for(ANY_FORM, in.vci, receive);
    ib_rma_end_wait(MPIDI_IB_RMA_VCI(in.vci));
    return finish(receive, status, mpi_errno != MPI_SUCCESS ? mpi_errno : send_errno,
                  out != NULL ? "MPI_Sendrecv" : "MPI_Recv");
}

SHORTCUT bool is_long(int count, MPI_Datatype datatype) {
    return unlikely(size_of(count, datatype) >= IB_RMA_LEAST_OVERLAPPED);
}

SHORTCUT result_t shortcut_send(form_t form, const void* buf, int count, MPI_Datatype datatype,
                                int dest, int tag, MPI_Comm comm) {
    route_t route;
    if (!is_plain(buf, count, datatype) || !route_send(form, find_comm(comm), dest, tag, &route)) {
        return DECLINED;
    }
    MPIR_Request* request = lock_and_send(form, &route, buf, size_of(count, datatype));
    if (unlikely(request != SENT)) {
        return finish(request, MPI_STATUS_IGNORE, MPI_SUCCESS, "MPI_Send");
    }
    unlock(form, route.vci);
    return MPI_SUCCESS;
}

/* Ends a blocking receive whose message has arrived, and gives up the lock. */
SHORTCUT bool receive_at_once(form_t form, const route_t* route, void* buf, size_t size,
                              MPI_Status* status) {
    const ib_rma_envelope pattern = {route->comm->recvcontext_id, route->rank, route->tag};
    ib_rma_status found;
    if (form == ANY_FORM || route->av == NULL || MPIDI_IB_RMA_AV(route->av).peer == NULL ||
        needs_mpichs_progress(form, 0) ||
        !MPIDI_IB_RMA_must(ib_rma_try_receive(MPIDI_IB_RMA_VCI(0), MPIDI_IB_RMA_AV(route->av).peer,
                                              buf, size, &pattern, &found))) {
        return false;
    }
    MPIDI_IB_RMA_set_probed_status(status, &found);
    unlock(form, 0);
    return true;
}

SHORTCUT result_t shortcut_recv(form_t form, void* buf, int count, MPI_Datatype datatype,
                                int source, int tag, MPI_Comm comm, MPI_Status* status) {
    route_t route;
    if (!is_plain(buf, count, datatype) ||
        !route_receive(form, find_comm(comm), source, tag, &route) || status == NULL ||
        !lock_to_match(form, &route)) {
        return DECLINED;
    }
    if (receive_at_once(form, &route, buf, size_of(count, datatype), status)) {
        return MPI_SUCCESS;
    }
    if (is_long(count, datatype)) {
        return receive_long(route, buf, count, datatype, status, NULL, NULL, 0);
    }
    return finish_receive(form, route.vci, start_receive(form, &route, buf, count, datatype),
                          status, "MPI_Recv");
}

SHORTCUT result_t shortcut_sendrecv(form_t form, const void* sendbuf, int sendcount,
                                    MPI_Datatype sendtype, int dest, int sendtag, void* recvbuf,
                                    int recvcount, MPI_Datatype recvtype, int source, int recvtag,
                                    MPI_Comm handle, MPI_Status* status) {
    MPIR_Comm* comm = find_comm(handle);
    route_t out;
    route_t in;
    if (status == NULL || !is_plain(sendbuf, sendcount, sendtype) ||
        !is_plain(recvbuf, recvcount, recvtype) || !route_send(form, comm, dest, sendtag, &out) ||
        !route_receive(form, comm, source, recvtag, &in) || in.vci != out.vci ||
        !lock_to_match(form, &in)) {
        return DECLINED;
    }
    if (is_long(recvcount, recvtype)) {
        const route_t copy = out;
        return receive_long(in, recvbuf, recvcount, recvtype, status, &copy, sendbuf,
                            size_of(sendcount, sendtype));
    }
    MPIR_Request* receive = start_receive(form, &in, recvbuf, recvcount, recvtype);
    MPIR_Request* send = start_send(form, &out, sendbuf, size_of(sendcount, sendtype));
    return likely(send == SENT)
               ? finish_receive(form, in.vci, receive, status, "MPI_Sendrecv")
               : finish(receive, status, wait_and_free(send, MPI_STATUS_IGNORE), "MPI_Sendrecv");
}

SHORTCUT result_t shortcut_iprobe(form_t form, int source, int tag, MPI_Comm comm, int* flag,
                                  MPI_Status* status) {
    route_t route;
    if (form == ANY_FORM && MPIDI_global.n_total_vcis > 1 && !MPIR_CVAR_CH4_GLOBAL_PROGRESS) {
        return DECLINED; /* MPICH's probe polls the other VCIs even so */
    }
    if (!route_receive(form, find_comm(comm), source, tag, &route) || flag == NULL ||
        status == NULL || !lock_to_match(form, &route)) {
        return DECLINED;
    }
    MPIDI_IB_RMA_vci_t* state = &MPIDI_IB_RMA_global.vcis[route.vci];
    const ib_rma_envelope pattern = {route.comm->recvcontext_id, source, tag};
    ib_rma_status found;
    int mpi_errno = MPI_SUCCESS;
    *flag = ib_rma_probe(state->core, &pattern, &found, NULL);
    if (unlikely(*flag != 0)) {
        MPIDI_IB_RMA_must(*flag);
        MPIDI_IB_RMA_set_probed_status(status, &found);
    } else {
        if (unlikely(state->waits_to_review > 0)) {
            MPIDI_IB_RMA_review_wait(route.vci, route.comm, pattern.source);
        }
        if (form == ANY_FORM && MPIDI_global.n_total_vcis > 1) {
            state->polls_until_global -= POLLS_PER_GLOBAL_PROGRESS / PROBES_PER_GLOBAL_PROGRESS;
        }
        mpi_errno = progress(form, route.vci);
    }
    unlock(form, route.vci);
    return conclude(route.comm, "MPI_Iprobe", mpi_errno);
}

/* ---- Requests */

/* Null unless MPICH has allocated it from the pool of a VCI that communicators share. Streams and
 * thread communicators use other pools too. */
SHORTCUT MPIR_Request* find_request(form_t form, MPI_Request handle) {
    const int pool = form != ANY_FORM ? 0 : (handle & REQUEST_POOL_MASK) >> REQUEST_POOL_SHIFT;
    const unsigned top = (unsigned)handle >> REQUEST_POOL_SHIFT;
    const unsigned request = MPIR_REQUEST << (HANDLE_MPI_KIND_SHIFT - REQUEST_POOL_SHIFT);
    const int kind_shift = HANDLE_KIND_SHIFT - REQUEST_POOL_SHIFT;
    if (likely(top == (HANDLE_KIND_INDIRECT << kind_shift | request | pool)) &&
        (form != ANY_FORM || pool < MPIDI_global.n_vcis)) {
        MPIR_Request* block =
            MPIR_Request_mem[pool].indirect[(handle & REQUEST_BLOCK_MASK) >> REQUEST_BLOCK_SHIFT];
        return block + (handle & REQUEST_OBJECT_MASK);
    }
    return top == (HANDLE_KIND_DIRECT << kind_shift | request)
               ? MPIR_Request_direct + HANDLE_INDEX(handle)
               : NULL;
}

SHORTCUT bool is_persistent_message(const MPIR_Request* request) {
    return request->kind == MPIR_REQUEST_KIND__PREQUEST_SEND ||
           request->kind == MPIR_REQUEST_KIND__PREQUEST_RECV;
}

SHORTCUT bool try_start(form_t form, MPI_Request handle) {
    MPIR_Request* persistent = find_request(form, handle);
    if (persistent == NULL || !is_persistent_message(persistent) ||
        persistent->u.persist.real_request != NULL) {
        return false;
    }
    const MPIDI_prequest_t* call = &persistent->dev.ch4.preq;
    MPIR_Comm* comm = persistent->comm;
    MPIR_Request* started = NULL;
    route_t route;
    if (call->context_offset != 0 || !is_ordinary(comm) ||
        !is_plain(call->buffer, call->count, call->datatype)) {
        return false;
    }
    if (call->p_type == MPIDI_PTYPE_SEND && route_send(form, comm, call->rank, call->tag, &route)) {
        started = lock_and_send(form, &route, call->buffer, size_of(call->count, call->datatype));
    } else if (call->p_type == MPIDI_PTYPE_RECV &&
               route_receive(form, comm, call->rank, call->tag, &route) &&
               lock_to_match(form, &route)) {
        started = start_receive(form, &route, call->buffer, call->count, call->datatype);
    } else {
        return false;
    }
    unlock(form, route.vci);
    persistent->u.persist.real_request = started;
    persistent->status.MPI_ERROR = MPI_SUCCESS;
    persistent->cc_ptr = &started->cc;
    return true;
}

SHORTCUT result_t shortcut_start(form_t form, const MPI_Request* request) {
    return request != NULL && try_start(form, *request) ? MPI_SUCCESS : DECLINED;
}

int MPIDI_IB_RMA_general_startall(int count, MPI_Request* requests);

/* The general code gets those from the first on that is not plain. */
SHORTCUT result_t shortcut_startall(form_t form, int count, MPI_Request* requests) {
    if (requests == NULL || count <= 0) {
        return DECLINED;
    }
    /* A send may meet a lost peer, which ends the shortcuts. */
    while (count > 0 && has_shortcuts() && try_start(form, *requests)) {
        count--, requests++;
    }
    return likely(count == 0) ? MPI_SUCCESS : MPIDI_IB_RMA_general_startall(count, requests);
}

/* The send or receive that a handle stands for. */
typedef struct {
    MPIR_Request* request;
    MPIR_Request* persistent; /* that has started it, or null */
    int vci;
} message_t;

SHORTCUT bool find_message(form_t form, MPI_Request handle, message_t* found) {
    MPIR_Request* request = find_request(form, handle);
    MPIR_Request* persistent = NULL;
    if (unlikely(request == NULL)) {
        return false;
    }
    if (unlikely(request->kind != MPIR_REQUEST_KIND__RECV) &&
        request->kind != MPIR_REQUEST_KIND__SEND) {
        persistent = request;
        request = is_persistent_message(persistent) ? persistent->u.persist.real_request : NULL;
        /* A buffered one does not end with its send. */
        if (request == NULL || persistent->cc_ptr != &request->cc ||
            MPIDI_Request_get_vci(request) >= MPIDI_global.n_vcis) {
            return false;
        }
    }
    *found =
        (message_t){request, persistent, form != ANY_FORM ? 0 : MPIDI_Request_get_vci(request)};
    return true;
}

/* Threads of a thread communicator have queues of their own. */
SHORTCUT bool ends_by_polling(const message_t* message, int vci) {
    const MPIR_Comm* comm = message->request->comm;
    return likely(message->vci == vci && comm != NULL && comm->threadcomm == NULL) ||
           is_complete(message->request);
}

/* Needs the lock, but for SENT. False if it has failed, which the general code reports. */
SHORTCUT bool end_message(form_t form, const message_t* message, MPI_Request* handle,
                          MPI_Status* status) {
    MPIR_Request* request = message->request;
    if (unlikely(request->status.MPI_ERROR != MPI_SUCCESS)) {
        return false;
    }
    if (likely(message->persistent == NULL)) {
        *handle = MPI_REQUEST_NULL;
    } else {
        MPIR_cc_set(&message->persistent->cc, 0);
        message->persistent->cc_ptr = &message->persistent->cc;
        message->persistent->u.persist.real_request = NULL;
    }
    if (likely(request->kind == MPIR_REQUEST_KIND__RECV)) {
        MPIR_Request_extract_status(request, status);
        end_receive(form, message->vci, request);
        return true;
    }
    MPIR_Status_set_cancel_bit(status, MPIR_STATUS_GET_CANCEL_BIT(request->status));
    if (request != SENT) {
        free_request(request);
    }
    return true;
}

SHORTCUT void end_sent(MPI_Request* handle, MPI_Status* status) {
    MPIR_Status_set_cancel_bit(status, FALSE);
    *handle = MPI_REQUEST_NULL;
}

/* MPI_Wait, if `flag` is null, and else MPI_Test. */
SHORTCUT result_t wait_or_test(form_t form, MPI_Request* handle, int* flag, MPI_Status* status) {
    message_t message;
    if (handle == NULL || status == NULL) {
        return DECLINED;
    }
    int is_done = true;
    if (*handle == SENT_HANDLE) {
        end_sent(handle, status);
    } else if (!find_message(form, *handle, &message) || !ends_by_polling(&message, message.vci)) {
        return DECLINED;
    } else if (unlikely(message.request == SENT)) {
        end_message(form, &message, handle, status);
    } else {
        MPIR_Comm* comm = message.request->comm;
        lock(form, message.vci);
        count_shortcut(message.vci);
        const int mpi_errno = flag == NULL ? wait_for(form, message.vci, message.request)
                              : is_complete(message.request) ? MPI_SUCCESS
                                                             : progress(form, message.vci);
        is_done = mpi_errno == MPI_SUCCESS && is_complete(message.request);
        const bool has_failed = is_done && !end_message(form, &message, handle, status);
        unlock(form, message.vci);
        if (unlikely(has_failed || mpi_errno != MPI_SUCCESS)) {
            return has_failed ? DECLINED
                              : conclude(comm, flag == NULL ? "MPI_Wait" : "MPI_Test", mpi_errno);
        }
    }
    if (flag != NULL) {
        *flag = is_done;
    }
    return MPI_SUCCESS;
}

SHORTCUT result_t shortcut_wait(form_t form, MPI_Request* request, MPI_Status* status) {
    return wait_or_test(form, request, NULL, status);
}

SHORTCUT result_t shortcut_test(form_t form, MPI_Request* request, int* flag, MPI_Status* status) {
    return flag != NULL ? wait_or_test(form, request, flag, status) : DECLINED;
}

/* Whether polling this VCI advances them all. One that it does not may be what the peer of an
 * earlier one waits for. */
static __attribute__((noinline)) bool all_end_by_polling(int vci, const MPI_Request* handle,
                                                         const MPI_Request* end) {
    for (message_t message; handle != end; handle++) {
        if (*handle != SENT_HANDLE && *handle != MPI_REQUEST_NULL &&
            !(find_message(ANY_FORM, *handle, &message) && ends_by_polling(&message, vci))) {
            return false;
        }
    }
    return true;
}

/* For those, as one wait. It stops at one that fails, which the caller then comes to first. */
static __attribute__((noinline)) int wait_for_all(int vci, const MPI_Request* handle,
                                                  const MPI_Request* end) {
    int mpi_errno = MPI_SUCCESS;
    ib_rma_begin_wait(MPIDI_IB_RMA_VCI(vci));
    for (message_t message; handle != end && mpi_errno == MPI_SUCCESS; handle++) {
        if (*handle != SENT_HANDLE && find_message(ANY_FORM, *handle, &message)) {
            mpi_errno =
                is_complete(message.request) ? MPI_SUCCESS : keep_waiting(vci, message.request);
            if (message.request->status.MPI_ERROR != MPI_SUCCESS) {
                break;
            }
        }
    }
    ib_rma_end_wait(MPIDI_IB_RMA_VCI(vci));
    return mpi_errno;
}

int MPIDI_IB_RMA_general_waitall(int count, MPI_Request* requests, MPI_Status* statuses);

/* Ends requests from the first on, while they are messages and succeed. The general code gets the
 * rest. */
SHORTCUT int end_all(form_t form, int count, MPI_Request* requests, MPI_Status* statuses,
                     bool has_statuses) {
    MPI_Request* handle = requests;
    const MPI_Request* end = requests + count;
    int locked = -1;
    int mpi_errno = MPI_SUCCESS;
    for (; handle != end; handle++) {
        MPI_Status* status = has_statuses ? statuses + (handle - requests) : MPI_STATUS_IGNORE;
        message_t message;
        if (*handle == SENT_HANDLE) {
            end_sent(handle, status);
        } else if (likely(find_message(form, *handle, &message))) {
            if (unlikely(message.vci != locked) && message.request != SENT) {
                if (locked >= 0) {
                    unlock(form, locked);
                }
                lock(form, locked = message.vci);
                count_shortcut(locked);
            }
            if (unlikely(!is_complete(message.request))) {
                mpi_errno = progress_for(form, message.vci, message.request);
                if (mpi_errno == MPI_SUCCESS && !is_complete(message.request) &&
                    all_end_by_polling(message.vci, handle, end)) {
                    mpi_errno = wait_for_all(message.vci, handle, end);
                }
                if (mpi_errno != MPI_SUCCESS || !is_complete(message.request)) {
                    break;
                }
            }
            if (!end_message(form, &message, handle, status)) {
                break;
            }
        } else if (*handle == MPI_REQUEST_NULL) {
            MPIR_Status_set_empty(status);
        } else {
            break;
        }
        if (has_statuses) {
            status->MPI_ERROR = MPI_SUCCESS;
        }
    }
    if (locked >= 0) {
        unlock(form, locked);
    }
    if (likely(handle == end) || mpi_errno != MPI_SUCCESS) {
        return conclude(NULL, "MPI_Waitall", mpi_errno);
    }
    return MPIDI_IB_RMA_general_waitall((int)(end - handle), handle,
                                        has_statuses ? statuses + (handle - requests) : statuses);
}

SHORTCUT result_t shortcut_waitall(form_t form, int count, MPI_Request* requests,
                                   MPI_Status* statuses) {
    if (statuses == NULL || requests == NULL || count < 0) {
        return DECLINED;
    }
    return likely(statuses == MPI_STATUSES_IGNORE) ? end_all(form, count, requests, statuses, false)
                                                   : end_all(form, count, requests, statuses, true);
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
ENTRY(sendrecv,
      (const void* sendbuf, int sendcount, MPI_Datatype sendtype, int dest, int sendtag,
       void* recvbuf, int recvcount, MPI_Datatype recvtype, int source, int recvtag, MPI_Comm comm,
       MPI_Status* status),
      sendbuf, sendcount, sendtype, dest, sendtag, recvbuf, recvcount, recvtype, source, recvtag,
      comm, status)
ENTRY(iprobe, (int source, int tag, MPI_Comm comm, int* flag, MPI_Status* status), source, tag,
      comm, flag, status)
ENTRY(start, (MPI_Request * request), request)
ENTRY(startall, (int count, MPI_Request* requests), count, requests)
ENTRY(wait, (MPI_Request * request, MPI_Status* status), request, status)
ENTRY(test, (MPI_Request * request, int* flag, MPI_Status* status), request, flag, status)
ENTRY(waitall, (int count, MPI_Request* requests, MPI_Status* statuses), count, requests, statuses)
