/* Point-to-point: MPICH's requests around the core's sends and receives. */
#include "ib_rma_request.h"

_Static_assert(MPI_ANY_SOURCE == IB_RMA_ANY_SOURCE && MPI_ANY_TAG == IB_RMA_ANY_TAG, "wildcards");

/* Expands to the VCIs of the sender and of the receiver. */
#define SEND_VCIS(comm, rank, tag)                                           \
    MPIDI_IB_RMA_vci_of(SRC_VCI_FROM_SENDER, comm, (comm)->rank, rank, tag), \
        MPIDI_IB_RMA_vci_of(DST_VCI_FROM_SENDER, comm, (comm)->rank, rank, tag)

static int receive_vci(MPIR_Comm* comm, int source, int tag) {
    return MPIDI_IB_RMA_vci_of(DST_VCI_FROM_RECVER, comm, source, comm->rank, tag);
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

void MPIDI_IB_RMA_free_spares(void) {
    while (MPIDI_IB_RMA_global.spare_count > 0) {
        MPIR_Request* request = MPIDI_IB_RMA_global.spares[--MPIDI_IB_RMA_global.spare_count];
        request->comm = NULL;
        MPIR_Object_set_ref(request, 1);
        MPIR_Request_free(request);
    }
}

static void send_done(void* request) {
    MPIDIU_request_complete(request);
}

static void send_failed(void* pending, const char* story) {
    MPIR_Request* request = pending;
    request->status.MPI_ERROR = MPIDI_IB_RMA_loss_error(request->comm, story);
    send_done(request);
}

/* Each send that joins the packet adds the reference that its caller will release. */
static void* create_shared_request(int lane) {
    MPIR_Request* request = MPIDI_IB_RMA_create_request(MPIR_REQUEST_KIND__SEND, lane, 1);
    MPIDI_REQUEST_SET_LOCAL(request, 0, NULL);
    return request;
}

static void receive_matched(ib_rma_receive* receive) {
#ifndef MPIDI_CH4_DIRECT_NETMOD
    int cancelled = 0;
    MPIDI_anysrc_try_cancel_partner(MPIDI_IB_RMA_request_of(receive), &cancelled);
#endif
}

static void set_status(MPI_Status* status, const ib_rma_status* message, size_t count) {
    status->MPI_SOURCE = message->source;
    status->MPI_TAG = message->tag;
    MPIR_STATUS_SET_COUNT(*status, count);
}

/* Like MPICH's other paths, this one checks only where it unpacks. */
static size_t element_size_of(const ib_rma_buffer* buffer, MPI_Datatype datatype) {
    if (likely(buffer->layout == NULL)) {
        return 0;
    }
    MPIR_Datatype* type = NULL;
    MPIR_Datatype_get_ptr(datatype, type);
    return HANDLE_IS_BUILTIN(type->basic_type) ? MPIR_Datatype_get_basic_size(type->basic_type) : 0;
}

/* Out of line, so that the usual receive saves no register for it. */
static __attribute__((noinline)) void end_unusual_receive(MPIR_Request* request,
                                                          const ib_rma_status* status,
                                                          size_t received) {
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
#ifndef MPIDI_CH4_DIRECT_NETMOD
    if (MPIDI_REQUEST_ANYSOURCE_PARTNER(request) != NULL) {
        /* It does nothing the second time. */
        receive_matched(&MPIDI_IB_RMA_state_of(request)->receive);
        MPIDI_anysrc_free_partner(request);
    }
#endif
    MPIDIU_request_complete(request);
}

static void receive_done(ib_rma_receive* receive, const ib_rma_status* status, size_t received) {
    MPIR_Request* request = MPIDI_IB_RMA_request_of(receive);
    set_status(&request->status, status, received);
    if (unlikely(status->size > received || MPIDI_IB_RMA_state_of(request)->element_size != 0 ||
                 MPIDI_REQUEST_ANYSOURCE_PARTNER(request) != NULL)) {
        end_unusual_receive(request, status, received);
    } else {
        MPIDIU_request_complete(request);
    }
}

void MPIDI_IB_RMA_receive_failed(ib_rma_receive* receive, const ib_rma_status* status,
                                 const char* story) {
    MPIR_Request* request = MPIDI_IB_RMA_request_of(receive);
    request->status.MPI_ERROR = MPIDI_IB_RMA_loss_error(request->comm, story);
    receive_done(receive, &(ib_rma_status){status->source, status->tag, 0}, 0);
}

void MPIDI_IB_RMA_add_p2p_services(ib_rma_host* host) {
    host->send_failed = send_failed;
    host->receive_failed = MPIDI_IB_RMA_receive_failed;
    host->send_done = send_done;
    host->create_shared_request = create_shared_request;
    host->receive_matched = receive_matched;
    host->receive_done = receive_done;
    host->matched_tag_bits = MPIR_TAG_MASK_ERROR_BITS(INT32_MAX);
}

static __attribute__((noinline)) MPIR_Request* send_with_request(
    const void* buf, MPI_Aint count, MPI_Datatype datatype, int tag, MPIR_Comm* comm,
    int context_offset, ib_rma_peer* peer, bool synchronous, int vci) {
    const ib_rma_buffer data = MPIDI_IB_RMA_buffer(buf, count, datatype);
    const ib_rma_envelope envelope = {comm->context_id + context_offset, comm->rank, tag};
    MPIR_Request* request = MPIDI_IB_RMA_create_request(MPIR_REQUEST_KIND__SEND, vci, 2);
    request->comm = comm; /* whose handler takes an error */
    MPIDI_REQUEST_SET_LOCAL(request, 0, NULL);
    MPIR_Comm_add_ref(comm);
    MPIDI_IB_RMA_must(
        ib_rma_send(MPIDI_IB_RMA_LANE(vci), peer, &data, &envelope, synchronous, request));
    return request;
}

static inline __attribute__((always_inline)) void start_send(const void* buf, MPI_Aint count,
                                                             MPI_Datatype datatype, int tag,
                                                             MPIR_Comm* comm, int context_offset,
                                                             MPIDI_av_entry_t* av, bool synchronous,
                                                             int vci, int remote_vci,
                                                             MPIR_Request** request) {
    MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(vci).lock);
    ib_rma_peer* peer = MPIDI_IB_RMA_peer(av, vci, remote_vci);
    *request = NULL;
    if (likely(!synchronous && HANDLE_IS_BUILTIN(datatype))) {
        /* MPI_Bsend sends as MPI_PACKED. It returns as complete and never waits. */
        *request = MPIDI_IB_RMA_request_for(
            (datatype == MPI_PACKED ? ib_rma_try_send_now : ib_rma_try_send)(
                peer, buf, count * MPIR_Datatype_get_basic_size(datatype),
                comm->context_id + context_offset, comm->rank, tag));
    }
    if (*request == NULL) {
        *request = send_with_request(buf, count, datatype, tag, comm, context_offset, peer,
                                     synchronous, vci);
    }
    MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(vci).lock);
}

