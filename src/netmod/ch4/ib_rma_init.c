/* Start-up, progress and shut-down. */
#include "ib_rma/summary.h"
#include "ib_rma_glue.h"

/* Below this, MPI_Alloc_mem memory is sent by copying anyway. */
enum { LEAST_PINNED_BYTES = 4096 };
/* A rank's flag in a job on one node, which opens adapters only to meet another job. */
enum { ADAPTER_CLOSED, ADAPTER_WANTED, ADAPTER_OPEN };

_Static_assert(sizeof(MPIDI_IB_RMA_rank_t) == 56 && sizeof(MPIDI_IB_RMA_addr_t) == 8,
               "docs/scale.md gives these as all that a peer costs until it is contacted");

MPIDI_IB_RMA_global_t MPIDI_IB_RMA_global;

#ifdef MPIDI_CH4_DIRECT_NETMOD
enum { SERVES_NODE = false };
#else
enum { SERVES_NODE = true };
#endif

static int open_core(ib_rma_address* own_address) {
    ib_rma_host host = {0};
    MPIDI_IB_RMA_add_p2p_services(&host);
    MPIDI_IB_RMA_add_am_services(&host);
    MPIDI_IB_RMA_add_fault_services(&host);
    MPIDI_IB_RMA_add_rma_services(&host);
    const int mpi_errno =
        MPIDI_IB_RMA_open_core(&host, MPIDI_global.n_total_vcis, SERVES_NODE, own_address);
    if (mpi_errno != MPI_SUCCESS) {
        return mpi_errno;
    }
    MPL_atomic_write_barrier(); /* other threads may be polling */
    for (int vci = 0; vci < MPIDI_global.n_total_vcis; vci++) {
        MPIDI_IB_RMA_VCI(vci) = ib_rma_vci_of(MPIDI_IB_RMA_job.process, vci);
        MPIDI_IB_RMA_global.vcis[vci].shortcuts = ib_rma_shortcut_counter(MPIDI_IB_RMA_VCI(vci));
    }
    MPIDI_IB_RMA_global.process = MPIDI_IB_RMA_job.process;
    return MPI_SUCCESS;
}

/* The caller holds no VCI's lock. */
static bool open_on_demand(void) {
    MPIDI_IB_RMA_job_t* job = &MPIDI_IB_RMA_job;
    for (int vci = 0; vci < MPIDI_global.n_total_vcis; vci++) {
        MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(vci).lock);
    }
    if (!job->has_adapter && ib_rma_open_adapter(job->process) != 0) {
        MPIDI_IB_RMA_print(ib_rma_error());
    } else if (!job->has_adapter) {
        ib_rma_own_address(job->process, &job->ranks[MPIR_Process.rank].address);
        job->has_adapter = true;
        MPL_atomic_store_int(&job->flags[MPIR_Process.rank], ADAPTER_OPEN);
    }
    const bool is_open = job->has_adapter;
    for (int vci = 0; vci < MPIDI_global.n_total_vcis; vci++) {
        MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(vci).lock);
    }
    return is_open;
}

static void open_if_wanted(int vci) {
    MPL_atomic_int_t* flags = MPIDI_IB_RMA_job.flags;
    if (flags != NULL &&
        unlikely(MPL_atomic_relaxed_load_int(&flags[MPIR_Process.rank]) == ADAPTER_WANTED)) {
        MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(vci).lock);
        if (!open_on_demand()) {
            MPIDI_IB_RMA_abort_with("another rank waits for this one's adapter");
        }
        MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(vci).lock);
    }
}

int MPIDI_IB_RMA_have_adapters_opened(MPIR_Comm* comm) {
    if (MPIDI_IB_RMA_job.is_networked) {
        return MPI_SUCCESS;
    }
    if (MPIDI_IB_RMA_job.ranks == NULL) {
        return MPIDI_IB_RMA_error_code(
            MPI_ERR_OTHER,
            "spawn, connect and accept need MPI_Init, or a communicator of more than mpi://SELF");
    }
    if (!open_on_demand()) {
        return MPIDI_IB_RMA_error_code(
            MPI_ERR_OTHER, "spawn, connect and accept need an adapter; see the message above");
    }
    int mpi_errno = MPI_SUCCESS;
    for (int rank = 0; rank < comm->local_size; rank++) {
        int table = 0;
        int index = 0;
        MPIDIU_comm_rank_to_pid(comm, rank, &index, &table);
        while (table == 0 && mpi_errno == MPI_SUCCESS &&
               MPL_atomic_cas_int(&MPIDI_IB_RMA_job.flags[index], ADAPTER_CLOSED, ADAPTER_WANTED) !=
                   ADAPTER_OPEN) {
            mpi_errno = MPID_Progress_test(NULL);
            MPID_THREAD_CS_YIELD(GLOBAL, MPIR_THREAD_GLOBAL_ALLFUNC_MUTEX);
        }
    }
    return mpi_errno;
}

