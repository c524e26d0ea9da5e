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
    IB_RMA_GATHER,
    IB_RMA_SCATTER,
    IB_RMA_ALLGATHERV,
    IB_RMA_REDUCE_SCATTER,
    IB_RMA_SCAN,
    IB_RMA_COLLECTIVES, /* that have a choice of algorithms */
    /* Any other: it sends and receives its blocks, and copies `input` to `output`. */
    IB_RMA_BLOCKS = IB_RMA_COLLECTIVES
} ib_rma_collective;

/* What the host must do next. The core never waits. */
enum {
    IB_RMA_COLL_DONE,
    /* Steps, after which the host resumes the call. It may let other threads use the VCI. */
    IB_RMA_COLL_POLL,
    IB_RMA_COLL_COMBINE,      /* destination = source op destination, on packed data */
    IB_RMA_COLL_HOSTS_CHOICE, /* the whole call, by an algorithm of its own */
    IB_RMA_COLL_PENDING       /* nothing, until the request's `notify` */
};

/* Where a communicator's ranks are, so that the service thread finds them without the host. Rank r
 * is the job's rank table[r * stride], or with no table offset + r / block * stride + r % block. */
typedef struct {
    const ib_rma_address* addresses; /* by rank in the job */
    size_t address_stride;           /* in bytes */
    const int* table;
    int offset, stride, block;
} ib_rma_rank_map;

/* Which of them share nodes. A rank's *place* is its number once they are sorted by node. */
typedef struct {
    int count; /* 0 stands for a node each */
    /* The rest is only for several nodes, of which some have several ranks. */
    int own;
    int fewest_ranks, most_ranks; /* on one */
    const int* starts;            /* the first place of each node, and then the number of ranks */
    const int *ranks, *places;    /* by place and by rank; null if those are the same */
} ib_rma_node_map;

/* All that the core keeps for a communicator. It starts as zeros, and needs no clean-up. */
typedef struct {
    int forced[IB_RMA_COLLECTIVES];
    int bytes_ahead; /* broadcast or reduced since all ranks last waited for each other */
    /* The host sets these two before the first call. */
    ib_rma_rank_map map;
    ib_rma_node_map nodes;
    /* The window of non-blocking calls that run, and those that wait for a place in it. */
    uint32_t submitted;
    uint64_t places_taken;
    struct ib_rma_coll_request *first_queued, *last_queued;
} ib_rma_coll_state;

typedef struct {
    ib_rma_buffer buffer;
    int rank;
} ib_rma_coll_block;

/* It stays in place until the call is done. What the host does not set starts as zeros. */
typedef struct ib_rma_coll_call {
    /* For a blocking call. It must not poll. */
    ib_rma_endpoint* (*peer)(struct ib_rma_coll_call* call, int rank);
    ib_rma_coll_state* state;
    ib_rma_collective collective;
    uint32_t context; /* below 2^19 */
    int tag;          /* which no other call under way on the communicator has */
    int rank;
    int ranks;
    int root;
    /* In place there is no input, but a scatter then has no output. A broadcast has only an output.
     * Away from the root, a reduce and a gather have only an input, and a scatter only an output.
     */
    ib_rma_buffer input, output;
    /* Those of IB_RMA_BLOCKS, in the order in which they match. An allgatherv has a receive for
     * each rank in place of an output. So has a reduce-scatter with unequal parts, for their sizes.
     */
    ib_rma_coll_block *sends, *receives;
    int send_count, receive_count;
    size_t element_size;        /* if a reduction may be split at any multiple of it, or else 0 */
    ib_rma_operation operation; /* of a reduction that the core may do itself, */
    ib_rma_element element;     /* which it cannot if this is IB_RMA_OPAQUE */
    bool in_place;
    bool is_ordered;   /* a reduction that does not commute */
    bool is_exclusive; /* a scan */

    bool failed; /* here, or at a rank that this one has heard from; its messages pass that on */
    size_t found_size, expected_size;      /* they differ if the ranks disagree on the size */
    ib_rma_coll_block source, destination; /* of the step */

    /* The core's. */
    int forced;
    void* team;
} ib_rma_coll_call;

/* A non-blocking or persistent call. It stays in place, too. */
typedef struct ib_rma_coll_request {
    ib_rma_coll_call* call;
    /* Gives the host IB_RMA_COLL_DONE or IB_RMA_COLL_COMBINE, as the callbacks of ib_rma/host.h
     * would. */
    void (*notify)(struct ib_rma_coll_request* request, int step);
    bool is_persistent; /* so that ranks may submit it in different orders */

    /* The core's. */
    uint8_t algorithm;
    uint32_t sequence;
    struct ib_rma_coll_request* next;
} ib_rma_coll_request;
/* NOLINTEND(modernize-*) */

static inline int ib_rma_rank_in_job(const ib_rma_rank_map* map, int rank) {
    return map->table ? map->table[(ptrdiff_t)rank * map->stride]
                      : map->offset + rank / map->block * map->stride + rank % map->block;
}

/* After a mismatch the call goes on, so that no rank hangs. */
static inline void ib_rma_coll_check_size(ib_rma_coll_call* call, size_t found, size_t expected) {
    if (found != expected && !call->failed) {
        call->failed = true;
        call->found_size = found;
        call->expected_size = expected;
    }
}

/* Loads the choice of algorithms from the settings, marks the address with it, and prepares the
 * VCIs of `process`. Messages whose context has one of `context_bits` are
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

/* This comes once, and returns IB_RMA_COLL_HOSTS_CHOICE unless the core runs the call. */
IB_RMA_FUNCTION int ib_rma_coll_prepare(ib_rma_vci* vci, ib_rma_coll_request* request);
/* These go as far as they can, as the two for blocking calls do. A persistent request may be
 * submitted again once it is done. */
IB_RMA_FUNCTION int ib_rma_coll_submit(ib_rma_vci* vci, ib_rma_coll_request* request);
IB_RMA_FUNCTION int ib_rma_coll_resume_request(ib_rma_vci* vci, ib_rma_coll_request* request);

#endif
