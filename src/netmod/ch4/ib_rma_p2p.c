/* Point-to-point: MPICH's requests around the core's sends and receives. */
#include "ib_rma_request.h"

_Static_assert(MPI_ANY_SOURCE == IB_RMA_ANY_SOURCE && MPI_ANY_TAG == IB_RMA_ANY_TAG, "wildcards");

static int receive_vci(MPIR_Comm* comm, int attr, int source, int tag) {
    return MPIDI_IB_RMA_vcis_of(MPIDI_IB_RMA_RECEIVING, comm, attr, source, comm->rank, tag)
        .receiver;
}

static bool on_active_messages(void) {
    return unlikely(MPIDI_IB_RMA_global.mode == IB_RMA_MODE_AM);
}

void MPIDI_IB_RMA_run_out_of_requests(void) {
    char text[200];
    (void)snprintf(text, sizeof(text),
                   "MPICH has no more requests: it allows %d at once. "
                   "Complete some operations before starting more.",
                   REQUEST_NUM_BLOCKS * REQUEST_NUM_INDICES);
    MPIDI_IB_RMA_abort_with(text);
}

void MPIDI_IB_RMA_free_spares(int vci) {
    for (MPIDI_IB_RMA_vci_t* state = &MPIDI_IB_RMA_global.vcis[vci]; state->spares != NULL;) {
        MPIR_Request* request = state->spares;
        state->spares = request->next;
        request->comm = NULL;
        MPIR_Object_set_ref(request, 1);
        MPIR_Request_free(request);
    }
}

static void send_done(void* request) {
    MPIDI_Request_complete_fast(request);
}

static void send_failed(void* pending, const char* reason) {
    MPIR_Request* request = pending;
    request->status.MPI_ERROR = MPIDI_IB_RMA_loss_error(request->comm, reason);
    send_done(request);
}

static void send_cancelled(void* pending) {
    MPIR_Request* request = pending;
    MPIR_STATUS_SET_CANCEL_BIT(request->status, TRUE);
    send_done(request);
}

/* Like MPICH's other paths, this one checks only where it unpacks. */
static uint32_t element_size_of(const ib_rma_buffer* buffer, MPI_Datatype datatype) {
    if (likely(buffer->layout == NULL)) {
        return 0;
    }
    MPIR_Datatype* type = NULL;
    MPIR_Datatype_get_ptr(datatype, type);
    return HANDLE_IS_BUILTIN(type->basic_type) ? MPIR_Datatype_get_basic_size(type->basic_type) : 0;
}

/* Out of line, so that the usual receive saves no register for it. */
static __attribute__((noinline)) void end_unusual_receive(ib_rma_receive* receive,
                                                          const ib_rma_status* status,
                                                          size_t received) {
    if (MPIDI_IB_RMA_is_piece(receive)) {
        MPIDI_IB_RMA_piece_done(receive, received, NULL);
        return;
    }
    MPIR_Request* request = MPIDI_IB_RMA_request_of(receive);
    MPIDI_IB_RMA_set_status(&request->status, status, received);
    if (status->size > received) {
        request->status.MPI_ERROR = MPIR_Err_create_code(
            MPI_SUCCESS, MPIR_ERR_RECOVERABLE, __func__, __LINE__, MPI_ERR_TRUNCATE, "**truncate",
            "**truncate %d %d %d %d", status->source, status->tag, (int)MPL_MIN(received, INT_MAX),
            (int)MPL_MIN(status->size, INT_MAX));
    }
    const size_t element_size = MPIDI_IB_RMA_state_of(request)->element_size;
    if (element_size != 0 && received % element_size != 0) {
        request->status.MPI_ERROR = MPIDI_IB_RMA_error_code(
            MPI_ERR_TYPE,
            "the message ends inside an element. Send and receive the same basic types");
    }
    MPIDI_Request_complete_fast(request);
}

