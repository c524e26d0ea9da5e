/* Large messages. CH3 matches their request to send, which is followed at once by the data as one
 * of the core's synchronous messages, tagged with the handle of the sender's request. */
#include "ib_rma_nem.h"

enum { CONTEXT = 0, TAG_BITS = INT32_MAX };

/* The top bit of a request's handle is always set. */
static int32_t tag_of(MPI_Request send) {
    return send & TAG_BITS;
}

static ib_rma_receive* receive_in(MPIR_Request* request) {
    MPL_COMPILE_TIME_ASSERT(sizeof(ib_rma_receive) <= sizeof(request->ch.netmod_area));
    return (ib_rma_receive*)&request->ch.netmod_area;
}

ib_rma_buffer MPIDI_IB_RMA_nem_buffer_of(const MPIR_Request* request) {
    int is_contiguous = 0;
    intptr_t size = 0;
    MPI_Aint start = 0;
    MPIR_Datatype* type = NULL;
    MPIDI_Datatype_get_info(request->dev.user_count, request->dev.datatype, is_contiguous, size,
                            type, start);
    const uintptr_t address = (uintptr_t)request->dev.user_buf;
    return is_contiguous || size == 0 || MPIDI_IB_RMA_is_one_block(type, request->dev.user_count)
               ? (ib_rma_buffer){address + start, size, NULL}
               : (ib_rma_buffer){address, size, MPIDI_IB_RMA_layout_of(type)};
}

static int start_send(MPIDI_VC_t* vc, MPIDI_CH3_Pkt_t* request_to_send, MPIR_Request* request) {
    ((MPID_nem_pkt_lmt_rts_t*)request_to_send)->cookie_len = 0;
    MPIDI_IB_RMA_nem_send_bare(vc, request_to_send);
    const ib_rma_buffer data = MPIDI_IB_RMA_nem_buffer_of(request);
    const ib_rma_envelope envelope = {CONTEXT, MPIR_Process.rank, tag_of(request->handle)};
    MPIDI_IB_RMA_must(ib_rma_send(MPIDI_IB_RMA_nem.vci, MPIDI_IB_RMA_nem_endpoint(vc), &data,
                                  &envelope, true, request));
    return MPI_SUCCESS;
}

static void send_done(void* pointer) {
    MPIR_Request* request = pointer;
    if (MPIR_CVAR_ENABLE_FT) { /* Nemesis has then listed it, until an answer that never comes */
        MPIR_Request* listed = NULL;
        MPID_nem_lmt_rtsq_search_remove(&request->ch.vc->ch.lmt_rts_queue, request->handle,
                                        &listed);
    }
    MPIDI_IB_RMA_nem_note(MPID_Request_complete(request));
}

static int start_receive(MPIDI_VC_t* vc, MPIR_Request* request, struct iovec cookie) {
    const ib_rma_buffer buffer = MPIDI_IB_RMA_nem_buffer_of(request);
    MPIDI_IB_RMA_must(ib_rma_post_receive(MPIDI_IB_RMA_nem.vci, receive_in(request), &buffer,
                                          CONTEXT, vc->pg_rank, tag_of(request->ch.lmt_req_id)));
    return MPI_SUCCESS;
}

static void receive_done(ib_rma_receive* receive, const ib_rma_status* status, size_t received) {
    MPIR_Request* request = MPL_container_of(receive, MPIR_Request, ch.netmod_area);
    MPIR_STATUS_SET_COUNT(request->status, received);
    MPIDI_IB_RMA_nem_note(MPID_Request_complete(request));
}

/* The core cannot take a message back, so it is received into nothing. */
void MPIDI_IB_RMA_nem_discard(MPIDI_VC_t* vc, MPI_Request send) {
    const ib_rma_envelope envelope = {CONTEXT, vc->pg_rank, tag_of(send)};
    ib_rma_status status;
    ib_rma_message* message = NULL;
    if (MPIDI_IB_RMA_must(ib_rma_probe(MPIDI_IB_RMA_nem.vci, &envelope, &status, &message))) {
        MPIR_Request* request = MPIDI_IB_RMA_nem_create_request(MPIR_REQUEST_KIND__RECV);
        MPIDI_IB_RMA_must(ib_rma_receive_claimed(MPIDI_IB_RMA_nem.vci, receive_in(request),
                                                 &(ib_rma_buffer){0}, message));
    }
}

/* CH3 is about to write off the completion of a large send, but the discarding brings it. */
void MPIDI_IB_RMA_nem_await_discard(MPI_Request send) {
    MPIR_Request* request = NULL;
    MPIR_Request_get_ptr(send, request);
    // NOLINTNEXTLINE(*.NullDereference): the handle is that of a live request
    if (MPIDI_Request_get_msg_type(request) == MPIDI_REQUEST_RNDV_MSG) {
        MPIR_cc_inc(request->cc_ptr);
    }
}

void MPIDI_IB_RMA_nem_route_large(MPIDI_VC_t* vc) {
    /* CH3's limits include its header. */
    vc->eager_max_msg_sz = (int)(ib_rma_eager_limit() + sizeof(MPIDI_CH3_Pkt_eager_send_t));
    vc->ready_eager_max_msg_sz = vc->eager_max_msg_sz;
    vc->ch.lmt_initiate_lmt = start_send;
    vc->ch.lmt_start_recv = start_receive;
    vc->ch.lmt_rts_queue = (MPID_nem_lmt_rts_queue_t){0};
}

void MPIDI_IB_RMA_nem_add_large_services(ib_rma_host* host) {
    host->send_done = send_done;
    host->receive_done = receive_done;
    host->matched_tag_bits = TAG_BITS;
}