/* MPICH puts a PMI barrier between these two. They also carry rank 0's wish for a summary. */
static int publish_vcis(void) {
    char key[MPIDI_IB_RMA_KEY_BYTES];
    char count[16];
    (void)snprintf(count, sizeof(count), "%d%s", MPIDI_global.n_vcis,
                   ib_rma_summary_is_wanted() ? "s" : "");
    return MPIR_Process.rank == 0 && MPIR_Process.size > 1
               ? MPIR_pmi_kvs_put(MPIDI_IB_RMA_key("vcis", 0, key), count)
               : MPI_SUCCESS;
}

static int compare_vcis(void) {
    char key[MPIDI_IB_RMA_KEY_BYTES];
    char count[16];
    if (MPIR_Process.rank != 0) {
        const int mpi_errno =
            MPIR_pmi_kvs_get(0, MPIDI_IB_RMA_key("vcis", 0, key), count, sizeof(count));
        if (mpi_errno != MPI_SUCCESS) {
            return mpi_errno;
        }
        char* rest = NULL;
        const long vcis = strtol(count, &rest, 10);
        ib_rma_summary_follow(*rest == 's');
        if (vcis != MPIDI_global.n_vcis) {
            char text[200];
            (void)snprintf(
                text, sizeof(text),
                "MPIR_CVAR_CH4_NUM_VCIS is %d here but %ld on rank 0. Give all ranks the "
                "same number.",
                MPIDI_global.n_vcis, vcis);
            MPIDI_IB_RMA_abort_with(text);
        }
    }
    MPIDI_IB_RMA_agreed_vcis = MPIDI_global.n_vcis;
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_init_local(int* tag_bits) {
    *tag_bits = MPIR_TAG_BITS_DEFAULT;
    MPIDI_IB_RMA_global = (MPIDI_IB_RMA_global_t){0};
    /* Streams keep their locks, so that a wait in any thread can serve them. */
    MPIDI_global.share_reserved_vcis = true;
    const int mpi_errno = MPIDI_IB_RMA_apply_settings();
    MPIDI_IB_RMA_global.mode = ib_rma_settings_mode();
    MPIDI_IB_RMA_global.uses_generic_protocols = ib_rma_settings_mode() != IB_RMA_MODE_NATIVE;
    return mpi_errno == MPI_SUCCESS ? publish_vcis() : mpi_errno;
}

static bool has_own_protocols(void) {
#ifdef MPIDI_ENABLE_AM_ONLY
    return false;
#else
    return MPIDI_IB_RMA_global.mode != IB_RMA_MODE_AM;
#endif
}

int MPIDI_IB_RMA_init_world(void) {
    ib_rma_address address = {0};
    int mpi_errno = compare_vcis();
    MPIR_ERR_CHECK(mpi_errno);
    mpi_errno = MPIDI_IB_RMA_open_node_cache();
    MPIR_ERR_CHECK(mpi_errno);
    mpi_errno = open_core(&address);
    MPIR_ERR_CHECK(mpi_errno);
    mpi_errno = MPIDI_IB_RMA_coll_open(&address);
    MPIR_ERR_CHECK(mpi_errno);
    mpi_errno = MPIDI_IB_RMA_exchange_addresses(&address);
    MPIR_ERR_CHECK(mpi_errno);
    MPIDI_IB_RMA_coll_agree();
    MPIDI_IB_RMA_job.summarizes = ib_rma_summary_is_wanted();
    MPIDI_IB_RMA_global.yields = MPIDI_IB_RMA_job.yields;
    MPIDI_global.netmod_has_messages = has_own_protocols();
    for (int rank = 0; rank < MPIR_Process.size; rank++) {
        MPIDI_IB_RMA_AV(&MPIDIU_get_av(0, rank)).peer = NULL;
    }
fn_fail:
    return mpi_errno;
}

int MPIDI_IB_RMA_init_vcis(int num_vcis, int* num_vcis_actual) {
    *num_vcis_actual = num_vcis; /* the adapter was opened with all of them */
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_post_init(void) {
    /* MPICH's own ways of dividing a collective come first. */
    MPIDI_global.netmod_has_collectives =
        MPIDI_global.netmod_has_messages &&
        MPIR_CVAR_CH4_COLL_SELECTION_TUNING_JSON_FILE[0] == '\0' &&
        (MPIR_CVAR_BARRIER_COMPOSITION | MPIR_CVAR_BCAST_COMPOSITION |
         MPIR_CVAR_REDUCE_COMPOSITION | MPIR_CVAR_ALLREDUCE_COMPOSITION |
         MPIR_CVAR_ALLGATHER_COMPOSITION | MPIR_CVAR_ALLTOALL_COMPOSITION) == 0;
    if (MPIDI_IB_RMA_global.process != NULL && ib_rma_settings_allow_shortcuts()) {
        MPIDI_IB_RMA_global.shortcuts = MPIDI_global.n_total_vcis == 1
                                            ? MPIDI_IB_RMA_SHORTCUTS_ON_ONE_VCI
                                            : MPIDI_IB_RMA_SHORTCUTS_ON_SEVERAL;
    }
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_finalize_hook(void) {
    const int mpi_errno = MPIDI_IB_RMA_leave_despite_losses();
    ib_rma_coll_close();
    for (int vci = 0; vci < MPIDI_CH4_MAX_VCIS; vci++) {
        MPIDI_IB_RMA_free_spares(vci);
        MPL_free(MPIDI_IB_RMA_global.vcis[vci].peers);
    }
    MPIDI_IB_RMA_forget_layouts();
    MPIDI_IB_RMA_forget_epochs();
    MPIDI_IB_RMA_forget_notes();
    MPIDI_IB_RMA_forget_strangers();
    MPIDI_IB_RMA_agreed_vcis = 0;
    MPIDI_global.netmod_has_messages = MPIDI_global.netmod_has_collectives = false;
    MPIDI_IB_RMA_global = (MPIDI_IB_RMA_global_t){0};
    return mpi_errno;
}

/* Where the endpoint is remembered, if anywhere. The core's own look-up costs as much as a send. */
static void** place_of(MPIDI_av_entry_t* av, int vci, int remote_vci) {
    if (vci == 0 && remote_vci == 0) {
        return &MPIDI_IB_RMA_AV(av).peer;
    }
    MPIDI_IB_RMA_vci_t* state = &MPIDI_IB_RMA_global.vcis[vci];
    const size_t rank = ((uintptr_t)av - (uintptr_t)&MPIDIU_get_av(0, 0)) / sizeof(*av);
    if (vci != remote_vci || rank >= (size_t)MPIR_Process.size) {
        return NULL;
    }
    if (unlikely(state->peers == NULL)) {
        state->peers = MPL_calloc(MPIR_Process.size, sizeof(void*), MPL_MEM_ADDRESS);
    }
    return state->peers != NULL ? &state->peers[rank] : NULL;
}

ib_rma_endpoint* MPIDI_IB_RMA_connect(MPIDI_av_entry_t* av, int vci, int remote_vci) {
    void** place = place_of(av, vci, remote_vci);
    if (likely(place != NULL && *place != NULL)) {
        return *place;
    }
    const MPIDI_IB_RMA_identity_t identity = MPIDI_IB_RMA_identity_of(av);
    ib_rma_endpoint* peer =
        ib_rma_connect(MPIDI_IB_RMA_VCI(vci), &identity.address, (int)identity.rank, remote_vci);
    if (peer == NULL) {
        MPIDI_IB_RMA_abort();
    }
    if (place != NULL) {
        *place = peer;
    }
    return peer;
}

int MPIDI_IB_RMA_progress(int vci, int* made_progress) {
    MPIDI_IB_RMA_vci_t* state = &MPIDI_IB_RMA_global.vcis[vci];
    if (likely(state->core != NULL)) {
        *made_progress |= MPIDI_IB_RMA_must(ib_rma_poll(state->core));
    }
    if (!MPIDI_IB_RMA_job.is_networked) {
        open_if_wanted(vci);
        if (vci == 0) {
            MPIDI_IB_RMA_ask_launcher();
        }
    }
    if (unlikely(MPIDI_IB_RMA_global.yields)) {
        MPIDI_IB_RMA_yield_if_idle(&state->idle_polls, *made_progress); /* or shared memory did */
    }
    const int mpi_errno = state->handler_error;
    state->handler_error = MPI_SUCCESS;
    return mpi_errno;
}

void* MPIDI_IB_RMA_mpi_alloc_mem(MPI_Aint size, MPIR_Info* info) {
    void* memory = MPIDIG_mpi_alloc_mem(size, info);
    if (memory != NULL && MPIDI_IB_RMA_job.has_adapter && size >= LEAST_PINNED_BYTES) {
        /* With one VCI the registration cache has no lock of its own. */
        MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(0).lock);
        ib_rma_pin(MPIDI_IB_RMA_global.process, memory, size);
        MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(0).lock);
    }
    return memory;
}

int MPIDI_IB_RMA_mpi_free_mem(void* ptr) {
    if (MPIDI_IB_RMA_job.has_adapter) {
        MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(0).lock);
        ib_rma_unpin(MPIDI_IB_RMA_global.process, ptr);
        MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(0).lock);
    }
    return MPIDIG_mpi_free_mem(ptr);
}
