/* MPICH's requests, as the glue makes them for sends and receives. */
#ifndef IB_RMA_REQUEST_H_INCLUDED
#define IB_RMA_REQUEST_H_INCLUDED

#include "ib_rma_glue.h"

typedef struct {
    union {
        ib_rma_receive receive;
        ib_rma_message* claimed; /* by a matching probe */
    };
    uint32_t element_size; /* unless 0, a message must hold whole elements of this size */
} MPIDI_IB_RMA_request_state_t;
_Static_assert(sizeof(MPIDI_IB_RMA_request_state_t) <= sizeof(MPIDI_IB_RMA_request_t),
               "it overlays that");

static inline MPIDI_IB_RMA_request_state_t* MPIDI_IB_RMA_state_of(MPIR_Request* request) {
    return (MPIDI_IB_RMA_request_state_t*)&request->dev.ch4.netmod.ib_rma;
}

static inline MPIR_Request* MPIDI_IB_RMA_request_of(ib_rma_receive* receive) {
    return (MPIR_Request*)((char*)receive - offsetof(MPIR_Request, dev.ch4.netmod.ib_rma));
}

/* The receives of a partitioned request have a state with this element_size, and no request of
 * their own around it. */
enum { MPIDI_IB_RMA_PARTITIONED = INT32_MAX };

static inline bool MPIDI_IB_RMA_is_piece(const ib_rma_receive* receive) {
    return ((const MPIDI_IB_RMA_request_state_t*)receive)->element_size == MPIDI_IB_RMA_PARTITIONED;
}

/* Whom a posted receive waits for. */
typedef struct {
    int vci;
    MPIR_Comm* comm;
    int source;
} MPIDI_IB_RMA_awaited_t;

#pragma GCC visibility push(hidden)
MPIDI_IB_RMA_awaited_t MPIDI_IB_RMA_awaited_by_piece(const ib_rma_receive* receive);
/* `loss` is null, or why it has failed. Only a success may post or cancel other receives. */
void MPIDI_IB_RMA_piece_done(ib_rma_receive* receive, size_t received, const char* loss);
#pragma GCC visibility pop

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

/* An object's reference count, for plain loads and stores. That of a receive changes only under its
 * VCI's lock. */
#define MPIDI_IB_RMA_references(object) ((int*)&(object)->ref_count)

/* The caller adds a reference to `comm`. That keeps the context from being reused, and tells
 * MPI_Wait whose error handler to call. */
static inline MPIR_Request* MPIDI_IB_RMA_prepare_receive(MPIR_Request* request, MPIR_Comm* comm) {
    request->comm = comm;
    MPIDI_REQUEST_SET_LOCAL(request, 0, NULL);
    MPIDI_IB_RMA_state_of(request)->element_size = 0;
    return request;
}

static inline void MPIDI_IB_RMA_set_status(MPI_Status* status, const ib_rma_status* message,
                                           size_t count) {
    status->MPI_SOURCE = message->source;
    status->MPI_TAG = message->tag;
    status->count_hi_and_cancelled = 0;
    MPIR_STATUS_SET_COUNT(*status, count);
}

static inline void MPIDI_IB_RMA_set_probed_status(MPI_Status* status,
                                                  const ib_rma_status* message) {
    if (status != MPI_STATUS_IGNORE) {
        MPIDI_IB_RMA_set_status(status, message, message->size);
    }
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
