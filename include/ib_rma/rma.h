/* Windows: their operations and their synchronisation. docs/rma.md explains the protocols.
 *
 * A window belongs to one VCI. No function waits. One that returns an int may return a ticket
 * instead of its result. Polls then carry it on, and the caller keeps what its arguments point to,
 * other than the structures of this file, until ib_rma_test() has given the result. */
#ifndef IB_RMA_RMA_H
#define IB_RMA_RMA_H

#include "ib_rma/types.h"

/* NOLINTBEGIN(modernize-*): this is C */
typedef struct ib_rma_window ib_rma_window;

enum {
    IB_RMA_SERVICE_VCI = 255, /* the remote VCI of peers that carry RMA */
    IB_RMA_MOST_WINDOW_RANKS = 65535,
    IB_RMA_ALL_RANKS = -1,
    IB_RMA_LOCK_SPACING = 128,
};

/* What a function may return besides 0 and IB_RMA_ERROR. */
enum {
    /* After these four it has done nothing. */
    IB_RMA_OUT_OF_RANGE = 1,
    IB_RMA_NO_EPOCH,
    IB_RMA_UNDEFINED_OPERATION,
    IB_RMA_OVERLAP,
    IB_RMA_HOST_COPIES, /* the target is mapped, and no earlier operation is in the way */
    IB_RMA_PENDING,     /* this and all above it are tickets */
};

typedef enum {
    IB_RMA_MAX,
    IB_RMA_MIN,
    IB_RMA_SUM,
    IB_RMA_PROD,
    IB_RMA_LAND,
    IB_RMA_BAND,
    IB_RMA_LOR,
    IB_RMA_BOR,
    IB_RMA_LXOR,
    IB_RMA_BXOR,
    IB_RMA_MINLOC,
    IB_RMA_MAXLOC,
    IB_RMA_REPLACE,
    IB_RMA_NO_OP,
    IB_RMA_COMPARE_AND_SWAP,
    IB_RMA_OPERATIONS,
} ib_rma_operation;

typedef enum {
    IB_RMA_OPAQUE, /* can only be replaced, read and compared */
    IB_RMA_INT8,
    IB_RMA_INT16,
    IB_RMA_INT32,
    IB_RMA_INT64,
    IB_RMA_UINT8,
    IB_RMA_UINT16,
    IB_RMA_UINT32,
    IB_RMA_UINT64,
    IB_RMA_HALF,
    IB_RMA_FLOAT,
    IB_RMA_DOUBLE,
    IB_RMA_LONG_DOUBLE,
    IB_RMA_FLOAT_COMPLEX,
    IB_RMA_DOUBLE_COMPLEX,
    IB_RMA_LONG_DOUBLE_COMPLEX,
    IB_RMA_SHORT_INT,
    IB_RMA_INT_INT,
    IB_RMA_LONG_INT,
    IB_RMA_FLOAT_INT,
    IB_RMA_DOUBLE_INT,
    IB_RMA_LONG_DOUBLE_INT,
    IB_RMA_FLOAT_FLOAT,
    IB_RMA_DOUBLE_DOUBLE,
    IB_RMA_QUAD, /* Fortran's real of 16 bytes */
    IB_RMA_ELEMENTS,
} ib_rma_element;

typedef enum {
    IB_RMA_REMOTE,
    IB_RMA_ON_NODE,
    IB_RMA_MAPPED, /* and the host can load from its window and store to it */
} ib_rma_locality;

typedef struct {
    void* context;
    /* From the window's VCI to the service VCI of one of its ranks. */
    ib_rma_endpoint* (*connect)(void* context, int rank, ib_rma_locality* locality);
    void (*request_done)(void* request);
} ib_rma_window_host;

typedef struct {
    void* base;
    size_t size;
    int displacement_unit;
    int rank;
    int ranks;
    bool is_dynamic;
    bool no_locks;
    bool same_size;
    bool same_displacement_unit;
    bool no_adapter_atomics;
    bool same_operation; /* among all accumulates that may meet */
    /* A word, at first 0, that the window's ranks on this node share, and one of them keeps. If it
     * is null, each rank has its own. */
    uint64_t* node_gate;
    bool keeps_node_gate;
    uint32_t context; /* of its communicator, for messages */
} ib_rma_window_spec;

/* What each rank must tell the others: `size` bytes at `size` * its rank. */
typedef struct {
    void* records;
    size_t size;
} ib_rma_descriptors;

/* Where the bytes of a put or get lie. A null layout is contiguous. */
typedef struct {
    const ib_rma_layout* origin;
    const ib_rma_layout* target;
    uintptr_t target_offset; /* from the displacement */
} ib_rma_layouts;

