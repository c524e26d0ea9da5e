// Partitioned sends from rank 0 to rank 1: each partition moves when it is ready, however the two
// ends divide the data.
//
// RUN: ours needs=ch4
// RUN: name=no-eager on=ib ours needs=ch4 MPIR_CVAR_CH4_IB_RMA_EAGER_LIMIT=0
// RUN: name=vcis on=ib,adversarial ours needs=per-vci MPIR_CVAR_CH4_NUM_VCIS=3
//
// These are left to MPICH.
// RUN: name=am on=ib needs=ch4 MPIR_CVAR_CH4_IB_RMA_MODE=am args=generic
// RUN: name=one-node on=ib layout=node ours needs=ch4
#include <malloc.h>
#include <pthread.h>

#include "absence.h"

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it knows no persistent requests */
enum { BYTES = 2 * MIB, TAG = 5, THREADS = 4, MANY = 300000 };
static char buffer[2 * BYTES], pattern[BYTES];
static bool is_native;
static MPI_Comm comm;

static MPI_Request open_typed(void* data, int partitions, int count, MPI_Datatype type) {
    MPI_Request request;
    CHECK_EQ(
        rank == 0
            ? MPI_Psend_init(data, partitions, count, type, 1, TAG, comm, MPI_INFO_NULL, &request)
            : MPI_Precv_init(data, partitions, count, type, 0, TAG, comm, MPI_INFO_NULL, &request),
        MPI_SUCCESS);
    return request;
}

static MPI_Request open_bytes(int bytes, int sent_parts, int received_parts) {
    const int partitions = rank == 0 ? sent_parts : received_parts;
    return open_typed(buffer, partitions, bytes / partitions, MPI_BYTE);
}

static void start(MPI_Request* request, int bytes, int seed) {
    erase(buffer, bytes + 1);
    fill(rank == 0 ? buffer : pattern, bytes, seed);
    mark_counters();
    CHECK_EQ(MPI_Start(request), MPI_SUCCESS);
}

static void finish(MPI_Request* request, int bytes) {
    MPI_Status status;
    CHECK_EQ(MPI_Wait(request, &status), MPI_SUCCESS);
    if (rank == 1) {
        CHECK(memcmp(buffer, pattern, bytes) == 0);
        CHECK_UNTOUCHED(buffer + bytes, 1);
        CHECK(status.MPI_SOURCE == 0 && status.MPI_TAG == TAG);
        CHECK_EQ(received_count(&status, MPI_BYTE), bytes);
    }
}

static void check_sent(int partitions, int messages) {
    if (is_native) {
        CHECK_COUNTED("partitions_sent", rank == 0 ? partitions : 0);
        CHECK_COUNTED("partition_messages", rank == 0 ? messages : 0);
        CHECK_COUNTED("am_sent", 0);
    } else {
        CHECK_COUNTED("partitions_sent", 0);
    }
}

static bool has_arrived(MPI_Request request, int partition) {
    int flag;
    CHECK_EQ(MPI_Parrived(request, partition, &flag), MPI_SUCCESS);
    return flag;
}

static void await_bytes(MPI_Request request, int partition, int bytes) {
    while (!has_arrived(request, partition)) {
    }
    CHECK(memcmp(buffer + partition * bytes, pattern + partition * bytes, bytes) == 0);
}

/* The sender waits for nothing between its rounds, and cuts each one differently. */
static void check_divisions(int bytes, int sent_parts, int received_parts) {
    MPI_Request request = open_bytes(bytes, sent_parts, received_parts);
    for (int round = 0; round < 6; round++) {
        describe("%d bytes from %d parts to %d, round %d", bytes, sent_parts, received_parts,
                 round);
        start(&request, bytes, round);
        for (int end = sent_parts; rank == 0 && end > 0;) {
            const int low = round == 0 ? end - 1 : (int)(hash(round * 1000 + end) % end);
            MPI_Pready_range(low, end - 1, request);
            end = low;
        }
        for (int part = 0; rank == 1 && round % 2 == 0 && part < received_parts; part++) {
            await_bytes(request, part, bytes / received_parts);
        }
        finish(&request, bytes);
        if (round == 0) {
            check_sent(sent_parts, bytes != 0 ? sent_parts : 1);
        }
    }
    MPI_Request_free(&request);
}

/* Of the receiver's three, the sender's second of two holds the last and half of the middle one. */
static void check_early_arrival(int bytes) {
    MPI_Request request = open_bytes(bytes, 2, 3);
    for (int round = 0; round < 2; round++) {
        describe("half of %d bytes, round %d", bytes, round);
        start(&request, bytes, round);
        if (rank == 0) {
            MPI_Pready(1, request);
            stay_away();
            await_turn(1);
            MPI_Pready(0, request);
        } else {
            await_bytes(request, 2, bytes / 3);
            CHECK(!has_arrived(request, 0) && !has_arrived(request, 1));
            CHECK_UNTOUCHED(buffer, bytes / 2);
            recall_partner();
            give_turn(0);
        }
        finish(&request, bytes);
    }
    MPI_Request_free(&request);
}

