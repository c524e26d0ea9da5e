/* Times collectives on rank 0's orders. As in the stages of a collective, one rank of each node
 * takes part, or the ranks of one node. MPI's errors are fatal; rank 0 saves as it goes. */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "job.h"

enum { MOST_CALLS = 101 };

typedef enum {
    BARRIER,
    BCAST,
    REDUCE,
    ALLREDUCE,
    SCAN, /* The rest have a block for each rank. */
    ALLGATHER,
    ALLTOALL,
    GATHER,
    SCATTER,
    ALLGATHERV,
    REDUCE_SCATTER
} collective;
static const char* const collective_names[] = {
    "barrier",  "bcast",  "reduce",  "allreduce",  "scan",          "allgather",
    "alltoall", "gather", "scatter", "allgatherv", "reduce_scatter"};

static int node_index;    /* -1 in all but a node's first rank */
static int index_in_node; /* -1 on all nodes but the first */
static MPI_T_pvar_session session;

/* The ranks being measured. Orders, barriers and results go over a communicator of their own. */
static struct {
    int size;
    bool within_node;
    MPI_Comm measured, control;
    int *counts, *places; /* of an allgatherv */
} group;

static struct {
    size_t size;
    void *send, *receive;
} buffers;

static void reserve(size_t size) {
    if (size <= buffers.size) {
        return;
    }
    free(buffers.send);
    free(buffers.receive);
    buffers.size = size;
    buffers.send = malloc(size);
    buffers.receive = malloc(size);
    if (buffers.send == NULL || buffers.receive == NULL) {
        (void)fprintf(stderr, "ib-rma-tune: no memory for two buffers of %zu bytes\n", size);
        MPI_Abort(MPI_COMM_WORLD, 1);
        exit(1);
    }
    /* Not zeros: untouched pages would all be one page, always in the cache. */
    memset(buffers.send, 0x3f, size);
    memset(buffers.receive, 0x3f, size);
}

static double time_call(collective kind, int count) {
    const void* send = buffers.send;
    void* receive = buffers.receive;
    const double start = MPI_Wtime();
    switch (kind) {
        case BARRIER:
            MPI_Barrier(group.measured);
            break;
        case BCAST:
            MPI_Bcast(receive, count, MPI_DOUBLE, 0, group.measured);
            break;
        case REDUCE:
            MPI_Reduce(send, receive, count, MPI_DOUBLE, MPI_SUM, 0, group.measured);
            break;
        case ALLREDUCE:
            MPI_Allreduce(send, receive, count, MPI_DOUBLE, MPI_SUM, group.measured);
            break;
        case ALLGATHER:
            MPI_Allgather(send, count, MPI_DOUBLE, receive, count, MPI_DOUBLE, group.measured);
            break;
        case ALLTOALL:
            MPI_Alltoall(send, count, MPI_DOUBLE, receive, count, MPI_DOUBLE, group.measured);
            break;
        case GATHER:
            MPI_Gather(send, count, MPI_DOUBLE, receive, count, MPI_DOUBLE, 0, group.measured);
            break;
        case SCATTER:
            MPI_Scatter(send, count, MPI_DOUBLE, receive, count, MPI_DOUBLE, 0, group.measured);
            break;
        case ALLGATHERV:
            MPI_Allgatherv(send, count, MPI_DOUBLE, receive, group.counts, group.places, MPI_DOUBLE,
                           group.measured);
            break;
        case REDUCE_SCATTER:
            MPI_Reduce_scatter_block(send, receive, count, MPI_DOUBLE, MPI_SUM, group.measured);
            break;
        case SCAN:
            MPI_Scan(send, receive, count, MPI_DOUBLE, MPI_SUM, group.measured);
            break;
    }
    return MPI_Wtime() - start;
}

static void force_algorithm(const tune_trial* trial) {
    char key[MPI_MAX_INFO_KEY];
    MPI_Info info;
    (void)snprintf(key, sizeof(key), "ib_rma_%s_algorithm", trial->collective);
    MPI_Info_create(&info);
    MPI_Info_set(info, key, trial->algorithm);
    MPI_Comm_set_info(group.measured, info);
    MPI_Info_free(&info);
}

/* How often the trial's algorithm has run here; always 0 in a library that is not ib-rma. */
static unsigned long long runs_so_far(const tune_trial* trial) {
    char name[sizeof(*trial)];
    int index = 0, count = 0;
    unsigned long long runs = 0;
    MPI_T_pvar_handle handle;
    (void)snprintf(name, sizeof(name), "ib_rma_coll_%s_%s", trial->collective, trial->algorithm);
    if (MPI_T_pvar_get_index(name, MPI_T_PVAR_CLASS_COUNTER, &index) == MPI_SUCCESS &&
        MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count) == MPI_SUCCESS) {
        MPI_T_pvar_read(session, handle, &runs);
        MPI_T_pvar_handle_free(session, &handle);
    }
    return runs;
}

static int compare_doubles(const void* left, const void* right) {
    const double a = *(const double*)left, b = *(const double*)right;
    return (a > b) - (a < b);
}

/* A call's time is its slowest rank's. A barrier before each keeps calls from overlapping, which
 * would measure throughput and not the time that a program waits. */
