// What a job costs as it grows: connections, pinned memory, heap and idle polls. It checks the
// formula of docs/memory.md without DC, and prints its figures. The direct mlx5 path has no poll to
// count.
//
// RUN: name=silent ranks=4 cflags=-rdynamic on=ib,rxe args=silent ours MPIR_CVAR_CH4_NUM_VCIS=1
// RUN: name=other-buffers cflags=-rdynamic on=ib args=silent ours MPIR_CVAR_CH4_NUM_VCIS=1
//      MPIR_CVAR_CH4_IB_RMA_EAGER_LIMIT=16384 MPIR_CVAR_CH4_IB_RMA_RECEIVE_BUFFERS=100
// RUN: ranks=12 cflags=-rdynamic on=ib ours expect=heap MPIR_CVAR_CH4_NUM_VCIS=1
//      except=connectx
// RUN: name=silent-128 ranks=128 cflags=-rdynamic on=ib args=silent ours full timeout=600
//      MPIR_CVAR_CH4_NUM_VCIS=1
// RUN: name=128 ranks=128 cflags=-rdynamic on=ib ours full timeout=900 expect=heap
//      except=connectx MPIR_CVAR_CH4_NUM_VCIS=1
// RUN: name=alltoall ranks=64 cflags=-rdynamic on=ib args=alltoall ours full timeout=900
//      MPIR_CVAR_CH4_NUM_VCIS=1
#define _GNU_SOURCE
#include <unistd.h>

#include "check.h"
#include "footprint.h"

enum { PAGE = 4096, RING = 36 * KIB, MOST_HEAP = 1280, LARGE = 20000 };

/* Since the process began: a peer may connect before MPI_Init has returned. */
static void count_from_the_start(void) {
    for (int i = 0; i < counter_count; i++) {
        counters[i].mark = 0;
    }
}

/* Sleeps, so that many ranks can wait on few cores. */
static void receive_idly(int source) {
    for (int arrived = 0, nap = 50;; nap += nap < 20000 ? nap / 4 : 0) {
        MPI_Iprobe(source, TURN_TAG, MPI_COMM_WORLD, &arrived, MPI_STATUS_IGNORE);
        if (arrived) {
            await_turn(source);
            return;
        }
        usleep(nap);
    }
}

/* A token goes round from rank 0. After two laps every rank has come to the first. */
static void lap(void) {
    if (rank == 0) {
        give_turn(1);
    }
    receive_idly((rank + ranks - 1) % ranks);
    if (rank != 0) {
        give_turn((rank + 1) % ranks);
    }
}

static void greet(int other) {
    if (rank == 0) {
        give_turn(other);
        receive_idly(other);
    } else if (rank == other) {
        receive_idly(0);
        give_turn(0);
    }
}

static long long whole_pages(long long bytes) {
    return (bytes + PAGE - 1) / PAGE * PAGE;
}

static long long pinned_by_formula(void) {
    const char* set = getenv(CVAR("RECEIVE_BUFFERS"));
    const long long receives = set != NULL ? strtol(set, NULL, 10) : 256;
    const long long buffer = eager_limit() + 64;
    return whole_pages(receives * buffer) + whole_pages(64 * buffer) + 740LL * KIB;
}

/* With the driver's queues. It is 0 on softhca. */
static long long pinned_by_kernel(void) {
    char line[200];
    long long kibibytes = -1;
    FILE* status = fopen("/proc/self/status", "r");
    CHECK(status != NULL);
    while (fgets(line, sizeof line, status) != NULL) {
        kibibytes = strncmp(line, "VmPin:", 6) == 0 ? strtoll(line + 6, NULL, 10) : kibibytes;
    }
    fclose(status);
    CHECK(kibibytes >= 0);
    return kibibytes * KIB;
}

static void stay_silent(void) {
    CHECK_COUNTED("connections", ranks > 2 ? 2 : 1); /* its neighbours */
    CHECK_EQ(registered_bytes, pinned_by_formula());
    CHECK(registered_bytes <= 6LL * MIB && pinned_by_kernel() <= 6LL * MIB);
}

static int ascending(const void* left, const void* right) {
    return *(const int*)left - *(const int*)right;
}

/* Queues that idle calls poll. It is a median, since the service thread may be holding one when its
 * turn comes, and a late handshake adds a poll. */
static long long idle_cost(void) {
    enum { CALLS = 64, TRIALS = 15 };
    int polls[TRIALS];
    for (int trial = 0, arrived; trial < TRIALS; trial++) {
        const long long before = polls_by_this_thread;
        for (int call = 0; call < CALLS; call++) {
            MPI_Iprobe(1, 0, MPI_COMM_WORLD, &arrived, MPI_STATUS_IGNORE);
        }
        polls[trial] = (int)(polls_by_this_thread - before);
        usleep(2000);
    }
    qsort(polls, TRIALS, sizeof polls[0], ascending);
    CHECK(polls[TRIALS / 2] >= CALLS);
    return polls[TRIALS / 2];
}

/* Returns the most that any rank has. */
static long long use_collectives(void) {
    int sum = rank, levels = 0;
    while (1 << levels < ranks) {
        levels++;
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK_EQ(sum, ranks * (ranks - 1) / 2);
    lap();
    long long used = rank != 0 ? counted("connections") : 0;
    /* Its neighbours, rank 0, and at each level two partners in the barrier and one in the sum. */
    CHECK(used <= 3 + 3 * levels);
    MPI_Allreduce(MPI_IN_PLACE, &used, 1, MPI_LONG_LONG, MPI_MAX, MPI_COMM_WORLD);
    return used;
}

/* All send before rank 0 receives any: more than its receive queue holds, and then a large one. */
static void incast(void) {
    enum { MESSAGES = 40 };
    static char data[LARGE];
    for (int source = 1; source < ranks; source++) {
        for (int message = 0; message <= MESSAGES; message++) {
            const int bytes = message < MESSAGES ? 200 : LARGE, seed = source * 100 + message;
            if (rank == source) {
                fill(data, bytes, seed);
                MPI_Send(data, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
            } else if (rank == 0) {
                MPI_Recv(data, bytes, MPI_BYTE, source, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
                CHECK_PATTERN(data, bytes, seed);
            }
        }
    }
}

/* A ring is used again, so only bounds on their number are known. */
static bool is_growth_by_formula(long long bytes) {
    const long long granted = counted("ring_promotions");
    const long long slab = whole_pages(64LL * (eager_limit() + 64));
    bytes -= counted("rendezvous_staged") > 0 ? 32 * KIB : 0; /* the power of two above LARGE */
    for (long long rings = granted > 0; rings <= granted && rings <= 16; rings++) {
        const long long rest = bytes - (rings + counted("coll_slot_grants")) * RING;
        if (rest >= 0 && rest % slab == 0 && rest / slab < 32) {
            return true;
        }
    }
    return false;
}

static void grow(void) {
    greet(1);
    const long long cost_with_one = rank == 0 ? idle_cost() : 0;

    describe("a ring");
    lap();
    CHECK_COUNTED("connections", 2);
    lap();

    describe("rank 0 meets all");
    greet(2); /* the first to come after a pause brings what is allocated once */
    const long long heap_before = own_heap();
    for (int other = 3; other < ranks - 1; other++) {
        greet(other);
    }
    const long long heap_for_peer = (own_heap() - heap_before) / (ranks - 4);
    if (rank == 0) {
        CHECK_COUNTED("connections", ranks - 1);
        describe("%lld bytes for a peer", heap_for_peer);
        CHECK(heap_for_peer > 0 && heap_for_peer <= MOST_HEAP);
        /* Six receive buffers for each connection, and up to two slabs of reserve and rounding. */
        const long long added = counted("receive_buffers_added");
        CHECK(added == 0 || 256 + added <= 6 * ranks + 128);
        CHECK_EQ(registered_bytes, pinned_by_formula() + added * (eager_limit() + 64));
        CHECK_EQ(idle_cost(), cost_with_one);
    }
    lap();

    describe("collectives");
    const long long most_connections = use_collectives();

    describe("incast");
    incast();
    if (rank == 0) {
        const long long further = registered_bytes - pinned_by_formula();
        CHECK_COUNTED("rendezvous_read", ranks - 1);
        describe("%lld bytes more are pinned", further);
        CHECK(is_growth_by_formula(further));
        printf("heap for a peer %lld, pinned %lld and then %lld more, connections at most %lld\n",
               heap_for_peer, pinned_by_formula(), further, most_connections);
    }
}

static void exchange_with_all(void) {
    static const int sizes[] = {8, 1000, LARGE};
    for (int size = 0; size < LENGTH(sizes); size++) {
        const size_t bytes = sizes[size];
        char *sent = allocate(bytes * ranks), *received = allocate(bytes * ranks);
        for (int other = 0; other < ranks; other++) {
            fill(sent + other * bytes, bytes, rank * ranks + other);
        }
        MPI_Alltoall(sent, (int)bytes, MPI_BYTE, received, (int)bytes, MPI_BYTE, MPI_COMM_WORLD);
        for (int other = 0; other < ranks; other++) {
            CHECK_PATTERN(received + other * bytes, bytes, other * ranks + rank);
        }
        free(sent);
        free(received);
    }
    CHECK_COUNTED("connections", ranks - 1);
}

int main(int argc, char** argv) {
    /* A rank that has waited long for a peer connects to it, and the cache pins what it likes. */
    setenv(CVAR("PROBE_INTERVAL"), "0", 1);
    setenv(CVAR("DC"), "0", 1);
    setenv(CVAR("REG_CACHE"), argc > 1 ? "1" : "0", 1);
    test_start(2);
    count_from_the_start();
    if (argc == 1) {
        grow();
    } else if (strcmp(argv[1], "silent") == 0) {
        stay_silent();
    } else {
        exchange_with_all();
    }
    return test_end();
}
