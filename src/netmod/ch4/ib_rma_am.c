/* CH4's active messages, on which MPICH builds whatever the netmod does not do natively. */
#include "ib_rma_glue.h"

/* Handlers run inside the core, so their first error waits for the end of progress. */
static void keep_error(int vci, int mpi_errno) {
    int* kept = &MPIDI_IB_RMA_global.vcis[vci].handler_error;
    if (*kept == MPI_SUCCESS) {
        *kept = mpi_errno;
    }
}

static void am_sent(void* request, int handler) {
    const int vci = MPIDI_Request_get_vci((MPIR_Request*)request);
    keep_error(vci, MPIDIG_global.origin_cbs[handler](request));
}

static MPIR_Request* call_handler(const ib_rma_active_message* message, const void* data,
                                  uint32_t flags) {
    if (unlikely(message->handler >= MPIDI_AM_HANDLERS_MAX ||
                 MPIDIG_global.target_msg_cbs[message->handler] == NULL ||
                 message->source_vci >= MPIDI_CH4_MAX_VCIS)) {
        MPIDI_IB_RMA_abort_with(
            "an active message names a handler or a VCI that this rank lacks. Give all ranks the "
            "same build of MPI.");
    }
    MPIDIG_AM_ATTR_SET_VCIS(flags, message->source_vci, message->target_vci);
    MPIR_Request* request = NULL;
    keep_error(message->target_vci,
               MPIDIG_global.target_msg_cbs[message->handler](
                   (void*)message->header, (void*)data, (MPI_Aint)message->size, flags,
                   (flags & MPIDIG_AM_ATTR__IS_ASYNC) ? &request : NULL));
    return request;
}

static void am_arrived(const ib_rma_active_message* message, const void* data) {
    if (unlikely(message->handler == MPIDI_IB_RMA_NOTE_HANDLER)) {
        MPIDI_IB_RMA_note_arrived(message);
    } else {
        call_handler(message, data, 0);
    }
}

static void* am_begin(const ib_rma_active_message* message, ib_rma_buffer* destination) {
    MPIR_Request* request = call_handler(message, NULL, MPIDIG_AM_ATTR__IS_ASYNC);
    if (request == NULL) {
        return NULL;
    }
    MPIDIG_recv_setup(request); /* notes a truncation */
    const MPIDIG_rreq_async_t* place = &MPIDIG_REQUEST(request, req->recv_async);
    if (place->recv_type == MPIDIG_RECV_DATATYPE) {
        *destination =
            MPIDI_IB_RMA_buffer(MPIDIG_REQUEST(request, buffer), MPIDIG_REQUEST(request, count),
                                MPIDIG_REQUEST(request, datatype));
    } else {
        /* Lists of blocks arise only for netmods that ask for them. */
        MPIR_Assertp(place->recv_type == MPIDIG_RECV_CONTIG);
        *destination =
            (ib_rma_buffer){(uintptr_t)place->iov_one.iov_base, place->iov_one.iov_len, NULL};
    }
    return request;
}

static void am_end(void* token, size_t received) {
    MPIR_Request* request = token;
    if (request != NULL) {
        const int vci = MPIDI_Request_get_vci(request);
        MPIR_STATUS_SET_COUNT(request->status, received);
        keep_error(vci, MPIDIG_REQUEST(request, req->target_cmpl_cb)(request));
    }
}

void MPIDI_IB_RMA_add_am_services(ib_rma_host* host) {
    host->am_sent = am_sent;
    host->am_arrived = am_arrived;
    host->am_begin = am_begin;
    host->am_end = am_end;
}

int MPIDI_IB_RMA_am_isend(int rank, MPIR_Comm* comm, int handler_id, const void* am_hdr,
                          MPI_Aint am_hdr_sz, const void* data, MPI_Aint count,
                          MPI_Datatype datatype, int src_vci, int dst_vci, MPIR_Request* sreq) {
    MPIDI_av_entry_t* av = MPIDIU_comm_rank_to_av(comm, rank);
    const ib_rma_buffer buffer = MPIDI_IB_RMA_buffer(data, count, datatype);
    MPIDI_IB_RMA_must(ib_rma_am_send(MPIDI_IB_RMA_VCI(src_vci),
                                     MPIDI_IB_RMA_endpoint(av, src_vci, dst_vci), handler_id,
                                     am_hdr, am_hdr_sz, &buffer, sreq));
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_am_send_hdr(int rank, MPIR_Comm* comm, int handler_id, const void* am_hdr,
                             MPI_Aint am_hdr_sz, int src_vci, int dst_vci) {
    return MPIDI_IB_RMA_am_isend(rank, comm, handler_id, am_hdr, am_hdr_sz, NULL, 0, MPI_BYTE,
                                 src_vci, dst_vci, NULL);
}

int MPIDI_IB_RMA_am_send_hdr_reply(MPIR_Comm* comm, int src_rank, int handler_id,
                                   const void* am_hdr, MPI_Aint am_hdr_sz, int src_vci,
                                   int dst_vci) {
    return MPIDI_IB_RMA_am_send_hdr(src_rank, comm, handler_id, am_hdr, am_hdr_sz, src_vci,
                                    dst_vci);
}

int MPIDI_IB_RMA_am_isend_reply(MPIR_Comm* comm, int src_rank, int handler_id, const void* am_hdr,
                                MPI_Aint am_hdr_sz, const void* data, MPI_Aint count,
                                MPI_Datatype datatype, int src_vci, int dst_vci,
                                MPIR_Request* sreq) {
    return MPIDI_IB_RMA_am_isend(src_rank, comm, handler_id, am_hdr, am_hdr_sz, data, count,
                                 datatype, src_vci, dst_vci, sreq);
}

MPIDIG_recv_data_copy_cb MPIDI_IB_RMA_am_get_data_copy_cb(uint32_t attr) {
    return NULL; /* asked only about messages that the netmod marks as rendezvous */
}

MPI_Aint MPIDI_IB_RMA_am_hdr_max_sz(void) {
    return IB_RMA_AM_MAX_HEADER;
}

MPI_Aint MPIDI_IB_RMA_am_eager_limit(void) {
    return IB_RMA_AM_PACKET;
}

MPI_Aint MPIDI_IB_RMA_am_eager_buf_limit(void) {
    return IB_RMA_AM_PACKET;
}

bool MPIDI_IB_RMA_am_check_eager(MPI_Aint am_hdr_sz, MPI_Aint data_sz, const void* data,
                                 MPI_Aint count, MPI_Datatype datatype, MPIR_Request* sreq) {
    return am_hdr_sz + data_sz <= IB_RMA_AM_PACKET;
}
