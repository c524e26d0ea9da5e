// Jobs with far more peers than a rank may have queue pairs. The arguments are the traffic, that
// limit, and whether it is met by closing connections or by DC.
//
// RUN: name=alltoall ranks=32 on=ib except=connectx softhca='--max-qp 8' args='alltoall 8 closing'
//      ours timeout=180 MPIR_CVAR_CH4_NUM_VCIS=1
// RUN: name=alltoall-dc ranks=32 on=connectx softhca='--max-qp 8' args='alltoall 8 dc'
//      ours timeout=180 MPIR_CVAR_CH4_NUM_VCIS=1
// RUN: name=alltoall-no-dc ranks=10 on=connectx,connectx-adversarial softhca='--max-qp 8 --no-dc'
//      args='alltoall 8 closing' ours MPIR_CVAR_CH4_NUM_VCIS=1
// RUN: name=alltoall-least ranks=6 on=adversarial except=connectx args='alltoall 5 closing'
//      ours MPIR_CVAR_CH4_NUM_VCIS=1 MPIR_CVAR_CH4_IB_RMA_MAX_QUEUE_PAIRS=5
// RUN: name=alltoall-guest ranks=6 on=rxe args='alltoall 9 closing'
//      ours MPIR_CVAR_CH4_NUM_VCIS=1 MPIR_CVAR_CH4_IB_RMA_MAX_QUEUE_PAIRS=9
//
// RUN: name=rma ranks=32 on=ib except=connectx softhca='--max-qp 8' args='rma 8 closing'
//      ours timeout=180 MPIR_CVAR_CH4_NUM_VCIS=1
// RUN: name=rma-dc ranks=32 on=connectx softhca='--max-qp 8' args='rma 8 dc'
//      ours timeout=180 MPIR_CVAR_CH4_NUM_VCIS=1
// RUN: name=rma-guest ranks=6 on=rxe args='rma 9 closing' full
//      ours MPIR_CVAR_CH4_NUM_VCIS=1 MPIR_CVAR_CH4_IB_RMA_MAX_QUEUE_PAIRS=9
//
// RUN: name=threads ranks=8 on=ib except=connectx softhca='--max-qp 8' args='threads 8 closing'
//      ours needs=per-vci MPIR_CVAR_CH4_NUM_VCIS=2
// RUN: name=threads-dc ranks=8 on=connectx softhca='--max-qp 8' args='threads 8 dc'
//      ours needs=per-vci MPIR_CVAR_CH4_NUM_VCIS=2
// RUN: name=threads-32 ranks=32 on=ib except=connectx softhca='--max-qp 8' full timeout=600
//      args='threads 8 closing' ours needs=per-vci MPIR_CVAR_CH4_NUM_VCIS=2
// RUN: name=threads-32-dc ranks=32 on=connectx softhca='--max-qp 8' full timeout=600
//      args='threads 8 dc' ours needs=per-vci MPIR_CVAR_CH4_NUM_VCIS=2
// RUN: name=threads-guest ranks=6 on=rxe args='threads 13 closing' full
//      ours needs=per-vci MPIR_CVAR_CH4_NUM_VCIS=2 MPIR_CVAR_CH4_IB_RMA_MAX_QUEUE_PAIRS=13
//
// RUN: name=rails ranks=6 on=ib except=connectx softhca='--adapters 2' args='rails 7 closing' ours
//      MPIR_CVAR_CH4_NUM_VCIS=1 MPIR_CVAR_CH4_IB_RMA_RAILS=2 MPIR_CVAR_CH4_IB_RMA_MAX_QUEUE_PAIRS=7
// RUN: name=rails-dc ranks=6 on=connectx softhca='--adapters 2' args='rails 7 dc' ours
//      MPIR_CVAR_CH4_NUM_VCIS=1 MPIR_CVAR_CH4_IB_RMA_RAILS=2 MPIR_CVAR_CH4_IB_RMA_MAX_QUEUE_PAIRS=7
// RUN: name=turns-dc ranks=8 on=connectx softhca='--max-qp 8' args='turns 8 dc'
//      ours MPIR_CVAR_CH4_NUM_VCIS=1
//
// RUN: name=small-adapter on=ib softhca='--max-qp 4' ours MPIR_CVAR_CH4_NUM_VCIS=1 fails
//      expect='needs at least 5 queue pairs .* the adapter has 4. Lower MPIR_CVAR_CH4_NUM_VCIS'
// RUN: name=low-setting on=ib ours MPIR_CVAR_CH4_NUM_VCIS=1 MPIR_CVAR_CH4_IB_RMA_MAX_QUEUE_PAIRS=4
//      fails expect='needs at least 5 queue pairs .*_MAX_QUEUE_PAIRS is 4. Raise that'
// RUN: name=low-guest on=rxe ours MPIR_CVAR_CH4_NUM_VCIS=1 MPIR_CVAR_CH4_IB_RMA_MAX_QUEUE_PAIRS=8
//      full fails expect='needs at least 9 queue pairs .*_MAX_QUEUE_PAIRS is 8. Raise that'
#define _GNU_SOURCE
#include <pthread.h>
#include <unistd.h>

