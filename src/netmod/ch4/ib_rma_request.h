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

static inline MPIR_Request* MPIDI_IB_RMA_create_receive(MPIR_Comm* comm, int vci) {
    MPIR_Request* request = MPIDI_IB_RMA_create_request(MPIR_REQUEST_KIND__RECV, vci, 2);
    /* Keeps the context from being reused, and tells MPI_Wait whose error handler to call. */
    request->comm = comm;
    MPIR_Comm_add_ref(comm);
    MPIDI_REQUEST_SET_LOCAL(request, 0, NULL);
    MPIDI_IB_RMA_state_of(request)->element_size = 0;
    return request;
}

/* The request that the sender gets, or null if the message has not been sent. */
static inline MPIR_Request* MPIDI_IB_RMA_request_for(ib_rma_attempt attempt) {
    if (likely(attempt.outcome == IB_RMA_SENT)) {
        return MPIR_Request_create_complete(MPIR_REQUEST_KIND__SEND);
    }
    if (attempt.outcome == IB_RMA_HELD) {
        MPIR_Request* shared = attempt.request;
        MPIR_Request_add_ref(shared);
        return shared;
    }
    MPIDI_IB_RMA_must(attempt.outcome);
    return NULL;
}

#endif