static __attribute__((noinline)) int send_generically(const void* buf, MPI_Aint count,
                                                      MPI_Datatype datatype, int rank, int tag,
                                                      MPIR_Comm* comm, int context_offset,
                                                      MPIDI_av_entry_t* addr,
                                                      MPIR_Request** req_p) {
    return MPIDIG_mpi_isend(buf, count, datatype, rank, tag, comm, context_offset, addr,
                            SEND_VCIS(comm, rank, tag), req_p);
}

int MPIDI_IB_RMA_mpi_isend(const void* buf, MPI_Aint count, MPI_Datatype datatype, int rank,
                           int tag, MPIR_Comm* comm, int context_offset, MPIDI_av_entry_t* addr,
                           MPIR_Request** req_p) {
    if (on_active_messages()) {
        return send_generically(buf, count, datatype, rank, tag, comm, context_offset, addr, req_p);
    }
    start_send(buf, count, datatype, tag, comm, context_offset, addr, false,
               SEND_VCIS(comm, rank, tag), req_p);
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_issend(const void* buf, MPI_Aint count, MPI_Datatype datatype, int rank,
                            int tag, MPIR_Comm* comm, int context_offset, MPIDI_av_entry_t* addr,
                            MPIR_Request** req_p) {
    if (on_active_messages()) {
        return MPIDIG_mpi_issend(buf, count, datatype, rank, tag, comm, context_offset, addr,
                                 SEND_VCIS(comm, rank, tag), req_p);
    }
    start_send(buf, count, datatype, tag, comm, context_offset, addr, true,
               SEND_VCIS(comm, rank, tag), req_p);
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_isend_coll(const void* buf, MPI_Aint count, MPI_Datatype datatype, int rank,
                            int tag, MPIR_Comm* comm, int context_offset, MPIDI_av_entry_t* addr,
                            MPIR_Request** req_p, MPIR_Errflag_t* errflag) {
    if (on_active_messages()) {
        return MPIDIG_isend_coll(buf, count, datatype, rank, tag, comm, context_offset, addr,
                                 SEND_VCIS(comm, rank, tag), req_p, errflag);
    }
    int marked_tag = tag;
    if (unlikely(*errflag == MPIR_ERR_PROC_FAILED)) {
        MPIR_TAG_SET_PROC_FAILURE_BIT(marked_tag);
    } else if (unlikely(*errflag != MPIR_ERR_NONE)) {
        MPIR_TAG_SET_ERROR_BIT(marked_tag);
    }
    start_send(buf, count, datatype, marked_tag, comm, context_offset, addr, false,
               SEND_VCIS(comm, rank, tag), req_p);
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_cancel_send(MPIR_Request* sreq) {
    return MPI_SUCCESS; /* MPI lets a cancellation fail; the send then completes as usual */
}

int MPIDI_IB_RMA_mpi_irecv(void* buf, MPI_Aint count, MPI_Datatype datatype, int rank, int tag,
                           MPIR_Comm* comm, int context_offset, MPIDI_av_entry_t* addr,
                           MPIR_Request** req_p, MPIR_Request* partner) {
    const int vci = receive_vci(comm, rank, tag);
    if (on_active_messages()) {
        return MPIDIG_mpi_irecv(buf, count, datatype, rank, tag, comm, context_offset, vci, req_p,
                                0, partner);
    }
    MPID_THREAD_CS_ENTER_REC_VCI(MPIDI_VCI(vci).lock);
    MPIR_Request* request = *req_p = MPIDI_IB_RMA_create_receive(comm, vci);
    ib_rma_receive* receive = &MPIDI_IB_RMA_state_of(request)->receive;
    int outcome = IB_RMA_POSTED;
    if (likely(MPIDI_IB_RMA_LANE(vci) != NULL)) {
        const ib_rma_buffer buffer = MPIDI_IB_RMA_buffer(buf, count, datatype);
        const ib_rma_envelope pattern = {comm->recvcontext_id + context_offset, rank, tag};
        MPIDI_IB_RMA_state_of(request)->element_size = element_size_of(&buffer, datatype);
        outcome = MPIDI_IB_RMA_must(ib_rma_post_receive(MPIDI_IB_RMA_LANE(vci), receive, &buffer,
                                                        pattern.context, rank, tag));
        if (unlikely(MPIDI_IB_RMA_global.vcis[vci].has_losses) && outcome == IB_RMA_POSTED) {
            MPIDI_IB_RMA_end_if_hopeless(receive, &pattern);
        }
    } else {
        *receive = (ib_rma_receive){0}; /* a wildcard that no other node exists to match */
    }
    /* CH4 itself deals with the partner of a receive that completes within this call. */
    if (unlikely(partner != NULL) && !MPIR_Request_is_complete(request)) {
        MPIDI_REQUEST_SET_LOCAL(request, 0, partner);
        if (outcome == IB_RMA_MATCHED) {
            receive_matched(receive);
        }
    }
    MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(vci).lock);
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_cancel_recv(MPIR_Request* rreq) {
    if (on_active_messages()) {
        return MPIDIG_mpi_cancel_recv(rreq);
    }
    ib_rma_receive* receive = &MPIDI_IB_RMA_state_of(rreq)->receive;
    static const ib_rma_receive never_posted;
    if (!MPIR_Request_is_complete(rreq) &&
        (memcmp(receive, &never_posted, sizeof(never_posted)) == 0 ||
         ib_rma_cancel_receive(MPIDI_IB_RMA_LANE(MPIDI_Request_get_vci(rreq)), receive))) {
        MPIR_STATUS_SET_CANCEL_BIT(rreq->status, TRUE);
        MPIR_STATUS_SET_COUNT(rreq->status, 0);
        MPIDIU_request_complete(rreq);
    }
    return MPI_SUCCESS;
}

/* A blocking probe is a loop of those that find nothing. */
static int after_miss(int vci, MPIR_Comm* comm, int source) {
    const MPIDI_IB_RMA_vci_t* state = &MPIDI_IB_RMA_global.vcis[vci];
    if (unlikely(state->waits_to_review > 0)) {
        MPIDI_IB_RMA_review_wait(vci, comm, source);
    }
    const char* story = state->has_losses ? MPIDI_IB_RMA_why_hopeless(vci, comm, source) : NULL;
    return story != NULL ? MPIDI_IB_RMA_loss_error(comm, story) : MPI_SUCCESS;
}

static int probe(int source, int tag, MPIR_Comm* comm, int context_offset, int* found_any,
                 MPIR_Request** message, MPI_Status* status) {
    const int vci = receive_vci(comm, source, tag);
    *found_any = 0;
    if (MPIDI_IB_RMA_LANE(vci) == NULL) {
        return MPI_SUCCESS;
    }
    const ib_rma_envelope pattern = {comm->recvcontext_id + context_offset, source, tag};
    ib_rma_status found;
    ib_rma_message* claimed = NULL;
    MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(vci).lock);
    const int flag = MPIDI_IB_RMA_must(
        ib_rma_probe(MPIDI_IB_RMA_LANE(vci), &pattern, &found, message != NULL ? &claimed : NULL));
    const int mpi_errno = flag ? MPI_SUCCESS : after_miss(vci, comm, source);
    if (flag && message != NULL) {
        *message = MPIDI_IB_RMA_create_request(MPIR_REQUEST_KIND__MPROBE, vci, 2);
        MPIDI_IB_RMA_state_of(*message)->claimed = claimed;
        (*message)->comm = comm;
        MPIR_Comm_add_ref(comm);
    }
    MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(vci).lock);
    if (flag && status != MPI_STATUS_IGNORE) {
        set_status(status, &found, found.size);
        MPIR_STATUS_SET_CANCEL_BIT(*status, FALSE);
    }
    *found_any = flag;
    return mpi_errno;
}

int MPIDI_IB_RMA_mpi_iprobe(int source, int tag, MPIR_Comm* comm, int context_offset,
                            MPIDI_av_entry_t* addr, int* flag, MPI_Status* status) {
    if (on_active_messages()) {
        return MPIDIG_mpi_iprobe(source, tag, comm, context_offset, receive_vci(comm, source, tag),
                                 flag, status);
    }
    return probe(source, tag, comm, context_offset, flag, NULL, status);
}

int MPIDI_IB_RMA_mpi_improbe(int source, int tag, MPIR_Comm* comm, int context_offset,
                             MPIDI_av_entry_t* addr, int* flag, MPIR_Request** message_p,
                             MPI_Status* status) {
    if (on_active_messages()) {
        return MPIDIG_mpi_improbe(source, tag, comm, context_offset, receive_vci(comm, source, tag),
                                  flag, message_p, status);
    }
    *message_p = NULL;
    return probe(source, tag, comm, context_offset, flag, message_p, status);
}

int MPIDI_IB_RMA_mpi_imrecv(void* buf, MPI_Aint count, MPI_Datatype datatype,
                            MPIR_Request* message) {
    const int vci = MPIDI_Request_get_vci(message);
    if (on_active_messages()) {
        return MPIDIG_mpi_imrecv(buf, count, datatype, message);
    }
    const ib_rma_buffer buffer = MPIDI_IB_RMA_buffer(buf, count, datatype);
    MPIDI_IB_RMA_request_state_t* state = MPIDI_IB_RMA_state_of(message);
    state->element_size = element_size_of(&buffer, datatype);
    MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(vci).lock);
    MPIDI_IB_RMA_must(
        ib_rma_receive_claimed(MPIDI_IB_RMA_LANE(vci), &state->receive, &buffer, state->claimed));
    MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(vci).lock);
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_psend_init(const void* buf, int partitions, MPI_Aint count,
                                MPI_Datatype datatype, int rank, int tag, MPIR_Comm* comm,
                                MPIR_Info* info, MPIDI_av_entry_t* av, MPIR_Request** req_p) {
    MPIDI_IB_RMA_global.uses_generic_protocols = true;
    return MPIDIG_mpi_psend_init(buf, partitions, count, datatype, rank, tag, comm, info, req_p);
}

int MPIDI_IB_RMA_mpi_precv_init(void* buf, int partitions, MPI_Aint count, MPI_Datatype datatype,
                                int rank, int tag, MPIR_Comm* comm, MPIR_Info* info,
                                MPIDI_av_entry_t* av, MPIR_Request** req_p) {
    MPIDI_IB_RMA_global.uses_generic_protocols = true;
    return MPIDIG_mpi_precv_init(buf, partitions, count, datatype, rank, tag, comm, info, req_p);
}
