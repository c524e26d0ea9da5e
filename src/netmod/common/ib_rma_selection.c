/* Chooses among the built-in netmods, so that all ranks run the same one. */
#include "ib_rma_job.h"

#include "mpidu_init_shm.h"

enum { UNSET = -1, UNKNOWN = -2, TEXT_BYTES = 200 };

typedef struct {
    const char* variable;
    const char* names;
    size_t stride;
    int count;
} netmods_t;

typedef struct {
    int chosen;         /* UNSET if the ranks disagree */
    bool is_surprising; /* so it is printed even without a report */
    char reason[TEXT_BYTES];
} verdict_t;

static const char* name_of(const netmods_t* netmods, int index) {
    const char* name = netmods->names + index * netmods->stride;
    return strcmp(name, "ib_rma") == 0 ? "ib-rma" : name;
}

static int find(const netmods_t* netmods, const char* value) {
    for (int index = 0; index < netmods->count; index++) {
        if (strcasecmp(value, name_of(netmods, index)) == 0 ||
            strcasecmp(value, netmods->names + index * netmods->stride) == 0) {
            return index;
        }
    }
    return value[0] == '\0' ? UNSET : UNKNOWN;
}

static _Noreturn void refuse(const netmods_t* netmods, const char* cause) {
    char text[2 * TEXT_BYTES];
    (void)snprintf(text, sizeof(text), "%s; built in:", cause);
    for (int index = 0; index < netmods->count; index++) {
        MPL_strnapp(text, index != 0 ? ", " : " ", sizeof(text));
        MPL_strnapp(text, name_of(netmods, index), sizeof(text));
    }
    MPIDI_IB_RMA_abort_with(text);
}

/* A vote is the index of the netmod that the rank names, or else how ready its host is. */
enum { MOST_NETMODS = 8, HAS_ADAPTER = MOST_NETMODS, HAS_NONE, IS_CRAMPED, KINDS_OF_VOTE };
enum { NOBODY = INT_MAX };

/* The first rank that gave each vote. */
typedef struct {
    int first[KINDS_OF_VOTE];
} tally_t;

#ifdef HAVE_CH4_NETMOD_IB_RMA
enum { IS_CH4 = true };
#else
enum { IS_CH4 = false };
#endif

static void decide(const netmods_t* netmods, const tally_t* tally, verdict_t* verdict) {
    const int first_without = tally->first[HAS_NONE];
    const int first_cramped = tally->first[IS_CRAMPED];
    int first_to_name = NOBODY;
    for (int named = 0; named < netmods->count; named++) {
        if (tally->first[named] < first_to_name) {
            first_to_name = tally->first[named];
            verdict->chosen = named;
        }
    }
    for (int named = 0; named < netmods->count; named++) {
        if (tally->first[named] != NOBODY && named != verdict->chosen) {
            (void)snprintf(verdict->reason, TEXT_BYTES,
                           "%s is %s on rank %d but %s on rank %d. Give all ranks the same",
                           netmods->variable, name_of(netmods, verdict->chosen), first_to_name,
                           name_of(netmods, named), tally->first[named]);
            verdict->chosen = UNSET;
            return;
        }
    }
    const int ours = find(netmods, "ib-rma");
    const int other = ours == 0 ? 1 : 0;
    if (first_to_name != NOBODY) {
        (void)snprintf(verdict->reason, TEXT_BYTES, "the job runs on %s, as %s asks",
                       name_of(netmods, verdict->chosen), netmods->variable);
    } else if (first_without != NOBODY) {
        verdict->chosen = other;
        (void)snprintf(verdict->reason, TEXT_BYTES,
                       "the job runs on %s, since rank %d has no usable adapter",
                       name_of(netmods, other), first_without);
    } else if (first_cramped != NOBODY) {
        verdict->chosen = other;
        verdict->is_surprising = true;
        (void)snprintf(
            verdict->reason, TEXT_BYTES,
            "the job runs on %s, since rank %d may lock too little memory. Raise ulimit -l "
            "as ib-rma-info advises on that host, or set %s",
            name_of(netmods, other), first_cramped, netmods->variable);
    } else {
        verdict->chosen = ours;
        (void)snprintf(verdict->reason, TEXT_BYTES,
                       "the job runs on ib-rma, since every rank has a usable adapter");
    }
}

