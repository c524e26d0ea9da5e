/* What the core asks of the MPI library above it. It calls these only from inside a call on the
 * VCI concerned, never from a thread of its own: what that thread has finished is told in the next
 * poll. They may send, and receive_done may post and cancel receives, but none must poll. */
#ifndef IB_RMA_HOST_H
#define IB_RMA_HOST_H

#include "ib_rma/types.h"

/* NOLINTBEGIN(modernize-*): this is C */
/* Room for the core's state of one receive, inside the host's request. */
typedef struct {
    uint64_t words[8];
} ib_rma_receive;

typedef struct {
    int32_t source;
    int32_t tag;
    size_t size; /* as sent: more than was received, if the buffer was too small */
} ib_rma_status;

typedef struct {
    int handler;
    int source_vci;
    int target_vci;
    ib_rma_endpoint* peer; /* that it came from */
    const void* header;    /* aligned to 8 bytes, and valid during the call */
    size_t header_size;
    size_t size; /* of the data */
} ib_rma_active_message;

/* A process that can no longer be reached. */
typedef struct {
    ib_rma_address address;
    int rank;
    const char* reason; /* one for each such process, valid until the adapter closes */
    bool has_left;      /* by ib_rma_say_goodbye, so that nothing was lost */
} ib_rma_loss;

typedef enum {
    IB_RMA_IN_NO_EPOCH,
    IB_RMA_IN_ACTIVE_EPOCH,
    IB_RMA_HOLDS_SHARED_LOCK,
    IB_RMA_HOLDS_EXCLUSIVE_LOCK,
    IB_RMA_AWAITS_LOCK,
    IB_RMA_AWAITS_POST,
    IB_RMA_IS_EXPOSED,
    IB_RMA_AWAITS_FENCE,
} ib_rma_epoch_state;

/* How this rank stands with one rank of a window, or with several if `rank` is negative. */
typedef struct {
    size_t window_size;
    uint32_t context;
    ib_rma_epoch_state state;
    int rank;
} ib_rma_epoch;

typedef struct {
    /* The request's buffer is free and, for a synchronous send, matched. */
    void (*send_done)(void* request);
    /* Comes instead, if ib_rma_cancel_send has succeeded. A host that never asks leaves it null. */
    void (*send_cancelled)(void* request);
    void (*receive_done)(ib_rma_receive* receive, const ib_rma_status* status, size_t received);

    void (*am_sent)(void* request, int handler);
    /* A message that came in one piece. */
    void (*am_arrived)(const ib_rma_active_message* message, const void* data);
    /* A longer one: says where its data goes, of which any excess is dropped, and returns a token
     * for am_end. No other active message of that peer comes between the two.
     * If these are null, am_arrived gets each piece as a message. Only the first has a header. */
    void* (*am_begin)(const ib_rma_active_message* message, ib_rma_buffer* destination);
    void (*am_end)(void* token, size_t received);

    /* The next four may be null. A loss then makes the call that meets it fail.
     * These two come instead of send_done and receive_done. */
    void (*send_failed)(void* request, const char* reason);
    void (*receive_failed)(ib_rma_receive* receive, const ib_rma_status* status,
                           const char* reason);
    /* Comes once for each VCI, after all that the peer sent. Posted receives are still posted. */
    void (*peer_lost)(int vci, const ib_rma_loss* loss);
    /* Comes every few seconds: time to ib_rma_watch the peers that the host waits for. */
    void (*review)(int vci, bool is_idle);

    /* May be null, and unlike the others may come on any thread. Writes what users know the
     * context's communicator by, or returns false if they know none. `sends` is for this rank's own
     * messages. It turns `rank` into the one in the world, or -1. */
    bool (*name_context)(uint32_t context, bool sends, char* text, size_t size, int* rank);
    /* Likewise. Lists the epochs of windows that are not the core's, as far as there is room, and
     * returns how many there are. */
    size_t (*list_epochs)(int vci, ib_rma_epoch* epochs, size_t room);

    uint32_t matched_tag_bits; /* the others travel with a message but do not affect matching */
} ib_rma_host;
/* NOLINTEND(modernize-*) */

#endif
