/* MPICH's requests, as the glue makes them for sends and receives. */
#ifndef IB_RMA_REQUEST_H_INCLUDED
#define IB_RMA_REQUEST_H_INCLUDED

#include "ib_rma_glue.h"

typedef struct {
    union {
        ib_rma_receive receive;
        ib_rma_message* claimed; /* by a matching probe */
    };
    size_t element_size; /* unless 0, a message must hold whole elements of this size */
} MPIDI_IB_RMA_request_state_t;
_Static_assert(sizeof(MPIDI_IB_RMA_request_state_t) <= sizeof(MPIDI_IB_RMA_request_t),
               "it overlays that");

static inline MPIDI_IB_RMA_request_state_t* MPIDI_IB_RMA_state_of(MPIR_Request* request) {
    return (MPIDI_IB_RMA_request_state_t*)&request->dev.ch4.netmod.ib_rma;
}

static inline MPIR_Request* MPIDI_IB_RMA_request_of(ib_rma_receive* receive) {
    return (MPIR_Request*)((char*)receive - offsetof(MPIR_Request, dev.ch4.netmod.ib_rma));
}

_Noreturn void MPIDI_IB_RMA_run_out_of_requests(void) __attribute__((cold, visibility("hidden")));

static inline MPIR_Request* MPIDI_IB_RMA_create_request(MPIR_Request_kind_t kind, int vci,
                                                        int references) {
    /* MPICH itself would only fail an assertion. */
    const MPIR_Object_alloc_t* pool = &MPIR_Request_mem[vci];
    if (unlikely(pool->avail == NULL && pool->indirect_size == REQUEST_NUM_BLOCKS)) {
        MPIDI_IB_RMA_run_out_of_requests();
    }
    MPIR_Request* request = NULL;
    MPIDI_CH4_REQUEST_CREATE(request, kind, vci, references);
    return request;
}

static inline MPIR_Request* MPIDI_IB_RMA_prepare_receive(MPIR_Request* request, MPIR_Comm* comm) {
    /* Keeps the context from being reused, and tells MPI_Wait whose error handler to call. */
    request->comm = comm;
    MPIR_Comm_add_ref(comm);
    MPIDI_REQUEST_SET_LOCAL(request, 0, NULL);
    MPIDI_IB_RMA_state_of(request)->element_size = 0;
    return request;
}

/* Shortcuts keep the receives that they end for those that they start, since a round trip through
 * MPICH's pool costs more than matching the message. They have one VCI and one thread at a time. */
static inline void MPIDI_IB_RMA_end_receive(MPIR_Request* request) {
    MPIDI_IB_RMA_global_t* global = &MPIDI_IB_RMA_global;
    if (unlikely(MPIR_Object_get_ref(request) != 1 || request->comm == NULL ||
                 HANDLE_IS_BUILTIN(request->handle) ||
                 global->spare_count == MPIDI_IB_RMA_MOST_SPARES)) {
        MPIR_Request_free(request);
        return;
    }
    MPIR_Object_set_ref(request, 0);
    global->spares[global->spare_count++] = request;
    MPIR_Comm_release(request->comm);
}

static inline MPIR_Request* MPIDI_IB_RMA_reuse_receive(MPIR_Comm* comm) {
    MPIDI_IB_RMA_global_t* global = &MPIDI_IB_RMA_global;
    if (unlikely(global->spare_count == 0)) {
        ib_rma_count_receive_request(MPIDI_IB_RMA_VCI(0));
        return MPIDI_IB_RMA_prepare_receive(
            MPIDI_IB_RMA_create_request(MPIR_REQUEST_KIND__RECV, 0, 2), comm);
    }
    MPIR_Request* request = global->spares[--global->spare_count];
    MPIR_Object_set_ref(request, 2);
    MPIR_cc_set(&request->cc, 1);
    request->cc_ptr = &request->cc;
    request->status.MPI_ERROR = MPI_SUCCESS;
    MPIR_STATUS_SET_CANCEL_BIT(request->status, FALSE);
    MPID_Request_create_hook(request);
    return MPIDI_IB_RMA_prepare_receive(request, comm);
}

typedef struct {
    ib_rma_buffer data;
    ib_rma_envelope envelope;
    int vci;
    ib_rma_endpoint* peer;
    MPIR_Comm* comm;
} MPIDI_IB_RMA_send_t;

MPIR_Request* MPIDI_IB_RMA_send_later(const MPIDI_IB_RMA_send_t* send, bool synchronous,
                                      bool may_poll) __attribute__((visibility("hidden")));

/* Every send of the netmod's own. One that leaves at once gets MPICH's completed request. */
static inline MPIR_Request* MPIDI_IB_RMA_send(const MPIDI_IB_RMA_send_t* send, bool synchronous,
                                              bool may_poll) {
    const int outcome = ib_rma_send(MPIDI_IB_RMA_VCI(send->vci), send->peer, &send->data,
                                    &send->envelope, synchronous, NULL);
    if (likely(outcome == IB_RMA_SENT)) {
        return MPIR_Request_create_complete(MPIR_REQUEST_KIND__SEND);
    }
    MPIDI_IB_RMA_must(outcome);
    return MPIDI_IB_RMA_send_later(send, synchronous, may_poll);
}

#endif
