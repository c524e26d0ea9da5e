/* Blocking collectives on all ranks. An operation is one call; roots take turns, so that calls do
 * not merely queue up behind one that runs ahead.
 * Rows: barrier/RANKS, and NAME/RANKS/BYTES with the bytes of one rank's or one pair's block. */
#include "bench.h"

enum { MOST_BYTES = MIB };

static double *input, *output;
static int count, root;

/* Small whole numbers, whose sums are exact in any order. */
static double value(int origin, int index) {
    return (double)(hash((uint64_t)origin << 32 | (uint64_t)index) % 1024);
}

static double sum(int index) {
    double total = 0;
    for (int origin = 0; origin < ranks; origin++) {
        total += value(origin, index);
    }
    return total;
}

static void barrier(void) {
    MPI_Barrier(WORLD);
}

static void bcast(void) {
    MPI_Bcast(rank == root ? input : output, count, MPI_DOUBLE, root, WORLD);
}

static void reduce(void) {
    MPI_Reduce(input, output, count, MPI_DOUBLE, MPI_SUM, root, WORLD);
}

static void allreduce(void) {
    MPI_Allreduce(input, output, count, MPI_DOUBLE, MPI_SUM, WORLD);
}

static void allgather(void) {
    MPI_Allgather(input, count, MPI_DOUBLE, output, count, MPI_DOUBLE, WORLD);
}

static void alltoall(void) {
    MPI_Alltoall(input, count, MPI_DOUBLE, output, count, MPI_DOUBLE, WORLD);
}

/* Each tells whether an element of the output is right after the last call. */

static bool bcast_gave(int index) {
    return rank == root || output[index] == value(root, index);
}

static bool reduce_gave(int index) {
    return rank != root || output[index] == sum(index);
}

static bool allreduce_gave(int index) {
    return output[index] == sum(index);
}

static bool allgather_gave(int index) {
    return output[index] == value(index / count, index % count);
}

static bool alltoall_gave(int index) {
    return output[index] == value(index / count, rank * count + index % count);
}

static void (*collective)(void);

static void call(int iterations) {
    for (int i = 0; i < iterations; i++) {
        root = (root + 1) % ranks;
        collective();
    }
}

int main(int argc, char** argv) {
    static const int sizes[] = {8, KIB, 32 * KIB, MOST_BYTES};
    static const struct row {
        const char* name;
        void (*collective)(void);
        bool (*gave)(int index);
        bool block_per_rank;
    } rows[] = {{"bcast", bcast, bcast_gave, false},
                {"reduce", reduce, reduce_gave, false},
                {"allreduce", allreduce, allreduce_gave, false},
                {"allgather", allgather, allgather_gave, true},
                {"alltoall", alltoall, alltoall_gave, true}};
    bench_start(argc, argv);
    if (begin_row("barrier/%d", ranks)) {
        collective = barrier;
        measure(call, 1);
        end_row();
    }
    for (const struct row* row = rows; row < rows + LENGTH(rows); row++) {
        for (int i = 0; i < LENGTH(sizes); i++) {
            if (!begin_row("%s/%d/%d", row->name, ranks, sizes[i])) {
                continue;
            }
            count = sizes[i] / (int)sizeof(double);
            const int total = row->block_per_rank ? count * ranks : count;
            input = allocate_pages(total * sizeof(double));
            output = erase(allocate_pages(total * sizeof(double)), total * sizeof(double));
            for (int index = 0; index < total; index++) {
                input[index] = value(rank, index);
            }
            collective = row->collective;
            measure(call, 1);
            for (int index = 0; index < total; index++) {
                CHECK(row->gave(index));
            }
            free(output);
            free(input);
            end_row();
        }
    }
    return bench_end();
}