static int vote_by_host(void) {
    if (MPIR_Process.has_parent) {
        /* Only ib-rma can spawn a job under CH4, and only the others can under CH3. */
        return IS_CH4 ? HAS_ADAPTER : HAS_NONE;
    }
    switch (ib_rma_check_host()) {
        case IB_RMA_HOST_READY:
            return HAS_ADAPTER;
        case IB_RMA_HOST_CRAMPED:
            return IS_CRAMPED;
        default:
            return HAS_NONE;
    }
}

static tally_t sum_of(const tally_t* tallies, int count) {
    tally_t sum = tallies[0];
    for (int index = 1; index < count; index++) {
        for (int vote = 0; vote < KINDS_OF_VOTE; vote++) {
            sum.first[vote] = MPL_MIN(sum.first[vote], tallies[index].first[vote]);
        }
    }
    return sum;
}

/* First within each node, so that the launcher carries one value a node. */
static int count_votes(int own_vote, tally_t* tally) {
    const int ranks = MPIR_Process.local_size;
    const int nodes = MPIR_Process.num_nodes;
    tally_t* by_rank = NULL;
    int mpi_errno = MPIDU_Init_shm_alloc((ranks + nodes) * sizeof(*tally), (void**)&by_rank);
    MPIR_ERR_CHECK(mpi_errno);
    for (int vote = 0; vote < KINDS_OF_VOTE; vote++) {
        by_rank[MPIR_Process.local_rank].first[vote] =
            vote == own_vote ? MPIR_Process.rank : NOBODY;
    }
    mpi_errno = MPIDU_Init_shm_barrier();
    MPIR_ERR_CHECK(mpi_errno);
    *tally = sum_of(by_rank, ranks);
    if (nodes > 1) {
        tally_t* by_node = by_rank + ranks;
        mpi_errno = MPIR_pmi_allgather_shm(tally, sizeof(*tally), by_node, sizeof(*tally),
                                           MPIR_PMI_DOMAIN_NODE_ROOTS);
        MPIR_ERR_CHECK(mpi_errno);
        mpi_errno = MPIDU_Init_shm_barrier();
        MPIR_ERR_CHECK(mpi_errno);
        *tally = sum_of(by_node, nodes);
    }
    mpi_errno = MPIDU_Init_shm_free(by_rank);
fn_fail:
    return mpi_errno;
}

static int agree(const netmods_t* netmods, int wanted, verdict_t* verdict) {
    MPIR_Assertp(netmods->count <= MOST_NETMODS);
    /* CH4, unlike Nemesis, sets up the node's shared memory only later. Segments outlive this. */
    int mpi_errno = IS_CH4 ? MPIDU_Init_shm_init() : MPI_SUCCESS;
    MPIR_ERR_CHECK(mpi_errno);
    mpi_errno = MPIDI_IB_RMA_open_node_cache();
    MPIR_ERR_CHECK(mpi_errno);
    tally_t tally;
    mpi_errno = count_votes(wanted != UNSET ? wanted : vote_by_host(), &tally);
    MPIR_ERR_CHECK(mpi_errno);
    decide(netmods, &tally, verdict);
    if (verdict->chosen != find(netmods, "ib-rma")) {
        MPIDI_IB_RMA_close_node_cache();
    }
    mpi_errno = IS_CH4 ? MPIDU_Init_shm_finalize() : MPI_SUCCESS;
fn_fail:
    return mpi_errno;
}

int MPIDI_IB_RMA_choose_netmod(const char* variable, const char* value, const char* names,
                               size_t stride, int count, int* chosen) {
    const netmods_t netmods = {variable, names, stride, count};
    const int wanted = find(&netmods, value);
    verdict_t verdict = {0};
    if (wanted == UNKNOWN) {
        (void)snprintf(verdict.reason, TEXT_BYTES, "%s=%.64s is not a netmod", variable, value);
        refuse(&netmods, verdict.reason);
    }
    const int mpi_errno = count > 1 ? agree(&netmods, wanted, &verdict) : MPI_SUCCESS;
    if (mpi_errno != MPI_SUCCESS) {
        return mpi_errno;
    }
    if (verdict.chosen == UNSET) {
        refuse(&netmods, verdict.reason);
    }
    if (MPIR_Process.rank == 0 && verdict.reason[0] != '\0' &&
        (verdict.is_surprising || ib_rma_settings_ask_for_report())) {
        MPIDI_IB_RMA_print(verdict.reason);
    }
    *chosen = verdict.chosen;
    return MPI_SUCCESS;
}
