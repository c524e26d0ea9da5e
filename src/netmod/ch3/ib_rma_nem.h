/* What the parts of the glue for CH3's Nemesis channel share. Nemesis holds one lock around all. */
#ifndef IB_RMA_NEM_H_INCLUDED
#define IB_RMA_NEM_H_INCLUDED

#include "ib_rma_job.h"
#include "mpid_nem_impl.h"

#pragma GCC visibility push(hidden)

typedef struct {
    ib_rma_vci* vci;   /* null in a job on one node */
    int handler_error; /* the first since the last poll */
} MPIDI_IB_RMA_nem_t;

extern MPIDI_IB_RMA_nem_t MPIDI_IB_RMA_nem;

/* The core's callbacks return nothing, so the next poll reports their errors. */
static inline void MPIDI_IB_RMA_nem_note(int mpi_errno) {
    if (unlikely(mpi_errno != MPI_SUCCESS) && MPIDI_IB_RMA_nem.handler_error == MPI_SUCCESS) {
        MPIDI_IB_RMA_nem.handler_error = mpi_errno;
    }
}

/* Null until first use. */
static inline ib_rma_endpoint** MPIDI_IB_RMA_nem_peer_in(MPIDI_VC_t* vc) {
    return (ib_rma_endpoint**)&vc->ch.netmod_area.align_helper;
}

static inline ib_rma_endpoint* MPIDI_IB_RMA_nem_endpoint(MPIDI_VC_t* vc) {
    ib_rma_endpoint** peer = MPIDI_IB_RMA_nem_peer_in(vc);
    if (unlikely(*peer == NULL)) {
        *peer = ib_rma_connect(MPIDI_IB_RMA_nem.vci, &MPIDI_IB_RMA_job.ranks[vc->pg_rank].address,
                               vc->pg_rank, 0);
        if (*peer == NULL) {
            MPIDI_IB_RMA_abort();
        }
    }
    return *peer;
}

/* One that is freed when it completes. */
static inline MPIR_Request* MPIDI_IB_RMA_nem_create_request(MPIR_Request_kind_t kind) {
    MPIR_Request* request = MPIR_Request_create(kind);
    if (request == NULL) {
        MPIDI_IB_RMA_abort_with("MPICH has no more requests: complete some before starting more");
    }
    request->dev.OnDataAvail = NULL;
    return request;
}

/* The user's buffer of a request. */
ib_rma_buffer MPIDI_IB_RMA_nem_buffer_of(const MPIR_Request* request);

/* Each part fills in its share of the core's callbacks and of a connection's functions. */
void MPIDI_IB_RMA_nem_add_packet_services(ib_rma_host* host);
void MPIDI_IB_RMA_nem_add_large_services(ib_rma_host* host);
void MPIDI_IB_RMA_nem_add_fault_services(ib_rma_host* host);
void MPIDI_IB_RMA_nem_route_packets(MPIDI_VC_t* vc);
void MPIDI_IB_RMA_nem_route_large(MPIDI_VC_t* vc);

/* Sends a packet that has no data, now or later. */
void MPIDI_IB_RMA_nem_send_bare(MPIDI_VC_t* vc, const MPIDI_CH3_Pkt_t* packet);

/* CH3 has granted the cancellation of this send: at its receiver, and then at its sender. */
void MPIDI_IB_RMA_nem_discard(MPIDI_VC_t* vc, MPI_Request send);
void MPIDI_IB_RMA_nem_await_discard(MPI_Request send);

int MPIDI_IB_RMA_nem_terminate(MPIDI_VC_t* vc);

#pragma GCC visibility pop

#endif
