/* Start-up, progress and shut-down. */
#include "ib_rma_glue.h"
#include "mpidu_bc.h"

/* A poll that follows this many idle ones gives up the CPU, if ranks outnumber cores. */
enum { POLLS_BEFORE_YIELD = 2 };
/* Below this, MPI_Alloc_mem memory is sent by copying anyway. */
enum { LEAST_PINNED_BYTES = 4096 };

MPIDI_IB_RMA_global_t MPIDI_IB_RMA_global;

static void print_error(void) {
    (void)fprintf(stderr, "ib-rma: rank %d: %s\n", MPIR_Process.rank, ib_rma_error());
}

int MPIDI_IB_RMA_report_error(void) {
    print_error();
    return MPIR_Err_create_code(MPI_SUCCESS, MPIR_ERR_FATAL, __func__, __LINE__, MPI_ERR_OTHER,
                                "**ib_rma", "**ib_rma %s", "see the message above");
}

void MPIDI_IB_RMA_abort(void) {
    print_error();
    (void)fflush(NULL);
    MPIR_pmi_abort(1, "ib-rma: see the message above");
    _exit(1);
}

static int open_adapter(void) {
    MPIDI_IB_RMA_global_t* global = &MPIDI_IB_RMA_global;
    ib_rma_host host = {0};
    MPIDI_IB_RMA_add_p2p_services(&host);
    MPIDI_IB_RMA_add_am_services(&host);
    if (ib_rma_open(&host, MPIR_Process.rank, MPIR_Process.size, MPIDI_global.n_vcis,
                    &global->process) != 0) {
        return MPIDI_IB_RMA_report_error();
    }
    for (int vci = 0; vci < MPIDI_global.n_vcis; vci++) {
        MPIDI_IB_RMA_LANE(vci) = ib_rma_lane_of(global->process, vci);
    }
    return MPI_SUCCESS;
}

static bool needs_network(void) {
#ifdef MPIDI_CH4_DIRECT_NETMOD
    return true;
#else
    return MPIR_Process.num_nodes > 1;
#endif
}

int MPIDI_IB_RMA_init_local(int* tag_bits) {
    *tag_bits = MPIR_TAG_BITS_DEFAULT;
    MPIDI_IB_RMA_global = (MPIDI_IB_RMA_global_t){0};
    const int mpi_errno = MPIDI_IB_RMA_apply_settings();
    MPIDI_IB_RMA_global.mode = ib_rma_settings_mode();
    return mpi_errno;
}

int MPIDI_IB_RMA_init_world(void) {
    MPIDI_IB_RMA_global_t* global = &MPIDI_IB_RMA_global;
    MPIDI_IB_RMA_rank_t own = {0};
    if (needs_network()) {
        const int mpi_errno = open_adapter();
        if (mpi_errno != MPI_SUCCESS) {
            return mpi_errno;
        }
        ib_rma_own_card(global->process, &own.card);
    }
    ib_rma_own_placement(&own.placement);
    const int coll_errno = MPIDI_IB_RMA_coll_open(&own.card);
    if (coll_errno != MPI_SUCCESS) {
        return coll_errno;
    }

    void* table = NULL;
    const int mpi_errno =
        MPIDU_bc_table_create(MPIR_Process.rank, MPIR_Process.size, MPIR_Process.node_map, &own,
                              sizeof(own), TRUE, FALSE, &table, NULL);
    if (mpi_errno != MPI_SUCCESS) {
        return mpi_errno;
    }
    global->ranks = table;
    MPIDI_IB_RMA_coll_agree();
    global->yields = ib_rma_should_yield(&global->ranks->placement, MPIR_Process.size, sizeof(own));
    for (int rank = 0; rank < MPIR_Process.size; rank++) {
        MPIDI_IB_RMA_AV(&MPIDIU_get_av(0, rank)).peer = NULL;
    }
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_post_init(void) {
    MPIDI_IB_RMA_global.has_shortcuts = MPIDI_IB_RMA_global.process != NULL &&
                                        MPIDI_global.n_vcis == 1 &&
                                        ib_rma_settings_allow_shortcuts();
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_finalize_hook(void) {
    MPIDI_IB_RMA_global_t* global = &MPIDI_IB_RMA_global;
    int mpi_errno = MPI_SUCCESS;
    /* Until every rank has come this far, one of them may need something of this one. */
    if (global->process != NULL && MPIR_Process.size > 1) {
        MPIDI_IB_RMA_must(ib_rma_poll_during(global->process, MPIR_pmi_barrier, &mpi_errno));
    }
    ib_rma_counters_report(global->process, MPIR_Process.rank);
    if (global->process != NULL) {
        ib_rma_close(global->process);
    }
    ib_rma_coll_close();
    MPIDI_IB_RMA_forget_layouts();
    if (global->ranks != NULL && mpi_errno == MPI_SUCCESS) {
        mpi_errno = MPIDU_bc_table_destroy();
    }
    *global = (MPIDI_IB_RMA_global_t){0};
    return mpi_errno;
}

ib_rma_peer* MPIDI_IB_RMA_connect(MPIDI_av_entry_t* av, int vci, int remote_lane) {
    const int rank = (int)(av - &MPIDIU_get_av(0, 0));
    ib_rma_peer* peer = ib_rma_connect(MPIDI_IB_RMA_LANE(vci),
                                       &MPIDI_IB_RMA_global.ranks[rank].card, rank, remote_lane);
    if (peer == NULL) {
        MPIDI_IB_RMA_abort();
    }
    if (vci == 0 && remote_lane == 0) {
        MPIDI_IB_RMA_AV(av).peer = peer;
    }
    return peer;
}

static void yield_if_idle(int vci, bool busy) {
    MPIDI_IB_RMA_vci_t* state = &MPIDI_IB_RMA_global.vcis[vci];
    /* This also counts the requests that shared memory completes. */
    const int progress_count = MPL_atomic_relaxed_load_int(&MPIDI_VCI(vci).progress_count);
    if (busy || progress_count != state->progress_count) {
        state->progress_count = progress_count;
        state->idle_polls = 0;
    } else if (state->idle_polls++ >= POLLS_BEFORE_YIELD) {
        ib_rma_yield(state->idle_polls - 1 - POLLS_BEFORE_YIELD);
    }
}

int MPIDI_IB_RMA_progress(int vci, int blocking) {
    MPIDI_IB_RMA_vci_t* state = &MPIDI_IB_RMA_global.vcis[vci];
    const bool busy = state->lane != NULL && MPIDI_IB_RMA_must(ib_rma_poll(state->lane));
    if (unlikely(MPIDI_IB_RMA_global.yields)) {
        yield_if_idle(vci, busy);
    }
    const int mpi_errno = state->handler_error;
    state->handler_error = MPI_SUCCESS;
    return mpi_errno;
}

void* MPIDI_IB_RMA_mpi_alloc_mem(MPI_Aint size, MPIR_Info* info) {
    void* memory = MPIDIG_mpi_alloc_mem(size, info);
    if (memory != NULL && MPIDI_IB_RMA_global.process != NULL && size >= LEAST_PINNED_BYTES) {
        ib_rma_pin(MPIDI_IB_RMA_global.process, memory, size);
    }
    return memory;
}

int MPIDI_IB_RMA_mpi_free_mem(void* ptr) {
    if (MPIDI_IB_RMA_global.process != NULL) {
        ib_rma_unpin(MPIDI_IB_RMA_global.process, ptr);
    }
    return MPIDIG_mpi_free_mem(ptr);
}
