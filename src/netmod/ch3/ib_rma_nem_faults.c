/* Lost peers: which ones this rank waits for. The loss of any ends the job. */
#include "ib_rma_nem.h"

/* A wait that names no rank also checks on this many that follow in the job. */
enum { WATCHED_SUCCESSORS = 4 };

extern MPIR_Request** const MPID_Recvq_posted_head_ptr;

static bool watch(const MPIDI_VC_t* vc) {
    const bool is_remote = vc->pg_rank != MPIR_Process.rank && !vc->ch.is_local;
    if (is_remote) {
        MPIDI_IB_RMA_must(ib_rma_watch(
            MPIDI_IB_RMA_nem.vci, &MPIDI_IB_RMA_job.ranks[vc->pg_rank].address, vc->pg_rank, 0));
    }
    return is_remote;
}

/* Of CH3's waits only the posted receives show. An idle rank may be in a probe or in an epoch. */
static void review(int vci, bool is_idle) {
    bool awaits_anyone = is_idle;
    for (MPIR_Request* posted = *MPID_Recvq_posted_head_ptr; posted; posted = posted->next) {
        const int source = posted->dev.match.parts.rank;
        if (source == MPI_ANY_SOURCE) {
            awaits_anyone = true;
        } else {
            watch(posted->comm->dev.vcrt->vcr_table[source]);
        }
    }
    if (awaits_anyone) {
        MPIDI_IB_RMA_must(ib_rma_watch_all(MPIDI_IB_RMA_nem.vci));
        const int size = MPIR_Process.size;
        for (int step = 1, watched = 0; step < size && watched < WATCHED_SUCCESSORS; step++) {
            watched += watch(&MPIDI_Process.my_pg->vct[(MPIR_Process.rank + step) % size]);
        }
    }
}

static void peer_lost(int vci, const ib_rma_loss* loss) {
    const MPIDI_VC_State_t state = MPIDI_Process.my_pg->vct[loss->rank].state;
    const bool is_unused =
        state == MPIDI_VC_STATE_INACTIVE || state == MPIDI_VC_STATE_INACTIVE_CLOSED;
    if (!loss->has_left || !is_unused) {
        MPIDI_IB_RMA_abort_with(loss->reason);
    }
}

int MPIDI_IB_RMA_nem_terminate(MPIDI_VC_t* vc) {
    if (vc->state == MPIDI_VC_STATE_CLOSED) {
        /* Whatever is still queued leaves while this rank waits for the others to finalize. */
        return MPIDI_CH3U_Handle_connection(vc, MPIDI_VC_EVENT_TERMINATED);
    }
    MPIDI_IB_RMA_must(ib_rma_declare_lost(MPIDI_IB_RMA_job.process,
                                          &MPIDI_IB_RMA_job.ranks[vc->pg_rank].address, vc->pg_rank,
                                          "the launcher reports that its process has died."));
    return MPI_SUCCESS;
}

void MPIDI_IB_RMA_nem_add_fault_services(ib_rma_host* host) {
    host->peer_lost = peer_lost;
    host->review = review;
}
