/* Windows: their operations and their synchronisation. docs/rma.md explains the protocols.
 *
 * A window belongs to one VCI. Its functions may wait, but only for a lock, for a matching
 * synchronisation call, or for a peer's adapter or service thread. */
#ifndef IB_RMA_RMA_H
#define IB_RMA_RMA_H

#include "ib_rma/types.h"

/* NOLINTBEGIN(modernize-*): this is C */
typedef struct ib_rma_window ib_rma_window;

enum {
    IB_RMA_SERVICE_VCI = 255, /* the remote VCI of peers that carry RMA */
    IB_RMA_MOST_WINDOW_RANKS = 65535,
    IB_RMA_ALL_RANKS = -1,
};

/* What a function may return besides 0 and IB_RMA_ERROR. It has then done nothing. */
enum { IB_RMA_OUT_OF_RANGE = 1, IB_RMA_NOT_LOCKED, IB_RMA_UNDEFINED_OPERATION, IB_RMA_OVERLAP };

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

typedef struct {
    void* context;
    /* One round of all the host's progress. Other threads may use the VCI meanwhile. */
    void (*progress)(void* context);
    /* From the window's VCI to the service VCI of one of its ranks. */
    ib_rma_endpoint* (*connect)(void* context, int rank, bool* on_this_node);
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
} ib_rma_window_spec;

/* What each rank must tell the others: `size` bytes at `size` * its rank. */
typedef struct {
    void* records;
    size_t size;
} ib_rma_exposures;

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

/* The caller gathers the exposures in place, and then opens the window. Null is a failure. */
IB_RMA_FUNCTION ib_rma_window* ib_rma_window_create(ib_rma_vci* vci, const ib_rma_window_spec* spec,
                                                    const ib_rma_window_host* host,
                                                    ib_rma_exposures* exposures);
IB_RMA_FUNCTION void ib_rma_window_open(ib_rma_window* window);
IB_RMA_FUNCTION uint64_t* ib_rma_node_gate(ib_rma_window* window);
/* Only once every rank has ended its last epoch. */
IB_RMA_FUNCTION int ib_rma_window_free(ib_rma_window* window);
/* Changes the spec's same_operation, on all ranks alike, once all have flushed. */
IB_RMA_FUNCTION void ib_rma_set_same_operation(ib_rma_window* window, bool is_same);
IB_RMA_FUNCTION int ib_rma_attach(ib_rma_window* window, const void* base, size_t size);
IB_RMA_FUNCTION int ib_rma_detach(ib_rma_window* window, const void* base);

/* Return 1 if these contiguous bytes are now on their way, 0 if they have done nothing, or
 * IB_RMA_ERROR. They need others under way, or a lock, so 1 also shows that the epoch is open. */
IB_RMA_FUNCTION int ib_rma_join_put(ib_rma_window* window, const void* origin, size_t size,
                                    int rank, int64_t displacement);
IB_RMA_FUNCTION int ib_rma_join_get(ib_rma_window* window, void* origin, size_t size, int rank,
                                    int64_t displacement);
/* The origin has at least the size of the target. */
IB_RMA_FUNCTION int ib_rma_put(ib_rma_window* window, const ib_rma_buffer* origin,
                               const ib_rma_target* target);
IB_RMA_FUNCTION int ib_rma_get(ib_rma_window* window, const ib_rma_buffer* origin,
                               const ib_rma_target* target);
IB_RMA_FUNCTION int ib_rma_accumulate(ib_rma_window* window,
                                      const ib_rma_accumulation* accumulation,
                                      const ib_rma_target* target);
/* Comes before the host copies to or from a target on this node by itself. */
IB_RMA_FUNCTION int ib_rma_admit(ib_rma_window* window, const ib_rma_target* target, bool is_put);
/* Has request_done called, perhaps at once, when all operations so far are complete here. */
IB_RMA_FUNCTION int ib_rma_notify(ib_rma_window* window, int rank, void* request);

IB_RMA_FUNCTION int ib_rma_lock(ib_rma_window* window, int rank, bool exclusive, bool no_check);
IB_RMA_FUNCTION int ib_rma_lock_all(ib_rma_window* window, bool no_check);
/* These two take IB_RMA_ALL_RANKS. */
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

/* Returns an ib_rma_fence_rest or IB_RMA_ERROR. */
IB_RMA_FUNCTION int ib_rma_fence(ib_rma_window* window, bool no_precede);
IB_RMA_FUNCTION void ib_rma_fence_voted(ib_rma_window* window, bool any_yes);
IB_RMA_FUNCTION int ib_rma_post(ib_rma_window* window, const int* origins, int count);
IB_RMA_FUNCTION int ib_rma_start(ib_rma_window* window, const int* targets, int count);
IB_RMA_FUNCTION int ib_rma_complete(ib_rma_window* window, const int* targets, int count);
/* Returns 1 once that many origins have completed, 0 if they have not and `wait` is false. */
IB_RMA_FUNCTION int ib_rma_end_exposure(ib_rma_window* window, int origins, bool wait);

/* The same lock for a word, at first 0, in memory that all its users share. It needs no VCI.
 * Returns what unlocks it. The caller keeps a `history`, at first 0, for each word. Of the host it
 * uses only progress. */
IB_RMA_FUNCTION uint64_t ib_rma_lock_word_shared(uint64_t* word, bool holds_others,
                                                 uint32_t* history, const ib_rma_window_host* host);
/* A writer also enters the window's gate, a like word, and the caller keeps `epochs`, at first 0.
 */
IB_RMA_FUNCTION uint64_t ib_rma_lock_word_exclusive(uint64_t* word, uint64_t* gate,
                                                    uint32_t* epochs,
                                                    const ib_rma_window_host* host);
IB_RMA_FUNCTION void ib_rma_unlock_word(uint64_t* word, uint64_t release);
/* The gate is all that lock_all needs. Leaving does nothing unless the caller has entered. */
IB_RMA_FUNCTION void ib_rma_enter_gate(uint64_t* gate, uint32_t* epochs,
                                       const ib_rma_window_host* host);
IB_RMA_FUNCTION void ib_rma_leave_gate(uint64_t* gate, bool exclusive, uint32_t* epochs);

IB_RMA_FUNCTION void ib_rma_count_rma_fallback(ib_rma_vci* vci);

#endif
