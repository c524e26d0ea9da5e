/* Communicators: what collectives keep for each, and the info keys that force an algorithm. */
#include "ib_rma_coll_call.h"

typedef struct {
    ib_rma_coll_state core;
    bool is_eligible;
    int* node_tables; /* that its node map points into */
    MPIDI_IB_RMA_neighbours_t* neighbours;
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
    if (STATE(comm) != NULL) {
        MPL_free(state_of(comm)->node_tables);
        MPL_free(state_of(comm)->neighbours);
    }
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

static int node_of(const ib_rma_rank_map* map, int rank) {
    return MPIR_Process.node_map[ib_rma_rank_in_job(map, rank)];
}

/* Sorts the ranks by node. Nodes come in the order of their first ranks. */
static ib_rma_node_map map_nodes(MPIR_Comm* comm, comm_state_t* state) {
    const int ranks = comm->local_size;
    if (MPIR_Process.num_nodes == 1 || MPIR_Process.num_nodes == MPIR_Process.size) {
        return (ib_rma_node_map){.count = MPIR_Process.num_nodes == 1 ? 1 : 0};
    }
    const ib_rma_rank_map* in_job = &state->core.map;
    /* For each node of the job: 1 + its number here. For each of those: its ranks so far. */
    int* numbers = MPL_calloc(2 * (size_t)MPIR_Process.num_nodes, sizeof(int), MPL_MEM_COMM);
    MPIR_Assertp(numbers != NULL);
    int* sizes = numbers + MPIR_Process.num_nodes;
    ib_rma_node_map map = {.fewest_ranks = ranks};
    bool is_sorted = true;
    for (int rank = 0; rank < ranks; rank++) {
        int* number = &numbers[node_of(in_job, rank)];
        *number = *number != 0 ? *number : ++map.count;
        is_sorted &= *number == map.count;
        sizes[*number - 1]++;
    }
    if (map.count != 1 && map.count != ranks) {
        const size_t entries = map.count + 1 + (is_sorted ? 0 : 2 * (size_t)ranks);
        int* starts = state->node_tables = MPL_calloc(entries, sizeof(int), MPL_MEM_COMM);
        MPIR_Assertp(starts != NULL);
        for (int node = 0; node < map.count; node++) {
            starts[node + 1] = starts[node] + sizes[node];
            map.fewest_ranks = MPL_MIN(map.fewest_ranks, sizes[node]);
            map.most_ranks = MPL_MAX(map.most_ranks, sizes[node]);
        }
        int* by_place = starts + map.count + 1;
        for (int rank = ranks - 1; rank >= 0 && !is_sorted; rank--) {
            const int node = numbers[node_of(in_job, rank)] - 1;
            const int place = by_place[ranks + rank] = starts[node] + --sizes[node];
            by_place[place] = rank;
        }
        map.own = numbers[node_of(in_job, comm->rank)] - 1;
        map.starts = starts;
        map.ranks = is_sorted ? NULL : by_place;
        map.places = is_sorted ? NULL : by_place + ranks;
    }
    MPL_free(numbers);
    return map;
}

ib_rma_coll_state* MPIDI_IB_RMA_coll_state(MPIR_Comm* comm) {
    comm_state_t* state = STATE(comm);
    /* Its ranks' streams may have different VCIs, and the core's collectives need one. */
    if (state == NULL || !state->is_eligible || comm->stream_comm_type != MPIR_STREAM_COMM_NONE) {
        return NULL;
    }
    if (unlikely(state->core.map.addresses == NULL)) {
        state->core.map = map_of(comm);
        state->core.nodes = map_nodes(comm, state);
    }
    return &state->core;
}

const MPIDI_IB_RMA_neighbours_t* MPIDI_IB_RMA_neighbours(MPIR_Comm* comm) {
    comm_state_t* state = STATE(comm);
    int sources = 0;
    int targets = 0;
    int is_weighted = 0;
    if (state->neighbours == NULL &&
        MPIR_Topo_canon_nhb_count(comm, &sources, &targets, &is_weighted) == MPI_SUCCESS) {
        MPIDI_IB_RMA_neighbours_t* all = state->neighbours =
            MPL_malloc(sizeof(*all) + (sources + targets) * sizeof(int), MPL_MEM_COMM);
        MPIR_Assertp(all != NULL);
        *all = (MPIDI_IB_RMA_neighbours_t){sources, targets,
                                           MPIR_Topology_get(comm)->kind == MPI_CART};
        const int mpi_errno = MPIR_Topo_canon_nhb(comm, sources, all->ranks, MPI_UNWEIGHTED,
                                                  targets, all->ranks + sources, MPI_UNWEIGHTED);
        MPIR_Assertp(mpi_errno == MPI_SUCCESS);
    }
    return state->neighbours;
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

int MPIDI_IB_RMA_mpi_comm_commit_pre_hook(MPIR_Comm* comm) {
    if (MPIDI_IB_RMA_job.ranks != NULL && !has_mpichs_selection_file) {
        state_of(comm)->is_eligible = comm->comm_kind == MPIR_COMM_KIND__INTRACOMM &&
                                      comm->local_size > 1 && !spans_jobs(comm);
    }
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_comm_commit_post_hook(MPIR_Comm* comm) {
    MPIDI_IB_RMA_note_comm(comm);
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
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_op_commit_hook(MPIR_Op* op_p) {
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_op_free_hook(MPIR_Op* op_p) {
    return MPI_SUCCESS;
}