static void check_merging(int parts, int bytes_each, int messages) {
    static int list[MANY];
    describe("%d partitions of %d bytes at once", parts, bytes_each);
    MPI_Request request = open_bytes(parts * bytes_each, parts, parts);
    for (int part = 0; part < parts; part++) {
        list[part] = part;
    }
    for (int by_list = 0; by_list < 2; by_list++) {
        start(&request, parts * bytes_each, by_list);
        if (rank == 0) {
            by_list ? MPI_Pready_list(parts, list, request)
                    : MPI_Pready_range(0, parts - 1, request);
        }
        finish(&request, parts * bytes_each);
        check_sent(parts, messages);
    }
    MPI_Request_free(&request);
}

static void check_registrations(void) {
    enum { PARTS = 200, EACH = 10000 };
    describe("many long partitions");
    char* data = allocate(PARTS * EACH);
    MPI_Request request = open_typed(data, PARTS, EACH, MPI_BYTE);
    mark_counters();
    MPI_Start(&request);
    for (int part = 0; rank == 0 && part < PARTS; part++) {
        MPI_Pready(part, request);
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_COUNTED_WITHIN("reg_cache_misses", 0, 3); /* a plan may need one too */
    MPI_Request_free(&request);
    free(data);
}

/* Elements are `width` ints, each followed by a gap if `width` is not 1. */
static void check_datatypes(int ints, int sent_width, int received_width) {
    describe("%d ints from elements of %d to those of %d", ints, sent_width, received_width);
    const int width = rank == 0 ? sent_width : received_width;
    const int parts = rank == 0 ? 4 : 5;
    const int step = width == 1 ? 1 : 2;
    MPI_Datatype vector, type;
    MPI_Type_vector(width, 1, step, MPI_INT, &vector);
    MPI_Type_create_resized(vector, 0, (MPI_Aint)sizeof(int) * width * step, &type);
    MPI_Type_commit(&type);
    int* data = allocate(sizeof(int) * ints * step);
    MPI_Request request = open_typed(data, parts, ints / parts / width, type);
    MPI_Type_free(&vector);
    MPI_Type_free(&type);
    for (int round = 0; round < 2; round++) {
        MPI_Start(&request);
        for (int part = parts - 1; part >= 0; part--) {
            while (rank == 1 && !has_arrived(request, part)) {
            }
            for (int i = part * ints / parts; i < (part + 1) * ints / parts; i++) {
                if (rank == 0) {
                    data[i * step] = i + round;
                }
                CHECK_EQ(data[i * step], i + round);
                CHECK_UNTOUCHED(&data[i * step + 1], (step - 1) * sizeof(int));
            }
            if (rank == 0) {
                MPI_Pready(part, request);
            }
        }
        CHECK_EQ(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_SUCCESS);
    }
    MPI_Request_free(&request);
    free(data);
}

enum { SHARED_PARTS = 1000, SHARED_BYTES = 100 };
static MPI_Request shared_request;

static void* take_every_fourth(void* first) {
    for (int part = (int)(intptr_t)first; part < SHARED_PARTS; part += THREADS) {
        if (rank == 0) {
            CHECK_EQ(MPI_Pready(part, shared_request), MPI_SUCCESS);
        } else {
            await_bytes(shared_request, part, SHARED_BYTES);
        }
    }
    return NULL;
}

static void check_threads(void) {
    describe("threads");
    int level;
    MPI_Query_thread(&level);
    CHECK_EQ(level, MPI_THREAD_MULTIPLE);
    shared_request = open_bytes(SHARED_PARTS * SHARED_BYTES, SHARED_PARTS, SHARED_PARTS);
    for (int round = 0; round < 3; round++) {
        pthread_t threads[THREADS];
        start(&shared_request, SHARED_PARTS * SHARED_BYTES, round);
        for (intptr_t i = 0; i < THREADS; i++) {
            CHECK_EQ(pthread_create(&threads[i], NULL, take_every_fourth, (void*)i), 0);
        }
        finish(&shared_request, SHARED_PARTS * SHARED_BYTES);
        for (int i = 0; i < THREADS; i++) {
            pthread_join(threads[i], NULL);
        }
        check_sent(SHARED_PARTS, SHARED_PARTS);
    }
    MPI_Request_free(&shared_request);
}

/* Requests pair up in the order of their making, even if one is freed unused. A wildcard sees none
 * of their traffic. */
static void check_matching(void) {
    describe("requests with one envelope");
    int values[3] = {0}, ordinary = 0, flag;
    MPI_Request requests[3], wildcard = MPI_REQUEST_NULL;
    if (rank == 1) {
        MPI_Irecv(&ordinary, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &wildcard);
    } else {
        await_turn(1);
    }
    for (int i = 0; i < 3; i++) {
        requests[i] = open_typed(&values[i], 1, 1, MPI_INT);
    }
    MPI_Request_free(&requests[0]);
    if (rank == 1) {
        give_turn(0);
    }
    for (int i = 2; i > 0; i--) {
        const int which = rank == 0 ? i : 3 - i;
        MPI_Start(&requests[which]);
        if (rank == 0) {
            values[which] = which;
            MPI_Pready(0, requests[which]);
        }
    }
    CHECK_EQ(MPI_Waitall(3, requests, (MPI_Status[3]){0}), MPI_SUCCESS);
    CHECK(values[0] == 0 && values[1] == 1 && values[2] == 2);
    if (rank == 0) {
        MPI_Send(&(int){7}, 1, MPI_INT, 1, TAG, comm);
    } else {
        MPI_Wait(&wildcard, MPI_STATUS_IGNORE);
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &flag, MPI_STATUS_IGNORE);
        CHECK(ordinary == 7 && !flag);
    }
    MPI_Request_free(&requests[1]);
    MPI_Request_free(&requests[2]);
}

