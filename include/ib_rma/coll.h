/* Collectives on intracommunicators: the choice of an algorithm, and the core's own. */
#ifndef IB_RMA_COLL_H
#define IB_RMA_COLL_H

#include "ib_rma/rma.h"

/* NOLINTBEGIN(modernize-*): this is C */
typedef enum {
    IB_RMA_BARRIER,
    IB_RMA_BCAST,
    IB_RMA_REDUCE,
    IB_RMA_ALLREDUCE,
    IB_RMA_ALLGATHER,
    IB_RMA_ALLTOALL,
    IB_RMA_COLLECTIVES
} ib_rma_collective;

/* What the host must do next. The core never waits. */
enum {
    IB_RMA_COLL_DONE,
    /* Steps, after which the host resumes the call. It may let other threads use the VCI. */
    IB_RMA_COLL_POLL,
    IB_RMA_COLL_TRANSFER,     /* send `source` and receive `destination`, by its own messages */
    IB_RMA_COLL_COMBINE,      /* destination = source op destination, on packed data */
    IB_RMA_COLL_HOSTS_CHOICE, /* the whole call, by an algorithm of its own */
    IB_RMA_COLL_PENDING       /* nothing, until the request's `notify` */
};

/* Where a communicator's ranks are, so that the service thread finds them without the host. Rank r
 * is the job's rank table[r * stride], or with no table offset + r / block * stride + r % block. */
typedef struct {
    const ib_rma_address* addresses; /* by rank in the job; null if the host moves all messages */
    size_t address_stride;           /* in bytes */
    const int* table;
    int offset, stride, block;
} ib_rma_rank_map;

/* All that the core keeps for a communicator. It starts as zeros, and needs no clean-up. */
typedef struct {
    int forced[IB_RMA_COLLECTIVES];
    int bytes_ahead;     /* broadcast or reduced since all ranks last waited for each other */
    ib_rma_rank_map map; /* the host sets it before the first request */
    /* The window of non-blocking calls that run, and those that wait for a place in it. */
    uint32_t submitted;
    uint64_t places_taken;
    struct ib_rma_coll_request *first_queued, *last_queued;
} ib_rma_coll_state;

enum { IB_RMA_COLL_NO_RANK = -1, IB_RMA_COLL_MOST_IN_FLIGHT = 31 };

typedef struct {
    void* data;
    size_t size;
    int rank;      /* to start a transfer with, if any */
    int in_flight; /* how many of this direction's newest transfers may outlast the step */
} ib_rma_coll_operand;

/* It stays in place until the call is done. What the host does not set starts as zeros. */
typedef struct ib_rma_coll_call {
    /* For a blocking call. Null if the rank is reached without the adapter. It must not poll. */
    ib_rma_endpoint* (*peer)(struct ib_rma_coll_call* call, int rank);
    ib_rma_coll_state* state;
    ib_rma_collective collective;
    uint32_t context; /* below 2^23 */
    int tag;          /* which no other call under way on the communicator has */
    int rank;
    int ranks;
    int root;
    ib_rma_buffer input;        /* unused in place, and by a broadcast */
    ib_rma_buffer output;       /* unused by a reduce but at its root */
    size_t element_size;        /* if a reduction may be split at any multiple of it, or else 0 */
    ib_rma_operation operation; /* of a reduction that the core may do itself, */
    ib_rma_element element;     /* which it cannot if this is IB_RMA_OPAQUE */
    bool in_place;
    bool commutative;

    bool failed; /* here, or at a rank that this one has heard from; its messages pass that on */
    size_t found_size, expected_size; /* they differ if the ranks disagree on the size */
    ib_rma_coll_operand source, destination;
    void* team; /* the core's */
} ib_rma_coll_call;

/* A non-blocking or persistent call. It stays in place, too. */
typedef struct ib_rma_coll_request {
    ib_rma_coll_call* call;
    /* Gives the host IB_RMA_COLL_DONE or a step, as the callbacks of ib_rma/host.h would. */
    void (*notify)(struct ib_rma_coll_request* request, int step);
    int vci;
    bool is_persistent; /* so that ranks may submit it in different orders */

    /* The core's. */
    uint8_t algorithm;
    uint32_t sequence;
    struct ib_rma_coll_request* next;
} ib_rma_coll_request;
/* NOLINTEND(modernize-*) */

/* After a mismatch the call goes on, so that no rank hangs. */
static inline void ib_rma_coll_check_size(ib_rma_coll_call* call, size_t found, size_t expected) {
    if (found != expected && !call->failed) {
        call->failed = true;
        call->found_size = found;
        call->expected_size = expected;
    }
}

/* Loads the choice of algorithms from the settings, marks the address with it, and prepares the
 * VCIs of `process`, if there is one. Messages whose context has one of `context_bits` are
 * collectives'. */
IB_RMA_FUNCTION int ib_rma_coll_open(ib_rma_process* process, int job_size, uint32_t context_bits,
                                     ib_rma_address* address);
/* Takes the addresses of all ranks of the job, `stride` bytes apart. If they would not all choose
 * alike it fails, on every rank, and from then on leaves all choices to the host. */
IB_RMA_FUNCTION int ib_rma_coll_agree(const ib_rma_address* addresses, int count, size_t stride);
IB_RMA_FUNCTION void ib_rma_coll_close(void);

/* Applies an info key, if it is one of the core's. */
IB_RMA_FUNCTION int ib_rma_coll_set_hint(ib_rma_coll_state* state, const char* key,
                                         const char* value);

/* For 2 or more ranks, all of this job. Both go as far as they can, and return an IB_RMA_COLL_
 * value or IB_RMA_ERROR. `step` is the last such value, which the host has carried out.
 * From the first step until the end, the call counts as a wait: see ib_rma_begin_wait. */
IB_RMA_FUNCTION int ib_rma_coll_start(ib_rma_vci* vci, ib_rma_coll_call* call);
IB_RMA_FUNCTION int ib_rma_coll_resume(ib_rma_vci* vci, ib_rma_coll_call* call, int step);

/* For these three, `vci` is null in a job without adapters, though the host holds that VCI's lock.
 * The first comes once, and returns IB_RMA_COLL_HOSTS_CHOICE unless the core runs the call. */
IB_RMA_FUNCTION int ib_rma_coll_prepare(ib_rma_vci* vci, ib_rma_coll_request* request);
/* These go as far as they can, as the two for blocking calls do. A persistent request may be
 * submitted again once it is done. */
IB_RMA_FUNCTION int ib_rma_coll_submit(ib_rma_vci* vci, ib_rma_coll_request* request);
IB_RMA_FUNCTION int ib_rma_coll_resume_request(ib_rma_vci* vci, ib_rma_coll_request* request,
                                               int step);

#endif