static void receive_done(ib_rma_receive* receive, const ib_rma_status* status, size_t received) {
    MPIR_Request* request = MPIDI_IB_RMA_request_of(receive);
    if (unlikely(status->size > received || MPIDI_IB_RMA_state_of(request)->element_size != 0 ||
                 *MPIDI_IB_RMA_references(request) != 2)) {
        end_unusual_receive(receive, status, received);
    } else { /* MPIDI_Request_complete_fast, without its two atomic operations */
        MPIDI_IB_RMA_set_status(&request->status, status, received);
        *MPIDI_IB_RMA_references(request) = 1;
        MPL_atomic_release_store_int(&request->cc, 0);
    }
}

void MPIDI_IB_RMA_receive_failed(ib_rma_receive* receive, const ib_rma_status* status,
                                 const char* reason) {
    if (MPIDI_IB_RMA_is_piece(receive)) {
        MPIDI_IB_RMA_piece_done(receive, 0, reason);
        return;
    }
    MPIR_Request* request = MPIDI_IB_RMA_request_of(receive);
    request->status.MPI_ERROR = MPIDI_IB_RMA_loss_error(request->comm, reason);
    receive_done(receive, &(ib_rma_status){status->source, status->tag, 0}, 0);
}

void MPIDI_IB_RMA_add_p2p_services(ib_rma_host* host) {
    host->send_failed = send_failed;
    host->receive_failed = MPIDI_IB_RMA_receive_failed;
    host->send_done = send_done;
    host->send_cancelled = send_cancelled;
    host->receive_done = receive_done;
    host->matched_tag_bits = MPIR_TAG_MASK_ERROR_BITS(INT32_MAX);
}

MPIR_Request* MPIDI_IB_RMA_send_later(const MPIDI_IB_RMA_send_t* send, bool synchronous,
                                      bool may_poll) {
    ib_rma_vci* vci = MPIDI_IB_RMA_VCI(send->vci);
    /* A rank that only sends never polls otherwise, and so frees no slot of its send queue. */
    if (may_poll && MPIDI_IB_RMA_must(ib_rma_poll(vci)) != 0) {
        return MPIDI_IB_RMA_send(send, synchronous, false);
    }
    MPIR_Request* request = MPIDI_IB_RMA_create_request(MPIR_REQUEST_KIND__SEND, send->vci, 2);
    request->comm = send->comm; /* whose handler takes an error */
    MPIDI_REQUEST_SET_LOCAL(request, 0, NULL);
    MPIR_Comm_add_ref(send->comm);
    MPIDI_IB_RMA_must(
        ib_rma_send(vci, send->peer, &send->data, &send->envelope, synchronous, request));
    return request;
}

/* A collective that has failed tells its receivers so in the tag. */
static int marked_tag(int tag, MPIR_Errflag_t errflag) {
    if (errflag == MPIR_ERR_PROC_FAILED) {
        MPIR_TAG_SET_PROC_FAILURE_BIT(tag);
    } else if (errflag != MPIR_ERR_NONE) {
        MPIR_TAG_SET_ERROR_BIT(tag);
    }
    return tag;
}

int MPIDI_IB_RMA_mpi_isend(const void* buf, MPI_Aint count, MPI_Datatype datatype, int rank,
                           int tag, MPIR_Comm* comm, int attr, MPIDI_av_entry_t* addr,
                           MPIR_Request** req_p) {
    int mpi_errno = MPI_SUCCESS;
    const MPIDI_IB_RMA_vcis_t vcis =
        MPIDI_IB_RMA_vcis_of(MPIDI_IB_RMA_SENDING, comm, attr, comm->rank, rank, tag);
    const int context_offset = MPIR_PT2PT_ATTR_CONTEXT_OFFSET(attr);
    const bool synchronous = MPIR_PT2PT_ATTR_GET_SYNCFLAG(attr);
    const MPIR_Errflag_t errflag = MPIR_PT2PT_ATTR_GET_ERRFLAG(attr);
    MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(vcis.sender).lock);
    if (on_active_messages()) {
        mpi_errno = MPIDIG_mpi_isend(buf, count, datatype, rank, tag, comm, context_offset, addr,
                                     vcis.sender, vcis.receiver, req_p, synchronous, errflag);
    } else {
        const MPIDI_IB_RMA_send_t send = {
            MPIDI_IB_RMA_buffer(buf, count, datatype),
            {comm->context_id + context_offset, comm->rank, marked_tag(tag, errflag)},
            vcis.sender,
            MPIDI_IB_RMA_endpoint(addr, vcis.sender, vcis.receiver),
            comm};
        *req_p = MPIDI_IB_RMA_send(&send, synchronous, false); /* this may be inside a poll */
    }
    MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(vcis.sender).lock);
    return mpi_errno;
}