typedef struct {
    int rank;
    int64_t displacement;
    ib_rma_buffer buffer; /* counts from the displacement */
} ib_rma_target;

/* A buffer that is in use has at least the size of the target's; one that is not has size 0. */
typedef struct {
    ib_rma_buffer origin;
    ib_rma_buffer result;
    const void* compare;
    ib_rma_operation operation;
    ib_rma_element element;
    uint32_t element_size; /* without padding */
    bool unordered;
} ib_rma_accumulation;
/* NOLINTEND(modernize-*) */

/* The result for a ticket, or that ticket again. */
IB_RMA_FUNCTION int ib_rma_test(ib_rma_window* window, int ticket);

/* Once it has the result, the caller gathers the descriptors in place, and opens the window. */
IB_RMA_FUNCTION int ib_rma_window_create(ib_rma_vci* vci, const ib_rma_window_spec* spec,
                                         const ib_rma_window_host* host, ib_rma_window** window,
                                         ib_rma_descriptors* descriptors);
IB_RMA_FUNCTION void ib_rma_window_open(ib_rma_window* window);
/* A window that can only be locked, unlocked and freed, and needs no VCI. All its ranks share the
 * `words`, at first 0: IB_RMA_LOCK_SPACING bytes for each, and once more. */
IB_RMA_FUNCTION int ib_rma_shared_locks_create(uint64_t* words, ib_rma_window** window);
/* Only once every rank has ended its last epoch. Returns the node_gate or the words. */
IB_RMA_FUNCTION uint64_t* ib_rma_window_free(ib_rma_window* window);
/* Changes the spec's same_operation, on all ranks alike, once all have flushed. */
IB_RMA_FUNCTION void ib_rma_set_same_operation(ib_rma_window* window, bool is_same);
IB_RMA_FUNCTION int ib_rma_attach(ib_rma_window* window, const void* base, size_t size);
IB_RMA_FUNCTION int ib_rma_detach(ib_rma_window* window, const void* base);

/* `layouts` may be null. */
IB_RMA_FUNCTION int ib_rma_put(ib_rma_window* window, const void* origin, size_t size, int rank,
                               int64_t displacement, const ib_rma_layouts* layouts);
IB_RMA_FUNCTION int ib_rma_get(ib_rma_window* window, void* origin, size_t size, int rank,
                               int64_t displacement, const ib_rma_layouts* layouts);
IB_RMA_FUNCTION int ib_rma_accumulate(ib_rma_window* window,
                                      const ib_rma_accumulation* accumulation,
                                      const ib_rma_target* target);
/* Has request_done called, perhaps at once, when all operations so far are complete here. */
IB_RMA_FUNCTION int ib_rma_notify(ib_rma_window* window, int rank, void* request);

/* These three take IB_RMA_ALL_RANKS. */
IB_RMA_FUNCTION int ib_rma_lock(ib_rma_window* window, int rank, bool exclusive, bool no_check);
IB_RMA_FUNCTION int ib_rma_unlock(ib_rma_window* window, int rank);
IB_RMA_FUNCTION int ib_rma_flush(ib_rma_window* window, int rank, bool remote);

/* What the caller must still do for a fence, among the window's ranks. */
typedef enum {
    IB_RMA_FENCE_DONE,
    IB_RMA_FENCE_NODE_BARRIER, /* among those on its node */
    IB_RMA_FENCE_BARRIER,
    /* A barrier that also finds out whether any rank says yes, for ib_rma_fence_voted(). */
    IB_RMA_FENCE_VOTE_NO,
    IB_RMA_FENCE_VOTE_YES,
} ib_rma_fence_rest;

/* Its result is an ib_rma_fence_rest or IB_RMA_ERROR. */
IB_RMA_FUNCTION int ib_rma_fence(ib_rma_window* window, bool no_precede, bool no_succeed);
IB_RMA_FUNCTION void ib_rma_fence_voted(ib_rma_window* window, bool any_yes);
IB_RMA_FUNCTION int ib_rma_post(ib_rma_window* window, const int* origins, int count,
                                bool no_check);
IB_RMA_FUNCTION int ib_rma_start(ib_rma_window* window, const int* targets, int count,
                                 bool no_check);
IB_RMA_FUNCTION int ib_rma_complete(ib_rma_window* window);
/* Returns 1 if all origins of the last post have completed, and no ticket. */
IB_RMA_FUNCTION int ib_rma_has_exposure_ended(ib_rma_window* window);

IB_RMA_FUNCTION void ib_rma_count_rma_fallback(ib_rma_vci* vci);

#endif
