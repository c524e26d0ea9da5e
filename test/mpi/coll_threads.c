// Threads run small collectives at once on communicators of the same ranks, which share rings.
// Non-blocking ones go on beside them, and any thread's poll may do their steps.
//
// RUN: ranks=3 on=ib,adversarial MPIR_CVAR_CH4_NUM_VCIS=1
// RUN: name=shm ranks=4 layout=cliques on=ib
// RUN: name=vcis ranks=3 on=ib MPIR_CVAR_CH4_NUM_VCIS=3
// RUN: name=node ranks=3 layout=node on=ib MPIR_CVAR_CH4_NUM_VCIS=2
#include <pthread.h>

#include "coll.h"

enum { THREADS = 3, ROUNDS = 100 };
static MPI_Comm comms[THREADS];
static MPI_Op own_sum;

// NOLINTNEXTLINE(readability-non-const-parameter): MPI's signature
static void add(void* left, void* right, int* count, MPI_Datatype* type) {
    MPI_Reduce_local(left, right, *count, *type, MPI_SUM);
}

static void* work(void* argument) {
    const MPI_Comm* comm = argument;
    const int thread = (int)(comm - comms);
    for (int round = 0; round < ROUNDS; round++) {
        char buffer[1000];
        const int seed = thread * ROUNDS + round;
        int sum = seed;
        MPI_Request request;
        MPI_Iallreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, round % 2 ? own_sum : MPI_SUM, *comm,
                       &request);
        rank == thread ? fill(buffer, sizeof buffer, seed) : (void)erase(buffer, sizeof buffer);
        MPI_Bcast(buffer, sizeof buffer, MPI_BYTE, thread, *comm);
        CHECK_PATTERN(buffer, sizeof buffer, seed);
        if (round % (1 + 20 * thread) == 0) {
            check_sum_of_ranks(*comm, seed);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_EQ(sum, ranks * seed);
    }
    return NULL;
}

/* Rank 1 asks for two messages in the opposite order, as its threads might. With `is_counted`, both
 * have come by then, and no others. */
static void overtake(bool is_counted) {
    mark_counters();
    if (is_counted && rank == 0) {
        await_turn(1);
    } else if (is_counted && rank == 1) {
        give_turn(0);
        await_turn(0);
    }
    for (int i = 0; i < 2; i++) {
        const int which = rank == 1 ? 1 - i : i;
        int number = rank == 0 ? which : -1;
        MPI_Bcast(&number, 1, MPI_INT, 0, comms[which]);
        CHECK_EQ(number, which);
    }
    if (is_counted && rank == 1) {
        CHECK_COUNTED("coll_set_aside", 2);
        give_turn(0);
        give_turn(2);
    } else if (is_counted) {
        if (rank == 0) {
            give_turn(1);
        }
        await_turn(1);
    }
}

int main(void) {
    pthread_t threads[THREADS];
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    CHECK_EQ(provided, MPI_THREAD_MULTIPLE);
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    find_counters();
    for (int i = 0; i < THREADS; i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    }
    MPI_Op_create(add, true, &own_sum);
    overtake(ranks == 3);
    for (int i = 0; i < THREADS; i++) {
        CHECK_EQ(pthread_create(&threads[i], NULL, work, &comms[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
        MPI_Comm_free(&comms[i]);
    }
    MPI_Op_free(&own_sum);
    CHECK_COUNTED("coll_nonblocking", THREADS * ROUNDS);
    CHECK_COUNTED_AT_LEAST(ranks == 3 ? "coll_bcast_slots" : "coll_bcast_by_node",
                           THREADS * ROUNDS);
    return test_end();
}