static double run_trial(const tune_trial* trial) {
    collective kind = BARRIER;
    while (kind != REDUCE_SCATTER && strcmp(collective_names[kind], trial->collective) != 0) {
        kind++;
    }
    const int count = (int)(trial->bytes / sizeof(double));
    reserve(trial->bytes * (kind >= ALLGATHER ? trial->ranks : 1));
    for (int rank = 0; kind == ALLGATHERV && rank < trial->ranks; rank++) {
        group.counts[rank] = count;
        group.places[rank] = rank * count;
    }
    force_algorithm(trial);
    time_call(kind, count); /* connects, registers the buffers and makes the slots */

    MPI_Barrier(group.control);
    const unsigned long long runs = runs_so_far(trial);
    double rehearsal[2] = {time_call(kind, count)};
    rehearsal[1] = runs_so_far(trial) == runs;
    MPI_Allreduce(MPI_IN_PLACE, rehearsal, 2, MPI_DOUBLE, MPI_MAX, group.control);
    if (rehearsal[1] != 0) {
        return 0;
    }
    if (rehearsal[0] >= trial->seconds) {
        return rehearsal[0] * 1e9;
    }

    double times[MOST_CALLS];
    const double affordable = trial->seconds / rehearsal[0];
    const int calls = affordable < MOST_CALLS ? (int)affordable | 1 : MOST_CALLS;
    for (int call = 0; call < calls; call++) {
        MPI_Barrier(group.control);
        times[call] = time_call(kind, count);
    }
    MPI_Allreduce(MPI_IN_PLACE, times, calls, MPI_DOUBLE, MPI_MAX, group.control);
    qsort(times, calls, sizeof(times[0]), compare_doubles);
    const double median = times[calls / 2] * 1e9;
    return median < 1 ? 1 : median;
}

/* All ranks learn the next group from rank 0; an empty one ends the job. Those left out of the last
 * group have long to wait, and sleep so as to leave the cores to the others. */
static int form_group(tune_trial next) {
    const struct timespec nap = {.tv_nsec = 10000000};
    MPI_Request request;
    int done = 0;
    MPI_Ibcast(&next, sizeof(next), MPI_BYTE, 0, MPI_COMM_WORLD, &request);
    while (MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && !done) {
        nanosleep(&nap, NULL);
    }
    const int size = next.ranks, index = next.within_node ? index_in_node : node_index;
    if (size > 0) {
        const bool member = index >= 0 && index < size;
        MPI_Comm_split(MPI_COMM_WORLD, member ? 0 : MPI_UNDEFINED, 0, &group.control);
        if (member) {
            MPI_Comm_dup(group.control, &group.measured);
            group.size = size;
            group.within_node = next.within_node;
            MPI_Alloc_mem(2 * (MPI_Aint)sizeof(int) * size, MPI_INFO_NULL, &group.counts);
            group.places = group.counts + size;
        }
    }
    return size;
}

/* Rank 0's trial reaches the group. One for other ranks dissolves it. */
static bool share_trial(tune_trial* trial) {
    MPI_Bcast(trial, sizeof(*trial), MPI_BYTE, 0, group.control);
    if (trial->ranks != group.size || trial->within_node != group.within_node) {
        MPI_Free_mem(group.counts);
        MPI_Comm_free(&group.measured);
        MPI_Comm_free(&group.control);
        group.size = 0;
    }
    return group.size != 0;
}

static void finalize(void) {
    free(buffers.send);
    free(buffers.receive);
    MPI_T_pvar_session_free(&session);
    MPI_T_finalize();
    MPI_Finalize();
}

static int open_job(int* ranks_on_node) {
    int provided = 0, rank = 0, rank_in_node = 0, nodes = 0;
    MPI_Comm node, firsts;
    MPI_Init(NULL, NULL);
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    MPI_T_pvar_session_create(&session);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &rank_in_node);
    MPI_Comm_size(node, ranks_on_node);
    int first_in_node = rank;
    MPI_Bcast(&first_in_node, 1, MPI_INT, 0, node);
    index_in_node = first_in_node == 0 ? rank_in_node : -1;
    MPI_Comm_free(&node);
    MPI_Comm_split(MPI_COMM_WORLD, rank_in_node == 0 ? 0 : MPI_UNDEFINED, 0, &firsts);
    node_index = -1;
    if (rank_in_node == 0) {
        MPI_Comm_rank(firsts, &node_index);
        MPI_Comm_size(firsts, &nodes);
        MPI_Comm_free(&firsts);
    }
    if (rank == 0) {
        return nodes;
    }
    while (form_group((tune_trial){.ranks = 0}) != 0) {
        for (tune_trial trial = {.ranks = 0}; group.size != 0 && share_trial(&trial);) {
            run_trial(&trial);
        }
    }
    finalize();
    return 0;
}

static double time_trial(const tune_trial* ordered) {
    tune_trial trial = *ordered;
    if (group.size == 0 || !share_trial(&trial)) {
        form_group(trial);
        share_trial(&trial);
    }
    return run_trial(&trial);
}

static void close_job(void) {
    if (group.size != 0) {
        share_trial(&(tune_trial){.ranks = 0});
    }
    form_group((tune_trial){.ranks = 0});
    finalize();
}

int main(int argc, char** argv) {
    static const tune_job job = {open_job, time_trial, close_job};
    return tune_main(argc, argv, &job);
}
