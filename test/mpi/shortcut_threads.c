// Threads take shortcuts beside others that take the general code, use shared memory, and cancel.
//
// RUN: ranks=2 on=ib,adversarial,rxe MPIR_CVAR_DEFAULT_THREAD_LEVEL=MPI_THREAD_MULTIPLE
// RUN: name=shm ranks=4 on=ib layout=cliques MPIR_CVAR_DEFAULT_THREAD_LEVEL=MPI_THREAD_MULTIPLE
// RUN: name=vcis ranks=4 on=ib layout=cliques needs=per-vci MPIR_CVAR_CH4_NUM_VCIS=3
//      MPIR_CVAR_DEFAULT_THREAD_LEVEL=MPI_THREAD_MULTIPLE
#include "check.h"

#include <pthread.h>

enum { THREADS = 4, ROUNDS = 60, WAYS = 6, LARGE = 5000, CANCELS = 40 };

// Two threads share each.
static MPI_Comm comms[THREADS / 2];
static MPI_Datatype derived;

// Each side picks its way by itself. A wildcard can match only the partner, by the tag.
static void exchange(int way, const int* out, int* in, int count, int partner, int tag,
                     MPI_Comm comm) {
    MPI_Request requests[2];
    MPI_Status statuses[2] = {0};
    MPI_Datatype type = way == 0 ? derived : MPI_INT;
    int done = 0;
    if (way <= 1) {
        MPI_Irecv(in, count, type, way == 0 ? partner : MPI_ANY_SOURCE, tag, comm, &requests[0]);
        MPI_Isend(out, count, type, partner, tag, comm, &requests[1]);
        MPI_Waitall(2, requests, statuses);
    } else if (way == 2) {
        MPI_Sendrecv(out, count, type, partner, tag, in, count, type, partner, tag, comm, statuses);
    } else if (way == 3) {
        MPI_Recv_init(in, count, type, partner, tag, comm, &requests[0]);
        MPI_Send_init(out, count, type, partner, tag, comm, &requests[1]);
        MPI_Startall(2, requests);
        while (!done) {
            MPI_Test(&requests[0], &done, statuses);
        }
        MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
        MPI_Request_free(&requests[0]);
        MPI_Request_free(&requests[1]);
    } else {
        MPI_Isend(out, count, type, partner, tag, comm, &requests[1]);
        while (way == 4 && !done) {
            MPI_Iprobe(partner, tag, comm, &done, MPI_STATUS_IGNORE);
        }
        MPI_Recv(in, count, type, MPI_ANY_SOURCE, tag, comm, statuses);
        MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    }
    CHECK(statuses[0].MPI_SOURCE == partner && statuses[0].MPI_TAG == tag);
    CHECK_EQ(received_count(statuses, MPI_INT), count);
}

static void* talk(void* argument) {
    const int thread = (int)(intptr_t)argument;
    int out[LARGE], in[LARGE];
    for (int round = 0; round < ROUNDS; round++) {
        const int partner = rank ^ (1 + round % (ranks - 1));
        const int tag = round * THREADS + thread;
        const int count = round % 5 == 4 ? LARGE : 2;
        fill(out, count * sizeof(int), tag * ranks + rank);
        exchange((int)(hash(tag * ranks + rank) % WAYS), out, in, count, partner, tag,
                 comms[thread / 2]);
        CHECK_PATTERN(in, count * sizeof(int), tag * ranks + partner);
    }
    return NULL;
}

static void* wait_for_cancellation(void* request) {
    MPI_Status status;
    int cancelled = 0;
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    CHECK(cancelled);
    return NULL;
}

static void cancel_under_a_waiter(int source) {
    int word;
    MPI_Request request;
    pthread_t waiter;
    MPI_Irecv(&word, 1, MPI_INT, source, ROUNDS * THREADS, comms[0], &request);
    MPI_Request copy = request;
    CHECK_EQ(pthread_create(&waiter, NULL, wait_for_cancellation, &request), 0);
    sched_yield();
    MPI_Cancel(&copy);
    pthread_join(waiter, NULL);
}

int main(void) {
    test_start(2);
    int level;
    MPI_Query_thread(&level);
    CHECK_EQ(level, MPI_THREAD_MULTIPLE);
    MPI_Type_contiguous(1, MPI_INT, &derived);
    MPI_Type_commit(&derived);
    for (int i = 0; i < LENGTH(comms); i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    }
    mark_counters();
    pthread_t threads[THREADS];
    for (intptr_t i = 0; i < THREADS; i++) {
        CHECK_EQ(pthread_create(&threads[i], NULL, talk, (void*)i), 0);  // NOLINT(*-int-to-ptr)
    }
    for (int i = 0; i < CANCELS; i++) {
        cancel_under_a_waiter(i % 2 == 0 ? rank ^ 1 : MPI_ANY_SOURCE);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    if (!on_ch3()) {
        CHECK_COUNTED_AT_LEAST("shortcuts", THREADS * ROUNDS);
    }
    for (int i = 0; i < LENGTH(comms); i++) {
        MPI_Comm_free(&comms[i]);
    }
    MPI_Type_free(&derived);
    return test_end();
}