int MPIDI_IB_RMA_mpi_cancel_send(MPIR_Request* sreq) {
    if (on_active_messages()) {
        return MPIDIG_mpi_cancel_send(sreq);
    }
    if (!MPIR_Request_is_complete(sreq)) {
        const int vci = MPIDI_Request_get_vci(sreq);
        MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(vci).lock);
        MPIDI_IB_RMA_must(ib_rma_cancel_send(MPIDI_IB_RMA_VCI(vci), sreq));
        MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(vci).lock);
    }
    return MPI_SUCCESS;
}

static MPIR_Request* post_receive(void* buf, MPI_Aint count, MPI_Datatype datatype, int rank,
                                  int tag, MPIR_Comm* comm, int context_offset, int vci) {
    MPIR_Request* request = MPIDI_IB_RMA_prepare_receive(
        MPIDI_IB_RMA_create_request(MPIR_REQUEST_KIND__RECV, vci, 2), comm);
    MPIR_Comm_add_ref(comm);
    ib_rma_receive* receive = &MPIDI_IB_RMA_state_of(request)->receive;
    const ib_rma_buffer buffer = MPIDI_IB_RMA_buffer(buf, count, datatype);
    const ib_rma_envelope pattern = {comm->recvcontext_id + context_offset, rank, tag};
    MPIDI_IB_RMA_state_of(request)->element_size = element_size_of(&buffer, datatype);
    const int outcome = MPIDI_IB_RMA_must(
        ib_rma_post_receive(MPIDI_IB_RMA_VCI(vci), receive, &buffer, pattern.context, rank, tag));
    if (unlikely(MPIDI_IB_RMA_global.vcis[vci].has_losses) && outcome == IB_RMA_POSTED) {
        MPIDI_IB_RMA_end_if_hopeless(receive, &pattern);
    }
    return request;
}

int MPIDI_IB_RMA_mpi_irecv(void* buf, MPI_Aint count, MPI_Datatype datatype, int rank, int tag,
                           MPIR_Comm* comm, int attr, MPIDI_av_entry_t* addr, MPIR_Request** req_p,
                           MPIR_Request* partner) {
    int mpi_errno = MPI_SUCCESS;
    const int context_offset = MPIR_PT2PT_ATTR_CONTEXT_OFFSET(attr);
    /* On active messages CH4 posts a wildcard receive twice, and holds the lock meanwhile. */
    const int vci =
        partner != NULL ? MPIDI_Request_get_vci(partner) : receive_vci(comm, attr, rank, tag);
    if (partner == NULL) {
        MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(vci).lock);
    }
    if (on_active_messages()) {
        mpi_errno = MPIDIG_mpi_irecv(buf, count, datatype, rank, tag, comm, context_offset, vci,
                                     req_p, 0, partner);
    } else {
        *req_p = post_receive(buf, count, datatype, rank, tag, comm, context_offset, vci);
    }
    if (partner == NULL) {
        MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(vci).lock);
    }
    return mpi_errno;
}

int MPIDI_IB_RMA_mpi_cancel_recv(MPIR_Request* rreq, bool is_blocking) {
    if (on_active_messages()) {
        return MPIDIG_mpi_cancel_recv(rreq);
    }
    ib_rma_receive* receive = &MPIDI_IB_RMA_state_of(rreq)->receive;
    if (!MPIR_Request_is_complete(rreq) &&
        ib_rma_cancel_receive(MPIDI_IB_RMA_VCI(MPIDI_Request_get_vci(rreq)), receive)) {
        MPIR_STATUS_SET_CANCEL_BIT(rreq->status, TRUE);
        MPIR_STATUS_SET_COUNT(rreq->status, 0);
        MPIDI_Request_complete_fast(rreq);
    }
    return MPI_SUCCESS;
}

