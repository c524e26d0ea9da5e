// Large served operations leave their data at the origin for the target to reach in place, and
// keep their order among the small ones around them.
//
// RUN: ranks=3 ours needs=ch4
// RUN: name=copied ranks=2 on=ib MPIR_CVAR_CH4_IB_RMA_ZERO_COPY=0 args=copied ours needs=ch4
#include "check.h"

enum { ELEMENTS = 70000, ROUNDS = 40, LEAST_PULLED = 16 * KIB, PULL_BYTES = 64 * KIB };

static int operands[ELEMENTS], results[ELEMENTS], model[ELEMENTS];
static bool may_pull;
static MPI_Win win;

struct blocks {
    int first, count, length, stride;
};

static struct blocks draw_blocks(uint64_t seed) {
    static const int lengths[] = {1, 2, 7, 64, 200, 5000, 20000, 40000};
    struct blocks blocks = {.first = (int)(hash(seed) % 9),
                            .length = lengths[hash(seed + 1) % LENGTH(lengths)]};
    blocks.stride = blocks.length + (int)(hash(seed + 2) % 4);
    blocks.count = 1 + (int)(hash(seed + 3) % ((ELEMENTS - blocks.first) / blocks.stride));
    return blocks;
}

static int index_of(const struct blocks* blocks, int element) {
    return blocks->first + element / blocks->length * blocks->stride + element % blocks->length;
}

/* Each origin has its own part of rank 0's window, and all work at once. Nothing is flushed between
 * the three operations, so only their order gives the right results. */
static void check_round(uint64_t seed) {
    const struct blocks blocks = draw_blocks(seed);
    const int count = blocks.count * blocks.length, last = index_of(&blocks, count - 1),
              mark = (int)seed;
    const bool fetches = hash(seed + 4) % 2 == 0;
    const MPI_Aint part = (MPI_Aint)rank * ELEMENTS;
    MPI_Datatype type;
    int after;
    describe("%d blocks of %d, %d apart", blocks.count, blocks.length, blocks.stride);
    MPI_Type_vector(blocks.count, blocks.length, blocks.stride, MPI_INT, &type);
    MPI_Type_commit(&type);
    fill(operands, sizeof operands, seed);

    mark_counters();
    MPI_Accumulate(&mark, 1, MPI_INT, 0, part + last, 1, MPI_INT, MPI_REPLACE, win);
    if (fetches) {
        MPI_Get_accumulate(operands, count, MPI_INT, erase(results, sizeof results), count, MPI_INT,
                           0, part + blocks.first, 1, type, MPI_BXOR, win);
    } else {
        MPI_Accumulate(operands, count, MPI_INT, 0, part + blocks.first, 1, type, MPI_BXOR, win);
    }
    MPI_Fetch_and_op(NULL, &after, MPI_INT, 0, part + last, MPI_NO_OP, win);
    MPI_Win_flush_local(0, win);
    CHECK_COUNTED("rma_pulled", may_pull && count * sizeof(int) >= LEAST_PULLED);

    model[last] = mark;
    for (int i = 0; i < count; i++) {
        int* expected = &model[index_of(&blocks, i)];
        CHECK(!fetches || results[i] == *expected);
        *expected ^= operands[i];
    }
    CHECK_EQ(after, model[last]);
    if (fetches) {
        CHECK_UNTOUCHED(results + count, (ELEMENTS - count) * sizeof(int));
    }
    MPI_Type_free(&type);
}

static void check_against_model(void) {
    MPI_Win_flush(0, win);
    MPI_Get(results, ELEMENTS, MPI_INT, 0, (MPI_Aint)rank * ELEMENTS, ELEMENTS, MPI_INT, win);
    MPI_Win_flush(0, win);
    CHECK_EQ(memcmp(results, model, sizeof model), 0);
}

/* The origin's buffer may change as soon as the request is complete. */
static void check_put_and_get(int length) {
    const struct blocks blocks = {0, PULL_BYTES / (int)sizeof(int) / length, length, 2 * length};
    const int count = blocks.count * length;
    const MPI_Aint part = (MPI_Aint)rank * ELEMENTS;
    MPI_Datatype type;
    MPI_Request request;
    describe("put and get in blocks of %d", length);
    MPI_Type_vector(blocks.count, length, blocks.stride, MPI_INT, &type);
    MPI_Type_commit(&type);
    fill(operands, PULL_BYTES, length);
    for (int i = 0; i < count; i++) {
        model[index_of(&blocks, i)] = operands[i];
    }
    mark_counters();
    MPI_Rput(operands, count, MPI_INT, 0, part, 1, type, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);  // NOLINT(clang-analyzer-optin.mpi.MPI-Checker)
    erase(operands, PULL_BYTES);
    MPI_Win_flush(0, win);
    MPI_Rget(results, count, MPI_INT, 0, part, 1, type, win, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_PATTERN(results, PULL_BYTES, length);
    if (may_pull && rank != 0) { /* rank 0 copies within its own window */
        CHECK_COUNTED("rma_pulled", length * sizeof(int) < KIB ? 2 : 0);
        CHECK_COUNTED("rma_packets", counted("rma_pulled"));
    }
    MPI_Type_free(&type);
}

static void check_fullest_packet(void) {
    describe("8 KiB in one packet");
    mark_counters();
    MPI_Get_accumulate(model, 2 * KIB, MPI_INT, results, 2 * KIB, MPI_INT, 0,
                       (MPI_Aint)rank * ELEMENTS, 2 * KIB, MPI_INT, MPI_REPLACE, win);
    MPI_Win_flush(0, win);
    CHECK_COUNTED("rma_packets", 1);
    CHECK_EQ(memcmp(results, model, 2L * KIB * sizeof(int)), 0);
}

int main(int argc, char** argv) {
    may_pull = argc == 1 || strcmp(argv[1], "copied") != 0;
    test_start(2);
    int* base = calloc(ranks, sizeof model);
    MPI_Win_create(base, rank == 0 ? ranks * (MPI_Aint)sizeof model : 0, sizeof(int), MPI_INFO_NULL,
                   MPI_COMM_WORLD, &win);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
    for (int round = 0; round < ROUNDS; round++) {
        check_round(1000 * rank + 10 * round);
    }
    check_against_model();
    for (int length = 1; length <= 256; length *= 4) {
        check_put_and_get(length);
        check_against_model();
    }
    check_fullest_packet();
    MPI_Win_unlock(0, win);
    MPI_Win_free(&win);
    free(base);
    return test_end();
}