#include "adapter_counts.h"

static void alltoall(MPI_Comm comm, size_t bytes, uint64_t seed) {
    char* out = allocate(bytes * ranks);
    char* in = allocate(bytes * ranks);
    for (int peer = 0; peer < ranks; peer++) {
        fill(out + peer * bytes, bytes, (seed * ranks + rank) * ranks + peer);
    }
    MPI_Alltoall(out, (int)bytes, MPI_BYTE, in, (int)bytes, MPI_BYTE, comm);
    for (int peer = 0; peer < ranks; peer++) {
        CHECK_PATTERN(in + peer * bytes, bytes, (seed * ranks + peer) * ranks + rank);
    }
    free(out);
    free(in);
}

/* More packets than a first window, to all peers at once, so that closing cuts into them. */
static void check_order(MPI_Comm comm) {
    enum { EACH = 6 };
    static const int numbers[EACH] = {0, 1, 2, 3, 4, 5};
    int* next = calloc(ranks, sizeof *next);
    MPI_Request* sends = allocate(sizeof *sends * EACH * ranks);
    for (int i = 0; i < EACH * ranks; i++) {
        MPI_Isend(&numbers[i / ranks], 1, MPI_INT, (rank + i) % ranks, 0, comm, &sends[i]);
    }
    for (int i = 0; i < EACH * ranks; i++) {
        int number;
        MPI_Status status;
        MPI_Recv(&number, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, &status);
        CHECK_EQ(number, next[status.MPI_SOURCE]++);
    }
    MPI_Waitall(EACH * ranks, sends, MPI_STATUSES_IGNORE);
    free(sends);
    free(next);
}

static void* exchange(void* own_comm) {
    const MPI_Comm comm = *(MPI_Comm*)own_comm;
    const size_t sizes[] = {8, 2 * KIB, eager_limit() + 4 * KIB};
    for (int i = 0; i < LENGTH(sizes); i++) {
        alltoall(comm, sizes[i], i);
    }
    check_order(comm);
    return NULL;
}

static void exchange_in_threads(void) {
    MPI_Comm comms[2];
    pthread_t other;
    MPI_Comm_dup(MPI_COMM_WORLD, &comms[0]);
    MPI_Comm_dup(MPI_COMM_WORLD, &comms[1]);
    CHECK_EQ(pthread_create(&other, NULL, exchange, &comms[1]), 0);
    exchange(&comms[0]);
    CHECK_EQ(pthread_join(other, NULL), 0);
    MPI_Comm_free(&comms[0]);
    MPI_Comm_free(&comms[1]);
}

