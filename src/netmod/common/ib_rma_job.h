/* This process's part in the job, whichever of MPICH's devices is above it. */
#ifndef IB_RMA_JOB_H_INCLUDED
#define IB_RMA_JOB_H_INCLUDED

#include "mpidimpl.h"

#include "ib_rma/p2p.h"
#include "ib_rma/process.h"
#include "ib_rma/settings.h"
#include "ib_rma_hooks.h"

#pragma GCC visibility push(hidden)

typedef struct {
    ib_rma_address address;
    ib_rma_placement placement;
} MPIDI_IB_RMA_rank_t;

typedef struct {
    ib_rma_process* process; /* null until it is opened */
    /* These two have an element for each rank, in memory that the ranks of a node share. */
    MPIDI_IB_RMA_rank_t* ranks;
    MPL_atomic_int_t* flags; /* at first 0, and only in a job on one node */
    bool has_adapter;
    bool is_networked;     /* its ranks opened their adapters at the start */
    bool tolerates_losses; /* so that a lost rank does not make the end fail */
    bool has_lost_ranks;   /* which will never reach the barrier at the end */
    bool summarizes;       /* as all ranks agree */
    bool yields;           /* whether idle polls should */
} MPIDI_IB_RMA_job_t;

extern MPIDI_IB_RMA_job_t MPIDI_IB_RMA_job;

/* A name for PMI's store. It differs each time that sessions start MPI anew. */
enum { MPIDI_IB_RMA_KEY_BYTES = 48 };
const char* MPIDI_IB_RMA_key(const char* topic, int rank, char key[static MPIDI_IB_RMA_KEY_BYTES]);

/* Start-up, in this order. A job that needs nothing of the core may leave out the third. */
int MPIDI_IB_RMA_apply_settings(void);
int MPIDI_IB_RMA_open_node_cache(void); /* collective over the node, unless it is open already */
/* If it `serves_node`, it is collective over the node, and an adapter waits until it is needed. */
int MPIDI_IB_RMA_open_core(const ib_rma_host* host, int vcis, bool serves_node,
                           ib_rma_address* own_address);
int MPIDI_IB_RMA_exchange_addresses(const ib_rma_address* own_address);

/* Waits until no rank needs this one, and closes the core. `ask_launcher` may be null. */
int MPIDI_IB_RMA_leave_job(void (*ask_launcher)(void));
void MPIDI_IB_RMA_close_node_cache(void); /* for a job that takes another netmod */

/* An address's first word names its process. Copies may differ in the others. */
static inline bool MPIDI_IB_RMA_is_of_this_job(const ib_rma_address* address, int rank) {
    return rank >= 0 && rank < MPIR_Process.size &&
           address->words[0] == MPIDI_IB_RMA_job.ranks[rank].address.words[0];
}

/* Follows each poll if the job yields. `idle_polls` starts at 0. */
static inline void MPIDI_IB_RMA_yield_if_idle(unsigned* idle_polls, bool busy) {
    enum { POLLS_BEFORE_YIELD = 2 };
    if (busy) {
        *idle_polls = 0;
    } else if ((*idle_polls)++ >= POLLS_BEFORE_YIELD) {
        ib_rma_yield(*idle_polls - 1 - POLLS_BEFORE_YIELD);
    }
}

/* The core's texts are printed, since MPICH's error stack has no room for them. */
void MPIDI_IB_RMA_print(const char* text);
_Noreturn void MPIDI_IB_RMA_abort_with(const char* text) __attribute__((cold));
/* These two take the core's last error. */
int MPIDI_IB_RMA_report_error(void);
_Noreturn void MPIDI_IB_RMA_abort(void) __attribute__((cold));
/* An error code of this class, for a short text. */
int MPIDI_IB_RMA_error_code(int class, const char* text);

/* For failures that leave a VCI unusable. */
static inline int MPIDI_IB_RMA_must(int result) {
    if (unlikely(result == IB_RMA_ERROR)) {
        MPIDI_IB_RMA_abort();
    }
    return result;
}

/* MPICH's is_contig misses a block that is displaced, or that is followed by a gap. */
static inline bool MPIDI_IB_RMA_is_one_block(const MPIR_Datatype* type, MPI_Aint count) {
    return type->is_contig ||
           (type->typerep.num_contig_blocks == 1 && type->size == type->true_ub - type->true_lb &&
            (count == 1 || type->size == type->extent));
}

/* Of a derived datatype that has data: made on first use, and kept until it is forgotten. One
 * thread at a time may call these and MPIDI_IB_RMA_forget_layout. */
const ib_rma_layout* MPIDI_IB_RMA_layout_of(const MPIR_Datatype* type);
void MPIDI_IB_RMA_forget_layouts(void);
/* While this stays the same, no type's address has come to mean another layout. */
extern MPL_atomic_uint64_t MPIDI_IB_RMA_layouts_forgotten;

#pragma GCC visibility pop

#endif
