/* Communicators: what collectives keep for each, and the info keys that force an algorithm. */
#include "ib_rma_coll_call.h"

typedef struct {
    ib_rma_coll_state core;
    bool is_eligible;
    bool has_map;
} comm_state_t;

/* Read at the start, since MPI_T_finalize frees the strings of control variables. */
static bool has_mpichs_selection_file;

#define STATE(comm) ((comm)->dev.ch4.netmod.ib_rma.state)

/* Made on first use, since info keys can come before any hook. */
static comm_state_t* state_of(MPIR_Comm* comm) {
    if (STATE(comm) == NULL) {
        STATE(comm) = MPL_calloc(1, sizeof(comm_state_t), MPL_MEM_COMM);
        MPIR_Assertp(STATE(comm) != NULL);
    }
    return STATE(comm);
}

void MPIDI_IB_RMA_coll_forget(MPIR_Comm* comm) {
    MPL_free(STATE(comm));
    STATE(comm) = NULL;
}

int MPIDI_IB_RMA_coll_open(ib_rma_address* own_address) {
    has_mpichs_selection_file = MPIR_CVAR_COLL_SELECTION_TUNING_JSON_FILE[0] != '\0';
    MPIDI_IB_RMA_classify_elements();
    if (ib_rma_coll_open(MPIDI_IB_RMA_global.process, MPIR_Process.size, MPIR_CONTEXT_COLL_OFFSET,
                         own_address) != 0) {
        return MPIDI_IB_RMA_report_error();
    }
    return MPIDI_IB_RMA_coll_open_requests();
}

static void warn(void) {
    (void)fprintf(stderr, "ib-rma: warning: %s\n", ib_rma_error());
}

void MPIDI_IB_RMA_coll_agree(void) {
    const MPIDI_IB_RMA_rank_t* ranks = MPIDI_IB_RMA_job.ranks;
    if (ib_rma_coll_agree(&ranks->address, MPIR_Process.size, sizeof(*ranks)) != 0 &&
        MPIR_Process.rank == 0) {
        warn();
    }
    /* On one node, a rank that opens its adapter later writes over its address. */
    if (!MPIDI_IB_RMA_job.is_networked) {
        MPIDU_Init_shm_barrier();
    }
}

ib_rma_coll_state* MPIDI_IB_RMA_coll_state(MPIR_Comm* comm) {
    /* Its ranks' streams may have different VCIs, and the core's collectives need one. */
    const bool has_streams = comm->stream_comm_type != MPIR_STREAM_COMM_NONE;
    comm_state_t* state = STATE(comm);
    return state != NULL && state->is_eligible && !has_streams ? &state->core : NULL;
}

static bool spans_nodes(MPIR_Comm* comm) {
#ifndef MPIDI_CH4_DIRECT_NETMOD
    for (int rank = 0; rank < comm->local_size; rank++) {
        if (rank != comm->rank && !MPIDI_rank_is_local(rank, comm)) {
            return true;
        }
    }
    return false;
#else
    return true;
#endif
}

/* It points into MPICH's own tables, so it costs nothing for each rank. */
static ib_rma_rank_map map_of(MPIR_Comm* comm) {
    const MPIDI_rank_map_t* ranks = &MPIDI_COMM(comm, map);
    ib_rma_rank_map map = {.addresses = &MPIDI_IB_RMA_job.ranks->address,
                           .address_stride = sizeof(*MPIDI_IB_RMA_job.ranks),
                           .stride = 1,
                           .block = 1};
    switch (ranks->mode) {
        case MPIDI_RANK_MAP_OFFSET:
        case MPIDI_RANK_MAP_OFFSET_INTRA:
            map.offset = ranks->reg.offset;
            break;
        case MPIDI_RANK_MAP_STRIDE_BLOCK:
        case MPIDI_RANK_MAP_STRIDE_BLOCK_INTRA:
            map.block = ranks->reg.stride.blocksize;
            __attribute__((fallthrough));
        case MPIDI_RANK_MAP_STRIDE:
        case MPIDI_RANK_MAP_STRIDE_INTRA:
            map.offset = ranks->reg.stride.offset;
            map.stride = ranks->reg.stride.stride;
            break;
        case MPIDI_RANK_MAP_LUT:
        case MPIDI_RANK_MAP_LUT_INTRA:
            map.table = ranks->irreg.lut.lpid;
            break;
        case MPIDI_RANK_MAP_MLUT:
            map.table = &ranks->irreg.mlut.gpid->lpid;
            map.stride = sizeof(*ranks->irreg.mlut.gpid) / sizeof(int);
            break;
        default:
            break;
    }
    return map;
}

/* The service thread cannot drive MPICH's shared memory, so a communicator that spans nodes sends
 * all of a request's messages through the adapter, within a node too. */
ib_rma_coll_state* MPIDI_IB_RMA_coll_mapped_state(MPIR_Comm* comm) {
    ib_rma_coll_state* state = MPIDI_IB_RMA_coll_state(comm);
    if (state != NULL && !state_of(comm)->has_map) {
        state_of(comm)->has_map = true;
        if (MPIDI_IB_RMA_job.is_networked && spans_nodes(comm)) {
            state->map = map_of(comm);
        }
    }
    return state;
}

/* Another job's ranks may choose algorithms by other rules. */
static bool spans_jobs(MPIR_Comm* comm) {
    if (MPIDI_COMM(comm, map).mode != MPIDI_RANK_MAP_MLUT) {
        return false;
    }
    for (int rank = 0; rank < comm->local_size; rank++) {
        if (MPIDI_COMM(comm, map).irreg.mlut.gpid[rank].avtid != 0) {
            return true;
        }
    }
    return false;
}

/* The stage among the nodes obeys the whole communicator's keys. */
static void pass_on_forced_algorithms(MPIR_Comm* comm) {
    if (comm->node_roots_comm != NULL) {
        memcpy(state_of(comm->node_roots_comm)->core.forced, state_of(comm)->core.forced,
               sizeof(state_of(comm)->core.forced));
    }
}

int MPIDI_IB_RMA_mpi_comm_commit_pre_hook(MPIR_Comm* comm) {
    if (MPIDI_IB_RMA_job.ranks != NULL && !has_mpichs_selection_file) {
        state_of(comm)->is_eligible = comm->comm_kind == MPIR_COMM_KIND__INTRACOMM &&
                                      comm->local_size > 1 && !spans_jobs(comm);
    }
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_comm_commit_post_hook(MPIR_Comm* comm) {
    MPIDI_IB_RMA_note_comm(comm);
    if (MPIDI_IB_RMA_global.process != NULL) {
        pass_on_forced_algorithms(comm);
    }
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_comm_set_hints(MPIR_Comm* comm_ptr, MPIR_Info* info) {
    /* MPI_Comm_split_type comes here with no communicator for a rank that it leaves out. */
    if (comm_ptr == NULL) {
        return MPI_SUCCESS;
    }
    for (int index = 0; info != NULL && index < info->size; index++) {
        const struct info_entry* entry = &info->entries[index];
        if (ib_rma_coll_set_hint(&state_of(comm_ptr)->core, entry->key, entry->value) != 0 &&
            comm_ptr->rank == 0) {
            warn();
        }
    }
    pass_on_forced_algorithms(comm_ptr);
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_op_commit_hook(MPIR_Op* op_p) {
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_op_free_hook(MPIR_Op* op_p) {
    return MPI_SUCCESS;
}
