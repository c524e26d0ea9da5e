/* CH3's stream of packets, on the core's active messages. A message whose header is not empty
 * starts a packet; any other continues the last one. */
#include "ib_rma_nem.h"

enum { HANDLER = 0, PACKET_BYTES = sizeof(MPIDI_CH3_Pkt_t) };

static const ib_rma_buffer no_data;

static ib_rma_buffer contiguous(const void* data, size_t size) {
    return (ib_rma_buffer){(uintptr_t)data, size, NULL};
}

static bool grants_cancellation(const MPIDI_CH3_Pkt_t* packet) {
    return packet->type == MPIDI_CH3_PKT_CANCEL_SEND_RESP && packet->cancel_send_resp.ack;
}

/* ---- Sending */

static void sent(void* pointer, int handler) {
    MPIR_Request* request = pointer;
    int is_complete = 0;
    MPIDI_IB_RMA_nem_note(MPIDI_CH3U_Handle_send_req(request->ch.vc, request, &is_complete));
    /* Only a request that describes its data in steps has more, and ours are described whole. */
    MPIR_Assertp(is_complete || MPIDI_IB_RMA_nem.handler_error != MPI_SUCCESS);
}

static bool try_send(MPIDI_VC_t* vc, const void* packet, const void* data, size_t size) {
    return MPIDI_IB_RMA_must(ib_rma_am_try_send(MPIDI_IB_RMA_nem_endpoint(vc), HANDLER, packet,
                                                PACKET_BYTES, data, size)) == IB_RMA_SENT;
}

/* `request` may be null. */
static void submit(MPIDI_VC_t* vc, const void* header, size_t header_size, ib_rma_buffer data,
                   MPIR_Request* request) {
    if (request != NULL) {
        request->ch.vc = vc;
    }
    MPIDI_IB_RMA_must(ib_rma_am_send(MPIDI_IB_RMA_nem.vci, MPIDI_IB_RMA_nem_endpoint(vc), HANDLER,
                                     header, header_size, &data, request));
}

/* Sends a packet, `count` further parts and then `data`. Small parts join the packet. */
static void submit_parts(MPIDI_VC_t* vc, const void* packet, const struct iovec* parts, int count,
                         ib_rma_buffer data, MPIR_Request* request) {
    enum { MOST_JOINED_BYTES = 2048 };
    char header[MOST_JOINED_BYTES];
    size_t size = PACKET_BYTES;
    memcpy(header, packet, size);
    for (; count > 0 && parts->iov_len <= sizeof(header) - size; parts++, count--) {
        MPIR_Memcpy(header + size, parts->iov_base, parts->iov_len);
        size += parts->iov_len;
    }
    for (; count > 0; parts++, count--, size = 0) {
        submit(vc, header, size, contiguous(parts->iov_base, parts->iov_len), NULL);
    }
    submit(vc, header, size, data, request);
}

void MPIDI_IB_RMA_nem_send_bare(MPIDI_VC_t* vc, const MPIDI_CH3_Pkt_t* packet) {
    if (!try_send(vc, packet, NULL, 0)) {
        submit(vc, packet, PACKET_BYTES, no_data, NULL);
    }
}

/* As in all of Nemesis, a packet has the size of the largest, whatever `packet_size` says. */
static int start_contiguous(MPIDI_VC_t* vc, void* packet, intptr_t packet_size, void* data,
                            intptr_t size, MPIR_Request** request) {
    const MPIDI_CH3_Pkt_t* start = packet;
    if (unlikely(grants_cancellation(start))) {
        MPIDI_IB_RMA_nem_discard(vc, start->cancel_send_resp.sender_req_id);
    }
    *request = NULL;
    if (!try_send(vc, packet, data, size)) {
        *request = MPIDI_IB_RMA_nem_create_request(MPIR_REQUEST_KIND__SEND);
        MPIR_Request_add_ref(*request);
        submit(vc, packet, PACKET_BYTES, contiguous(data, size), *request);
    }
    return MPI_SUCCESS;
}

static int send_contiguous(MPIDI_VC_t* vc, MPIR_Request* request, void* packet,
                           intptr_t packet_size, void* data, intptr_t size) {
    if (try_send(vc, packet, data, size)) {
        request->ch.vc = vc;
        sent(request, HANDLER);
    } else {
        submit(vc, packet, PACKET_BYTES, contiguous(data, size), request);
    }
    return MPI_SUCCESS;
}

