/* What the glue's files share. MPICH does not include this. */
#ifndef IB_RMA_GLUE_H_INCLUDED
#define IB_RMA_GLUE_H_INCLUDED

#include "mpidimpl.h"

#include "ib_rma/coll.h"
#include "ib_rma/p2p.h"
#include "ib_rma/process.h"
#include "ib_rma/settings.h"
#include "ib_rma_noinline.h"

#pragma GCC visibility push(hidden)

/* One row for each rank of the job, in memory that the ranks of a node share. */
typedef struct {
    ib_rma_card card;
    ib_rma_placement placement;
} MPIDI_IB_RMA_rank_t;

typedef struct {
    _Alignas(MPL_CACHELINE_SIZE) ib_rma_lane* lane; /* null while no adapter is open */
    int handler_error;                              /* of an active message, until progress ends */
    unsigned idle_polls;
    int progress_count;
} MPIDI_IB_RMA_vci_t;

typedef struct {
    ib_rma_process* process; /* null in a job on one node */
    const MPIDI_IB_RMA_rank_t* ranks;
    ib_rma_mode mode;
    bool yields;
    bool has_shortcuts; /* see ib_rma_shortcut.h */
    MPIDI_IB_RMA_vci_t vcis[MPIDI_CH4_MAX_VCIS];
} MPIDI_IB_RMA_global_t;

extern MPIDI_IB_RMA_global_t MPIDI_IB_RMA_global;

#define MPIDI_IB_RMA_LANE(vci) (MPIDI_IB_RMA_global.vcis[vci].lane)
#define MPIDI_IB_RMA_AV(av) ((av)->netmod.ib_rma)

/* Print the core's last error in full, which MPICH's error stack has no room for. */
int MPIDI_IB_RMA_report_error(void);
_Noreturn void MPIDI_IB_RMA_abort(void) __attribute__((cold));

/* For failures that leave a lane unusable. */
static inline int MPIDI_IB_RMA_must(int result) {
    if (unlikely(result == IB_RMA_ERROR)) {
        MPIDI_IB_RMA_abort();
    }
    return result;
}

int MPIDI_IB_RMA_apply_settings(void);
int MPIDI_IB_RMA_coll_open(ib_rma_card* own_card);
void MPIDI_IB_RMA_coll_agree(void); /* once the cards are exchanged */
void MPIDI_IB_RMA_add_p2p_services(ib_rma_host* host);
void MPIDI_IB_RMA_add_am_services(ib_rma_host* host);

ib_rma_peer* MPIDI_IB_RMA_connect(MPIDI_av_entry_t* av, int vci, int remote_lane);

static inline ib_rma_peer* MPIDI_IB_RMA_peer(MPIDI_av_entry_t* av, int vci, int remote_lane) {
    if (likely(vci == 0 && remote_lane == 0 && MPIDI_IB_RMA_AV(av).peer != NULL)) {
        return MPIDI_IB_RMA_AV(av).peer;
    }
    return MPIDI_IB_RMA_connect(av, vci, remote_lane);
}

ib_rma_buffer MPIDI_IB_RMA_derived_buffer(const void* address, MPI_Aint count,
                                          MPI_Datatype datatype);
void MPIDI_IB_RMA_forget_layouts(void);

static inline ib_rma_buffer MPIDI_IB_RMA_buffer(const void* address, MPI_Aint count,
                                                MPI_Datatype datatype) {
    if (likely(HANDLE_IS_BUILTIN(datatype))) {
        const size_t size = (size_t)count * MPIR_Datatype_get_basic_size(datatype);
        return (ib_rma_buffer){(uintptr_t)address, size, NULL};
    }
    return MPIDI_IB_RMA_derived_buffer(address, count, datatype);
}

#pragma GCC visibility pop

#endif