static void check_errors(int sent_bytes, int received_bytes) {
    describe("%d bytes into %d", sent_bytes, received_bytes);
    const int bytes = rank == 0 ? sent_bytes : received_bytes;
    MPI_Request request = open_bytes(bytes, 16, 2);
    for (int round = 0; round < 2; round++) {
        start(&request, bytes, round);
        if (rank == 0) {
            MPI_Pready(3, request);
            CHECK_EQ(error_class(MPI_Pready_range(0, 15, request)), MPI_ERR_ARG);
            MPI_Pready_range(0, 2, request);
            MPI_Pready_range(4, 15, request);
        }
        CHECK_EQ(error_class(MPI_Wait(&request, MPI_STATUS_IGNORE)),
                 rank == 0 ? MPI_SUCCESS : MPI_ERR_OTHER);
        if (rank == 1) {
            const int taken = sent_bytes < bytes ? sent_bytes : bytes;
            CHECK_PATTERN(buffer, taken, round);
            CHECK_UNTOUCHED(buffer + taken, bytes + 1 - taken);
        }
    }
    MPI_Request_free(&request);
}

static void check_freeing(void) {
    enum { PARTS = 4096, REQUESTS = 200 };
    describe("freeing");
    size_t before = 0;
    for (int i = -10; i < REQUESTS; i++) {
        before = i == 0 ? mallinfo2().uordblks + mallinfo2().hblkhd : before;
        MPI_Request request = open_bytes(PARTS, PARTS, PARTS);
        start(&request, PARTS, i);
        if (rank == 0) {
            MPI_Pready_range(0, PARTS - 1, request);
        }
        finish(&request, PARTS);
        MPI_Request_free(&request);
    }
    /* Even a sender keeps a byte for each partition. */
    CHECK(mallinfo2().uordblks + mallinfo2().hblkhd < before + REQUESTS * PARTS / 2);
}

int main(int argc, char** argv) {
    is_native = argc == 1 || strcmp(argv[1], "generic") != 0;
    setenv("MPIR_CVAR_DEFAULT_THREAD_LEVEL", "MPI_THREAD_MULTIPLE", 1);
    test_start_with_absences();
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    check_divisions(0, 9, 2);
    check_divisions(8, 8, 4);
    check_divisions(4200, 600, 7);
    check_divisions(4200, 7, 600);
    check_divisions(320000, 8, 1);
    check_divisions(990000, 99, 10);
    for (int ints = 120; ints <= 120000; ints *= 1000) {
        check_datatypes(ints, 3, 1);
        check_datatypes(ints, 1, 2);
        check_datatypes(ints, 5, 6);
        check_datatypes(ints + 20, 5, 4); /* the sender's partitions end inside elements */
    }
    check_threads();
    check_matching();
    if (is_native) {
        check_early_arrival(6);
        check_early_arrival(6 * 100 * KIB);
        check_merging(64, 8, 1);
        check_merging(65, 8, 2);
        check_merging(64, 4 * KIB, 8);
        check_merging(64, 32 * KIB, 64);
        check_merging(MANY, 1, 10); /* more than MPICH has requests */
        check_errors(32, 16);
        check_errors(MIB, 2 * MIB);
        check_errors(0, 16);
        check_errors(16, 0);
        check_registrations();
        check_freeing();
    }
    MPI_Comm_free(&comm);
    return test_end();
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */
