// Large transfers are divided evenly over the adapters, and stay in order with what follows them.
//
// RUN: on=ib,adversarial softhca='--adapters 2' args=2 ours needs=ch4
// RUN: name=three on=roce softhca='--adapters 3' args=3 ours needs=ch4
// RUN: name=one-allowed on=ib softhca='--adapters 2' MPIR_CVAR_CH4_IB_RMA_RAILS=1 args=1 ours
//      needs=ch4
// RUN: name=two-fabrics on=ib softhca='--adapters 4 --subnet 0,1,0,1 --default-prefix' args=4 ours
//      needs=ch4 MPIR_CVAR_CH4_IB_RMA_RAILS=4
// RUN: name=second-cut on=ib softhca='--adapters 2 --fault none,cut@2' args=failing ours needs=ch4
//      under='env MPI_LOCALRANKID=0' except=connectx
//      MPIR_CVAR_CH4_IB_RMA_PEER_TIMEOUT=1 expect='injected fault' reject='ib-rma: '
// RUN: name=cut-after-self-test on=connectx softhca='--adapters 2 --fault none,cut@6' args=failing
//      ours needs=ch4 under='env MPI_LOCALRANKID=0'
//      MPIR_CVAR_CH4_IB_RMA_PEER_TIMEOUT=1 expect='injected fault' reject='ib-rma: '
#include "check.h"

enum { BYTES = MIB + 24, WORDS = BYTES / 8, ROUNDS = 4, SMALL = 64 * KIB };

static int rails; /* 0 if one of them fails */
static char *data, *copy;

/* Of `transfers` that this rank drove, each further rail had its share, to within a cache line. */
static void check_shares(long long transfers) {
    if (rails != 0) {
        const long long further = (rails - 1) * transfers;
        CHECK_COUNTED("rail_transfers", rails > 1 ? transfers : 0);
        CHECK_COUNTED_WITHIN("rail_bytes", further * (BYTES / rails - 64),
                             further * (BYTES / rails));
        CHECK_COUNTED("rail_fallbacks", 0);
    }
}

static void check_messages(int bytes) {
    describe("messages of %d bytes", bytes);
    mark_counters();
    for (int round = 0; round < ROUNDS; round++) {
        fill(data, bytes, round * 2 + rank);
        MPI_Sendrecv(data, bytes, MPI_BYTE, 1 - rank, 0, copy, bytes, MPI_BYTE, 1 - rank, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_PATTERN(copy, bytes, round * 2 + 1 - rank);
    }
    check_shares(bytes == BYTES ? ROUNDS : 0);
}

/* The target looks at its memory as soon as each kind of synchronisation allows. */
static void check_puts_and_gets(MPI_Win win, const char* base) {
    MPI_Group world, other;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_excl(world, 1, &rank, &other);
    mark_counters();
    for (int round = 0; round < 3 * ROUNDS; round++) {
        describe("put, round %d", round);
        fill(data, BYTES, round * 2 + rank);
        if (round % 3 == 0) {
            MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
            MPI_Put(data, BYTES, MPI_BYTE, 1 - rank, 0, BYTES, MPI_BYTE, win);
            MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
        } else if (round % 3 == 1) {
            MPI_Win_post(other, 0, win);
            MPI_Win_start(other, 0, win);
            MPI_Put(data, BYTES, MPI_BYTE, 1 - rank, 0, BYTES, MPI_BYTE, win);
            MPI_Win_complete(win);
            MPI_Win_wait(win);
        } else {
            MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1 - rank, 0, win);
            MPI_Put(data, BYTES, MPI_BYTE, 1 - rank, 0, BYTES, MPI_BYTE, win);
            MPI_Win_unlock(1 - rank, win);
            MPI_Barrier(MPI_COMM_WORLD);
        }
        CHECK_PATTERN(base, BYTES, round * 2 + 1 - rank);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    check_shares(3LL * ROUNDS);

    describe("get");
    mark_counters();
    MPI_Win_lock(MPI_LOCK_SHARED, 1 - rank, 0, win);
    MPI_Get(erase(copy, BYTES), BYTES, MPI_BYTE, 1 - rank, 0, BYTES, MPI_BYTE, win);
    MPI_Win_unlock(1 - rank, win);
    CHECK_EQ(memcmp(copy, data, BYTES), 0);
    check_shares(1);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Group_free(&other);
    MPI_Group_free(&world);
}

/* Whoever gets the lock next must see all of the last holder's put. */
static void check_exclusion(MPI_Win win) {
    describe("exclusion");
    for (int round = 0; round < ROUNDS; round++) {
        memset(data, round * 2 + rank, BYTES);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Get(copy, BYTES, MPI_BYTE, 0, 0, BYTES, MPI_BYTE, win);
        MPI_Win_flush(0, win);
        MPI_Put(data, BYTES, MPI_BYTE, 0, 0, BYTES, MPI_BYTE, win);
        MPI_Win_unlock(0, win);
        CHECK(round == 0 || memcmp(copy, copy + 1, BYTES - 1) == 0);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

/* The last word is the one that a striped transfer would send by another adapter. */
static void check_accumulates(MPI_Win win) {
    double* words = (double*)data;
    const double one = 1;
    double last;
    describe("accumulates");
    MPI_Win_lock_all(0, win);
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < WORDS; i++) {
            words[i] = round;
        }
        MPI_Accumulate(words, WORDS, MPI_DOUBLE, 1 - rank, 0, WORDS, MPI_DOUBLE, MPI_REPLACE, win);
        MPI_Fetch_and_op(&one, &last, MPI_DOUBLE, 1 - rank, BYTES - 8, MPI_SUM, win);
        MPI_Win_flush(1 - rank, win);
        CHECK(last == round);
    }
    MPI_Win_unlock_all(win);
}

int main(int argc, char** argv) {
    CHECK_EQ(argc, 2);
    rails = (int)strtol(argv[1], NULL, 10);
    test_start(2);
    data = allocate(BYTES);
    copy = allocate(BYTES);
    check_messages(SMALL);
    check_messages(BYTES);
    CHECK_COUNTED_AT_LEAST("rail_fallbacks", rails == 0);

    MPI_Win win;
    char* base;
    MPI_Win_allocate(BYTES, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win);
    check_puts_and_gets(win, base);
    check_exclusion(win);
    check_accumulates(win);
    MPI_Win_free(&win);
    free(data);
    free(copy);
    return test_end();
}
