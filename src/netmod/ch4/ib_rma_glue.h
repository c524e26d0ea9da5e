/* What the glue's files share. MPICH does not include this. */
#ifndef IB_RMA_GLUE_H_INCLUDED
#define IB_RMA_GLUE_H_INCLUDED

#include "ib_rma_job.h"

#include "ib_rma/coll.h"
#include "ib_rma_noinline.h"

#pragma GCC visibility push(hidden)

typedef struct {
    _Alignas(MPL_CACHELINE_SIZE) ib_rma_vci* core; /* null outside the job */
    int handler_error;                             /* of an active message, until progress ends */
    unsigned idle_polls;
    int waits_to_review; /* see ib_rma_faults.c */
    bool has_losses;
    void** peers; /* endpoints to the same VCI, by rank in the job; null until one is used */
    /* See ib_rma_shortcut_progress.h. */
    int polls_until_global;
    int spare_count;
    MPIR_Request* spares;
    uint64_t* shortcuts; /* the counter */
} MPIDI_IB_RMA_vci_t;

enum {
    MPIDI_IB_RMA_NO_SHORTCUTS,
    MPIDI_IB_RMA_SHORTCUTS_ON_ONE_VCI,
    MPIDI_IB_RMA_SHORTCUTS_ON_SEVERAL
};

typedef struct {
    ib_rma_process* process; /* null outside the job */
    ib_rma_mode mode;
    bool yields;
    bool uses_generic_protocols; /* MPICH's own, on active messages across the network */
    uint8_t shortcuts;           /* see ib_rma_shortcut.h */
    MPIDI_IB_RMA_vci_t vcis[MPIDI_CH4_MAX_VCIS];
} MPIDI_IB_RMA_global_t;

extern MPIDI_IB_RMA_global_t MPIDI_IB_RMA_global;

#define MPIDI_IB_RMA_VCI(vci) (MPIDI_IB_RMA_global.vcis[vci].core)
#define MPIDI_IB_RMA_AV(av) ((av)->netmod.ib_rma)

int MPIDI_IB_RMA_coll_open(ib_rma_address* own_address);
void MPIDI_IB_RMA_coll_agree(void); /* once the addresses are exchanged */
void MPIDI_IB_RMA_coll_forget(MPIR_Comm* comm);
void MPIDI_IB_RMA_add_p2p_services(ib_rma_host* host);
void MPIDI_IB_RMA_free_spares(int vci);
void MPIDI_IB_RMA_add_am_services(ib_rma_host* host);
void MPIDI_IB_RMA_add_fault_services(ib_rma_host* host);
void MPIDI_IB_RMA_add_rma_services(ib_rma_host* host);
void MPIDI_IB_RMA_forget_epochs(void); /* once the core is closed */

/* ---- Other jobs */

/* It has no padding, and travels as it is. */
typedef struct {
    ib_rma_address address;
    int64_t rank; /* in its own job */
} MPIDI_IB_RMA_identity_t;

enum { MPIDI_IB_RMA_NOTE_HANDLER = MPIDI_AM_HANDLERS_MAX };

MPIDI_IB_RMA_identity_t MPIDI_IB_RMA_identity_of(const MPIDI_av_entry_t* av);
/* Returns once all ranks of the communicator have an address. */
int MPIDI_IB_RMA_have_adapters_opened(MPIR_Comm* comm);
void MPIDI_IB_RMA_note_arrived(const ib_rma_active_message* message);
void MPIDI_IB_RMA_forget_notes(void);
void MPIDI_IB_RMA_forget_strangers(void);

/* ---- Lost peers. All but the first four need the VCI's lock. */

/* Whether a loss ends the job depends on the error handlers of all communicators. */
void MPIDI_IB_RMA_note_comm(const MPIR_Comm* comm);
/* Ends the job, unless the communicator's errors are handled. */
int MPIDI_IB_RMA_loss_error(const MPIR_Comm* comm, const char* reason);
void MPIDI_IB_RMA_ask_launcher(void);
int MPIDI_IB_RMA_leave_despite_losses(void);
/* The reason of the loss for which no message can come from `source` any more, or null. */
const char* MPIDI_IB_RMA_why_hopeless(int vci, MPIR_Comm* comm, int source);
void MPIDI_IB_RMA_end_if_hopeless(ib_rma_receive* posted, const ib_rma_envelope* pattern);
void MPIDI_IB_RMA_receive_failed(ib_rma_receive* receive, const ib_rma_status* status,
                                 const char* reason);
/* For each round of a wait, while the VCI has waits_to_review. */
void MPIDI_IB_RMA_review_wait(int vci, MPIR_Comm* comm, int source);
void MPIDI_IB_RMA_review_window_wait(int vci, MPIR_Comm* comm);

/* ---- Peers and buffers */

typedef struct {
    int sender, receiver;
} MPIDI_IB_RMA_vcis_t;

enum { MPIDI_IB_RMA_SENDING = SRC_VCI_FROM_SENDER, MPIDI_IB_RMA_RECEIVING = SRC_VCI_FROM_RECVER };

static inline MPIDI_IB_RMA_vcis_t MPIDI_IB_RMA_hashed_vcis(int side, MPIR_Comm* comm, int source,
                                                           int target, int tag) {
#if MPIDI_CH4_VCI_METHOD == MPICH_VCI__COMM
    const int vci = MPIDI_hash_local_vci(comm->seq); /* all ranks have the same number of them */
    return (MPIDI_IB_RMA_vcis_t){vci, vci};
#else
    return (MPIDI_IB_RMA_vcis_t){
        MPIDI_get_vci(side, comm, source, target, tag),
        MPIDI_get_vci(side | DST_VCI_FROM_SENDER, comm, source, target, tag)};
#endif
}

/* Those of the ranks' streams, or else MPICH's choice. */
static inline MPIDI_IB_RMA_vcis_t MPIDI_IB_RMA_vcis_of(int side, MPIR_Comm* comm, int attr,
                                                       int source, int target, int tag) {
    MPIDI_IB_RMA_vcis_t vcis = {0, 0};
    if (likely(MPIDI_IB_RMA_agreed_vcis <= 1 && comm->stream_comm_type == MPIR_STREAM_COMM_NONE)) {
        return vcis;
    }
    MPIDI_EXPLICIT_VCIS(comm, attr, source, target, vcis.sender, vcis.receiver);
    return vcis.sender == 0 && vcis.receiver == 0
               ? MPIDI_IB_RMA_hashed_vcis(side, comm, source, target, tag)
               : vcis;
}

ib_rma_endpoint* MPIDI_IB_RMA_connect(MPIDI_av_entry_t* av, int vci, int remote_vci);

static inline ib_rma_endpoint* MPIDI_IB_RMA_endpoint(MPIDI_av_entry_t* av, int vci,
                                                     int remote_vci) {
    if (likely(vci == 0 && remote_vci == 0 && MPIDI_IB_RMA_AV(av).peer != NULL)) {
        return MPIDI_IB_RMA_AV(av).peer;
    }
    return MPIDI_IB_RMA_connect(av, vci, remote_vci);
}

ib_rma_buffer MPIDI_IB_RMA_derived_buffer(const void* address, MPI_Aint count,
                                          MPI_Datatype datatype);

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
