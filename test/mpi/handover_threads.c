// One service thread finishes what several threads have started, on one VCI or on several.
//
// RUN: on=ib,adversarial ours needs=ch4 MPIR_CVAR_DEFAULT_THREAD_LEVEL=MPI_THREAD_MULTIPLE
// RUN: name=vcis on=ib,adversarial,rxe ours needs=per-vci
//      MPIR_CVAR_DEFAULT_THREAD_LEVEL=MPI_THREAD_MULTIPLE MPIR_CVAR_CH4_NUM_VCIS=4
#include <pthread.h>

#include "handover.h"
#include "shapes.h"

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): requests pass between threads */
enum { THREADS = 4, ROUNDS = 3, INTS = 24 * KIB };

static struct lane {
    MPI_Comm comm;
    struct shape shape;
    int *outgoing, *incoming;
    int seed;
    MPI_Request requests[2];
} lanes[THREADS];

static void* start(void* argument) {
    struct lane* lane = argument;
    const struct shape* shape = &lane->shape;
    lane->seed += 2 * THREADS;
    fill_shape(lane->outgoing, shape, lane->seed + rank);
    MPI_Irecv(lane->incoming, shape->count, shape->type, 1 - rank, 0, lane->comm,
              &lane->requests[0]);
    MPI_Isend(lane->outgoing, shape->count, shape->type, 1 - rank, 0, lane->comm,
              &lane->requests[1]);
    return NULL;
}

static void* finish(void* argument) {
    struct lane* lane = argument;
    MPI_Waitall(2, lane->requests, MPI_STATUSES_IGNORE);
    check_shape(lane->incoming, &lane->shape, lane->seed + 1 - rank);
    return NULL;
}

static void in_each_lane(void* (*step)(void*)) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        CHECK_EQ(pthread_create(&threads[i], NULL, step, &lanes[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) {
        CHECK_EQ(pthread_join(threads[i], NULL), 0);
    }
}

int main(void) {
    int level;
    test_start_with_absences();
    MPI_Query_thread(&level);
    CHECK_EQ(level, MPI_THREAD_MULTIPLE);
    for (int i = 0; i < THREADS; i++) {
        lanes[i] = (struct lane){.shape = make_shape(i % 2 ? SINGLES : CONTIGUOUS, INTS),
                                 .outgoing = allocate(shape_span(INTS)),
                                 .incoming = allocate(shape_span(INTS)),
                                 .seed = 2 * i};
        MPI_Comm_dup(MPI_COMM_WORLD, &lanes[i].comm);
    }
    const char* vcis = getenv("MPIR_CVAR_CH4_NUM_VCIS");
    for (int round = 0; round < ROUNDS; round++) {
        describe("round %d", round);
        if (rank == ABSENT) {
            mark_counters();
            in_each_lane(start);
            leave_until_partner_is_done();
            CHECK_COUNTED_AT_LEAST("service_takeovers", vcis != NULL ? 2 : 1);
            in_each_lane(finish);
        } else {
            await_partners_leaving();
            in_each_lane(start);
            in_each_lane(finish);
            recall_partner();
        }
    }
    for (int i = 0; i < THREADS; i++) {
        MPI_Comm_free(&lanes[i].comm);
        free_shape(&lanes[i].shape);
        free(lanes[i].outgoing);
        free(lanes[i].incoming);
    }
    return test_end();
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */
