// Threads on different communicators or windows use different VCIs, each with its own queue pairs
// and completion queue. There are more threads than VCIs, so some share one.
//
// RUN: on=ib,adversarial ours needs=per-vci cflags=-rdynamic
//      MPIR_CVAR_CH4_NUM_VCIS=4 args=messages
// RUN: name=windows on=ib,adversarial ours needs=per-vci cflags=-rdynamic
//      MPIR_CVAR_CH4_NUM_VCIS=4 args=windows
// RUN: name=am on=ib ours needs=per-vci cflags=-rdynamic
//      MPIR_CVAR_CH4_NUM_VCIS=4 args=messages MPIR_CVAR_CH4_IB_RMA_MODE=am
// RUN: name=one on=ib ours needs=per-vci cflags=-rdynamic
//      MPIR_CVAR_CH4_NUM_VCIS=1 args=messages
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdatomic.h>

#include "check.h"
#include "next.h"

enum { THREADS = 6, ROUNDS = 20, LARGE = 100 * KIB, MOST_QUEUE_PAIRS = 64, MOST_PASSES = 5 };

static MPI_Comm comms[THREADS];
static MPI_Win windows[THREADS];
static int passes; /* of ROUNDS each, that have ended */

static struct ibv_cq* completion_queues[MOST_QUEUE_PAIRS]; /* of each RC queue pair */
static atomic_int queue_pairs;

/* Every queue pair comes by here, however it was made. */
int ibv_modify_qp(struct ibv_qp* qp, struct ibv_qp_attr* attr, int attr_mask) {
    if (qp->qp_type == IBV_QPT_RC && attr->qp_state == IBV_QPS_INIT) {
        const int index = queue_pairs++;
        CHECK(index < MOST_QUEUE_PAIRS);
        completion_queues[index] = qp->send_cq;
    }
    return NEXT(ibv_modify_qp)(qp, attr, attr_mask);
}

/* Before the end, only that of the direct path's self-test goes. It is the first. */
int ibv_destroy_qp(struct ibv_qp* qp) {
    queue_pairs -= qp->qp_type == IBV_QPT_RC;
    return NEXT(ibv_destroy_qp)(qp);
}

static int completion_queues_in_use(void) {
    int distinct = 0;
    for (int i = 0; i < queue_pairs; i++) {
        int first = 0;
        while (completion_queues[first] != completion_queues[i]) {
            first++;
        }
        distinct += first == i;
    }
    return distinct;
}

static void* exchange_messages(void* argument) {
    const MPI_Comm* comm = argument;
    const int thread = (int)(comm - comms);
    char* sent = allocate(LARGE);
    char* received = allocate(LARGE);
    for (int round = 0; round < ROUNDS; round++) {
        const int bytes = round % 2 ? LARGE : 100;
        const int seed = 2 * (thread * ROUNDS + round);
        fill(sent, bytes, seed + rank);
        MPI_Sendrecv(sent, bytes, MPI_BYTE, 1 - rank, 0, received, bytes, MPI_BYTE,
                     round % 3 ? 1 - rank : MPI_ANY_SOURCE, 0, *comm, MPI_STATUS_IGNORE);
        CHECK_PATTERN(received, bytes, seed + 1 - rank);
        int sum = seed + rank;
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, *comm);
        CHECK_EQ(sum, 2 * seed + 1);
    }
    free(sent);
    free(received);
    return NULL;
}

static void* access_window(void* argument) {
    const int thread = (int)((MPI_Comm*)argument - comms);
    char* data = allocate(LARGE);
    for (int round = 0; round < ROUNDS; round++) {
        const int seed = 2 * (thread * ROUNDS + round) + rank;
        const long one = 1;
        long before;
        fill(data, LARGE, seed);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1 - rank, 0, windows[thread]);
        MPI_Put(data, LARGE, MPI_BYTE, 1 - rank, sizeof one, LARGE, MPI_BYTE, windows[thread]);
        MPI_Fetch_and_op(&one, &before, MPI_LONG, 1 - rank, 0, MPI_SUM, windows[thread]);
        MPI_Win_flush(1 - rank, windows[thread]);
        MPI_Get(erase(data, LARGE), LARGE, MPI_BYTE, 1 - rank, sizeof one, LARGE, MPI_BYTE,
                windows[thread]);
        MPI_Win_unlock(1 - rank, windows[thread]);
        CHECK_EQ(before, 1L * passes * ROUNDS + round);
        CHECK_PATTERN(data, LARGE, seed);
    }
    free(data);
    return NULL;
}

static void run_threads(void* (*work)(void*)) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        CHECK_EQ(pthread_create(&threads[i], NULL, work, &comms[i]), 0);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

/* With DC, a VCI gets an RC queue pair only once it has been busy enough within one second. */
static void run_until_connected(void* (*work)(void*), int queues) {
    for (int lacks_some = true; lacks_some && passes < MOST_PASSES; passes++) {
        run_threads(work);
        lacks_some = has_used_dc() && completion_queues_in_use() < queues;
        MPI_Allreduce(MPI_IN_PLACE, &lacks_some, 1, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
    }
}

static void check_messages(int vcis) {
    for (int i = 0; i < THREADS; i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    }
    run_until_connected(exchange_messages, vcis);
    CHECK_COUNTED_WITHIN("connections", has_used_dc() ? 0 : vcis, vcis);
    CHECK_EQ(completion_queues_in_use(), vcis);
    for (int i = 0; i < THREADS; i++) {
        MPI_Comm_free(&comms[i]);
    }
}

static void check_windows(int vcis) {
    for (int i = 0; i < THREADS; i++) {
        long* counter;
        MPI_Win_allocate(sizeof(long) + LARGE, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &counter,
                         &windows[i]);
        *counter = 0;
    }
    MPI_Barrier(MPI_COMM_WORLD);
    run_until_connected(access_window, vcis + 1);
    /* Each VCI has one for messages and one to the peer's service VCI, and the service VCI has
     * one from each of the peer's. Two more are the loop on which the adapter's atomics are tried.
     */
    CHECK_COUNTED_WITHIN("connections", has_used_dc() ? 0 : 3L * vcis + 2, 3L * vcis + 2);
    CHECK_EQ(completion_queues_in_use(), vcis + 1);
    CHECK_COUNTED("put_rdma", 1L * passes * THREADS * ROUNDS);
    CHECK_COUNTED("rma_am_fallback", 0);
    for (int i = 0; i < THREADS; i++) {
        MPI_Win_free(&windows[i]);
    }
}

int main(int argc, char** argv) {
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    CHECK_EQ(provided, MPI_THREAD_MULTIPLE);
    MPI_T_init_thread(MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    find_counters(); /* unmarked, so that they count from the start */
    const char* vcis = getenv("MPIR_CVAR_CH4_NUM_VCIS");
    CHECK(argc == 2 && vcis != NULL);
    (strcmp(argv[1], "windows") == 0 ? check_windows : check_messages)((int)strtol(vcis, NULL, 10));
    return test_end();
}