/* A blocking probe is a loop of those that find nothing. */
static int after_miss(int vci, MPIR_Comm* comm, int source) {
    const MPIDI_IB_RMA_vci_t* state = &MPIDI_IB_RMA_global.vcis[vci];
    if (unlikely(state->waits_to_review > 0)) {
        MPIDI_IB_RMA_review_wait(vci, comm, source);
    }
    const char* reason = state->has_losses ? MPIDI_IB_RMA_why_hopeless(vci, comm, source) : NULL;
    return reason != NULL ? MPIDI_IB_RMA_loss_error(comm, reason) : MPI_SUCCESS;
}

static int probe_natively(int source, int tag, MPIR_Comm* comm, int context_offset, int vci,
                          int* flag, MPIR_Request** message, MPI_Status* status) {
    const ib_rma_envelope pattern = {comm->recvcontext_id + context_offset, source, tag};
    ib_rma_status found;
    ib_rma_message* claimed = NULL;
    *flag = MPIDI_IB_RMA_must(
        ib_rma_search(MPIDI_IB_RMA_VCI(vci), &pattern, &found, message != NULL ? &claimed : NULL));
    if (!*flag) {
        return after_miss(vci, comm, source);
    }
    if (message != NULL) {
        *message = MPIDI_IB_RMA_create_request(MPIR_REQUEST_KIND__MPROBE, vci, 2);
        MPIDI_IB_RMA_state_of(*message)->claimed = claimed;
        (*message)->comm = comm;
        MPIR_Comm_add_ref(comm);
    }
    MPIDI_IB_RMA_set_probed_status(status, &found);
    return MPI_SUCCESS;
}

/* `message` is null unless the probe is a matching one. */
static int probe(int source, int tag, MPIR_Comm* comm, int attr, int* flag, MPIR_Request** message,
                 MPI_Status* status) {
    int mpi_errno = MPI_SUCCESS;
    const int context_offset = MPIR_PT2PT_ATTR_CONTEXT_OFFSET(attr);
    const int vci = receive_vci(comm, attr, source, tag);
    MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(vci).lock);
    if (!on_active_messages()) {
        mpi_errno = probe_natively(source, tag, comm, context_offset, vci, flag, message, status);
    } else if (message == NULL) {
        mpi_errno = MPIDIG_mpi_iprobe(source, tag, comm, context_offset, vci, flag, status);
    } else {
        mpi_errno =
            MPIDIG_mpi_improbe(source, tag, comm, context_offset, vci, flag, message, status);
    }
    MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(vci).lock);
    return mpi_errno;
}

int MPIDI_IB_RMA_mpi_iprobe(int source, int tag, MPIR_Comm* comm, int attr, MPIDI_av_entry_t* addr,
                            int* flag, MPI_Status* status) {
    return probe(source, tag, comm, attr, flag, NULL, status);
}

int MPIDI_IB_RMA_mpi_improbe(int source, int tag, MPIR_Comm* comm, int attr, MPIDI_av_entry_t* addr,
                             int* flag, MPIR_Request** message_p, MPI_Status* status) {
    *message_p = NULL;
    return probe(source, tag, comm, attr, flag, message_p, status);
}

int MPIDI_IB_RMA_mpi_imrecv(void* buf, MPI_Aint count, MPI_Datatype datatype,
                            MPIR_Request* message) {
    int mpi_errno = MPI_SUCCESS;
    const int vci = MPIDI_Request_get_vci(message);
    MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(vci).lock);
    if (on_active_messages()) {
        mpi_errno = MPIDIG_mpi_imrecv(buf, count, datatype, message);
    } else {
        const ib_rma_buffer buffer = MPIDI_IB_RMA_buffer(buf, count, datatype);
        MPIDI_IB_RMA_request_state_t* state = MPIDI_IB_RMA_state_of(message);
        state->element_size = element_size_of(&buffer, datatype);
        MPIDI_IB_RMA_must(ib_rma_receive_claimed(MPIDI_IB_RMA_VCI(vci), &state->receive, &buffer,
                                                 state->claimed));
    }
    MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(vci).lock);
    return mpi_errno;
}