static int send_parts(MPIDI_VC_t* vc, MPIR_Request* request, void* packet, intptr_t packet_size,
                      struct iovec* parts, int count) {
    if (count == 0) {
        return send_contiguous(vc, request, packet, packet_size, NULL, 0);
    }
    const struct iovec* last = &parts[count - 1];
    submit_parts(vc, packet, parts, count - 1, contiguous(last->iov_base, last->iov_len), request);
    return MPI_SUCCESS;
}

/* A layout cannot start in the middle, as the later units of a long accumulate do. */
static ib_rma_buffer pack_unit(MPIR_Request* request) {
    const MPI_Aint size = request->dev.msgsize - request->dev.msg_offset;
    MPI_Aint packed = 0;
    MPIDI_CH3U_SRBuf_alloc(request, size); /* freed with the request */
    MPIR_Assertp(request->dev.tmpbuf_sz >= size);
    MPIR_Typerep_pack(request->dev.user_buf, request->dev.user_count, request->dev.datatype,
                      request->dev.msg_offset, request->dev.tmpbuf, size, &packed,
                      MPIR_TYPEREP_FLAG_NONE);
    MPIR_Assertp(packed == size);
    return contiguous(request->dev.tmpbuf, size);
}

static int send_scattered(MPIDI_VC_t* vc, MPIR_Request* request, void* packet, intptr_t packet_size,
                          struct iovec* parts, int count) {
    ib_rma_buffer data =
        request->dev.msg_offset == 0 ? MPIDI_IB_RMA_nem_buffer_of(request) : pack_unit(request);
    data.size = request->dev.msgsize - request->dev.msg_offset;
    request->dev.OnDataAvail = request->dev.OnFinal;
    submit_parts(vc, packet, parts, count, data, request);
    return MPI_SUCCESS;
}

void MPIDI_IB_RMA_nem_route_packets(MPIDI_VC_t* vc) {
    vc->ch.iStartContigMsg = start_contiguous;
    vc->ch.iSendContig = send_contiguous;
    vc->ch.iSendIov = send_parts;
    vc->sendNoncontig_fn = send_scattered;
}

/* ---- Receiving */

/* MPI_Finalize closes a connection that it has not used without telling the peer, which may have
 * used it, and then waits for an answer that CH3 would not give. */
static void answer_close(MPIDI_VC_t* vc, const MPIDI_CH3_Pkt_close_t* request) {
    if (!request->ack) {
        const MPIDI_CH3_Pkt_t answer = {.close = {.type = MPIDI_CH3_PKT_CLOSE, .ack = TRUE}};
        MPIDI_IB_RMA_nem_send_bare(vc, &answer);
    }
}

static void deliver(MPIDI_VC_t* vc, const void* bytes, size_t size) {
    if (size != 0) {
        MPIDI_IB_RMA_nem_note(MPID_nem_handle_pkt(vc, (char*)bytes, (intptr_t)size));
    }
}

static void arrived(const ib_rma_active_message* message, const void* data) {
    MPIDI_VC_t* vc = NULL;
    MPIDI_PG_Get_vc_set_active(MPIDI_Process.my_pg, ib_rma_rank_of(message->peer), &vc);
    if (message->header_size == 0) {
        deliver(vc, data, message->size);
        return;
    }
    const MPIDI_CH3_Pkt_t* packet = message->header;
    if (unlikely(packet->type == MPIDI_CH3_PKT_CLOSE &&
                 vc->state == MPIDI_VC_STATE_INACTIVE_CLOSED)) {
        answer_close(vc, &packet->close);
        return;
    }
    if (unlikely(grants_cancellation(packet))) {
        MPIDI_IB_RMA_nem_await_discard(packet->cancel_send_resp.sender_req_id);
    }
    /* CH3 is quicker with a packet and its data together. */
    if ((const char*)packet + message->header_size == data) {
        deliver(vc, packet, message->header_size + message->size);
    } else {
        deliver(vc, packet, message->header_size);
        deliver(vc, data, message->size);
    }
}

void MPIDI_IB_RMA_nem_add_packet_services(ib_rma_host* host) {
    host->am_sent = sent;
    host->am_arrived = arrived;
}