/* Each origin has a cell at each target, and all add to the word before the cells. */
static void access_at_random(void) {
    enum { STEPS = 24, CELL = 2 * KIB, FIRST_CELL = 8 };
    static char out[CELL], in[CELL];
    const int64_t one = 1;
    int64_t* memory;
    MPI_Win window;
    MPI_Win_allocate(FIRST_CELL + (MPI_Aint)CELL * ranks, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &memory,
                     &window);
    *memory = 0;
    MPI_Barrier(MPI_COMM_WORLD);
    int additions = 0;
    for (int step = 0; step < STEPS * ranks; step++) {
        const int target = (int)(hash(step) % ranks);
        additions += target == rank;
        if (step % ranks != rank) {
            continue;
        }
        const int bytes = 1 + (int)(hash(~step) % CELL);
        const MPI_Aint cell = FIRST_CELL + (MPI_Aint)CELL * rank;
        fill(out, bytes, step);
        MPI_Win_lock(step % 3 == 0 ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, target, 0, window);
        MPI_Put(out, bytes, MPI_BYTE, target, cell, bytes, MPI_BYTE, window);
        MPI_Accumulate(&one, 1, MPI_INT64_T, target, 0, 1, MPI_INT64_T, MPI_SUM, window);
        MPI_Win_flush(target, window);
        MPI_Get(in, bytes, MPI_BYTE, target, cell, bytes, MPI_BYTE, window);
        MPI_Win_unlock(target, window);
        CHECK_PATTERN(in, bytes, step);
    }
    MPI_Win_fence(0, window);
    CHECK_EQ(*memory, additions);
    MPI_Win_free(&window);
    CHECK_COUNTED("rma_am_fallback", 0);
}

/* Rank 0 is busy with one peer after another, until an idle one has had to give up its RC queue
 * pair. The tag tells a peer whether to stop. */
static void take_turns(void) {
    enum { BURST = 40 };
    MPI_Status status = {0};
    for (int turn = 0; rank == 0 && counted("connections_closed") == 0; turn++) {
        for (int i = 0, peer = 1 + turn % (ranks - 1); i < BURST; i++) {
            int echo;
            MPI_Sendrecv(&i, 1, MPI_INT, peer, 0, &echo, 1, MPI_INT, peer, 0, MPI_COMM_WORLD,
                         &status);
            CHECK_EQ(echo, i);
        }
        usleep(250000);
    }
    for (int peer = 1; rank == 0 && peer < ranks; peer++) {
        MPI_Send(NULL, 0, MPI_INT, peer, 1, MPI_COMM_WORLD);
    }
    for (int number; rank != 0;) {
        MPI_Recv(&number, 1, MPI_INT, 0, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        if (status.MPI_TAG != 0) {
            break;
        }
        MPI_Send(&number, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    }
}

int main(int argc, char** argv) {
    const char* traffic = argc == 4 ? argv[1] : "";
    const int level = strcmp(traffic, "threads") == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    int provided;
    MPI_Init_thread(NULL, NULL, level, &provided);
    CHECK(argc == 4 && provided >= level);
    MPI_T_init_thread(level, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    find_counters();
    mark_counters();

    if (level == MPI_THREAD_MULTIPLE) {
        exchange_in_threads();
    } else if (strcmp(traffic, "rma") == 0) {
        access_at_random();
    } else if (strcmp(traffic, "turns") == 0) {
        take_turns();
    } else if (strcmp(traffic, "rails") == 0) {
        alltoall(MPI_COMM_WORLD, MIB, 0);
        alltoall(MPI_COMM_WORLD, MIB, 1);
        CHECK_COUNTED("rail_transfers", 2 * (ranks - 1));
        CHECK_COUNTED("rail_fallbacks", 0);
        CHECK_COUNTED_AT_LEAST("connections_closed", 1);
    } else {
        exchange(&(MPI_Comm){MPI_COMM_WORLD});
        CHECK_COUNTED_AT_LEAST("send_rendezvous", ranks - 1);
    }
    if (strcmp(argv[3], "dc") == 0) {
        CHECK(sum_over_ranks(counted("dc_requests")) >= ranks);
    } else {
        CHECK_COUNTED("dc_requests", 0);
        CHECK(sum_over_ranks(counted("connections_closed")) >= ranks);
    }
    CHECK_COUNTED("peers_lost", 0);
    CHECK(adapter_count("softhca_peak_queue_pairs") <= strtol(argv[2], NULL, 10));
    return test_end();
}
