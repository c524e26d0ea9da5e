/* Blocking collectives on intracommunicators: the choice of an algorithm, and the core's own. */
#ifndef IB_RMA_COLL_H
#define IB_RMA_COLL_H

#include "ib_rma/types.h"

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

/* What is left for the host to do: nothing, or one of its own algorithms. */
enum {
    IB_RMA_COLL_DONE,
    IB_RMA_COLL_HOSTS_CHOICE,
    IB_RMA_COLL_DISSEMINATION,
    IB_RMA_COLL_BINOMIAL,
    IB_RMA_COLL_SCATTER_DOUBLING,
    IB_RMA_COLL_SCATTER_RING,
    IB_RMA_COLL_RABENSEIFNER,
    IB_RMA_COLL_RECURSIVE_DOUBLING,
    IB_RMA_COLL_RING,
    IB_RMA_COLL_BRUCK,
    IB_RMA_COLL_SCATTERED,
    IB_RMA_COLL_PAIRWISE
};

/* All that the core keeps for a communicator. It starts as zeros, and needs no clean-up. */
typedef struct {
    int forced[IB_RMA_COLLECTIVES];
    int bytes_ahead; /* broadcast or reduced since all ranks last waited for each other */
} ib_rma_coll_state;

typedef struct ib_rma_coll_call ib_rma_coll_call;

/* The core calls these only from inside ib_rma_coll_run. All but `peer` may poll, and let other
 * threads use the VCI. */
typedef struct {
    /* Null if the rank is reached without the adapter. */
    ib_rma_endpoint* (*peer)(ib_rma_coll_call* call, int rank);
    void (*progress)(ib_rma_coll_call* call);
    /* right = left op right, on packed data: all of it, unless the call has an element_size. */
    void (*combine)(ib_rma_coll_call* call, const void* left, void* right, size_t size);
    /* The host's own messages, which carry the call's `failed`. Each gives a request or null. */
    void* (*start_send)(ib_rma_coll_call* call, int rank, const void* data, size_t size);
    void* (*start_receive)(ib_rma_coll_call* call, int rank, void* data, size_t size);
    /* Returns the size received, if it is a receive. */
    size_t (*finish)(ib_rma_coll_call* call, void* request);
    /* The ranks disagree on the size. The call goes on, so that none of them hangs. */
    void (*wrong_size)(ib_rma_coll_call* call, size_t found, size_t expected);
} ib_rma_coll_host;

struct ib_rma_coll_call {
    const ib_rma_coll_host* host;
    ib_rma_coll_state* state;
    ib_rma_collective collective;
    uint32_t context; /* below 2^23 */
    int rank;
    int ranks;
    int root;
    ib_rma_buffer input;  /* unused in place, and by a broadcast */
    ib_rma_buffer output; /* unused by a reduce but at its root */
    size_t element_size;  /* if a reduction may be split at any multiple of it, or else 0 */
    bool in_place;
    bool commutative;
    bool failed; /* here, or at a rank that this one has heard from */
};
/* NOLINTEND(modernize-*) */

/* Loads the choice of algorithms from the settings and, unless `process` is null, prepares its
 * VCIs and marks its address. Messages whose context has one of `context_bits` are collectives'. */
IB_RMA_FUNCTION int ib_rma_coll_open(ib_rma_process* process, int job_size, uint32_t context_bits,
                                     ib_rma_address* address);
/* Takes the addresses of all ranks of the job, `stride` bytes apart. If they would not all choose
 * alike it fails, on every rank, and from then on leaves all choices to the host. */
IB_RMA_FUNCTION int ib_rma_coll_agree(const ib_rma_address* addresses, int count, size_t stride);
IB_RMA_FUNCTION void ib_rma_coll_close(void);

/* Applies an info key, if it is one of the core's. */
IB_RMA_FUNCTION int ib_rma_coll_set_hint(ib_rma_coll_state* state, const char* key,
                                         const char* value);

/* For 2 or more ranks, all of this job. Returns an IB_RMA_COLL_ value or IB_RMA_ERROR. */
IB_RMA_FUNCTION int ib_rma_coll_run(ib_rma_vci* vci, ib_rma_coll_call* call);

#endif
