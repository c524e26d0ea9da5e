/* Blocking collectives on all ranks. An operation is one call; roots take turns, so that calls do
 * not merely queue up behind one that runs ahead.
 * Rows: barrier/RANKS, and NAME/RANKS/BYTES with the bytes of one rank's or one pair's block. */
#include "bench.h"

enum { MOST_BYTES = 4 * MIB };

static double *input, *output;
static int count, root;
static int *counts, *places; /* of the v forms */
static MPI_Comm circle;

/* Small whole numbers, whose sums are exact in any order. */
static double value(int origin, int index) {
    return (double)(hash((uint64_t)origin << 32 | (uint64_t)index) % 1024);
}

static double sum(int index, int origins) {
    double total = 0;
    for (int origin = 0; origin < origins; origin++) {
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

static void gather(void) {
    MPI_Gather(input, count, MPI_DOUBLE, output, count, MPI_DOUBLE, root, WORLD);
}

static void scatter(void) {
    MPI_Scatter(input, count, MPI_DOUBLE, output, count, MPI_DOUBLE, root, WORLD);
}

static void reduce_scatter(void) {
    MPI_Reduce_scatter(input, output, counts, MPI_DOUBLE, MPI_SUM, WORLD);
}

static void scan(void) {
    MPI_Scan(input, output, count, MPI_DOUBLE, MPI_SUM, WORLD);
}

static void gatherv(void) {
    MPI_Gatherv(input, count, MPI_DOUBLE, output, counts, places, MPI_DOUBLE, root, WORLD);
}

static void scatterv(void) {
    MPI_Scatterv(input, counts, places, MPI_DOUBLE, output, count, MPI_DOUBLE, root, WORLD);
}

static void allgatherv(void) {
    MPI_Allgatherv(input, count, MPI_DOUBLE, output, counts, places, MPI_DOUBLE, WORLD);
}

static void alltoallv(void) {
    MPI_Alltoallv(input, counts, places, MPI_DOUBLE, output, counts, places, MPI_DOUBLE, WORLD);
}

static void neighbor_allgather(void) {
    MPI_Neighbor_allgather(input, count, MPI_DOUBLE, output, count, MPI_DOUBLE, circle);
}

/* Each tells whether an element of the output is right after the last call. */

static bool bcast_gave(int index) {
    return rank == root || output[index] == value(root, index);
}

static bool reduce_gave(int index) {
    return rank != root || output[index] == sum(index, ranks);
}

static bool allreduce_gave(int index) {
    return output[index] == sum(index, ranks);
}

static bool allgather_gave(int index) {
    return output[index] == value(index / count, index % count);
}

static bool alltoall_gave(int index) {
    return output[index] == value(index / count, rank * count + index % count);
}

static bool gather_gave(int index) {
    return rank != root || allgather_gave(index);
}

static bool scatter_gave(int index) {
    return output[index] == value(root, rank * count + index);
}

static bool reduce_scatter_gave(int index) {
    return output[index] == sum(rank * count + index, ranks);
}

static bool scan_gave(int index) {
    return output[index] == sum(index, rank + 1);
}

static bool neighbour_gave(int index) {
    return output[index] == value((rank + ranks - 1) % ranks, index);
}

static void (*collective)(void);

static void call(int iterations) {
    for (int i = 0; i < iterations; i++) {
        root = (root + 1) % ranks;
        collective();
    }
}

int main(int argc, char** argv) {
    static const int sizes[] = {8, KIB, 32 * KIB, MIB, MOST_BYTES};
    static const struct row {
        const char* name;
        void (*collective)(void);
        bool (*gave)(int index);
        bool gives_all, gets_all; /* a block for each rank */
    } rows[] = {{"bcast", bcast, bcast_gave, false, false},
                {"reduce", reduce, reduce_gave, false, false},
                {"allreduce", allreduce, allreduce_gave, false, false},
                {"allgather", allgather, allgather_gave, false, true},
                {"alltoall", alltoall, alltoall_gave, true, true},
                {"gather", gather, gather_gave, false, true},
                {"scatter", scatter, scatter_gave, true, false},
                {"reduce_scatter", reduce_scatter, reduce_scatter_gave, true, false},
                {"scan", scan, scan_gave, false, false},
                {"gatherv", gatherv, gather_gave, false, true},
                {"scatterv", scatterv, scatter_gave, true, false},
                {"allgatherv", allgatherv, allgather_gave, false, true},
                {"alltoallv", alltoallv, alltoall_gave, true, true},
                {"neighbor_allgather", neighbor_allgather, neighbour_gave, false, false}};
    bench_start(argc, argv);
    const int before = (rank + ranks - 1) % ranks, after = (rank + 1) % ranks, weight = 1;
    MPI_Dist_graph_create_adjacent(WORLD, 1, &before, &weight, 1, &after, &weight, MPI_INFO_NULL, 0,
                                   &circle);
    counts = allocate(ranks * sizeof *counts);
    places = allocate(ranks * sizeof *places);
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
            for (int other = 0; other < ranks; other++) {
                counts[other] = count;
                places[other] = other * count;
            }
            const int given = row->gives_all ? count * ranks : count;
            const int total = row->gets_all ? count * ranks : count;
            input = allocate_pages(given * sizeof(double));
            output = erase(allocate_pages(total * sizeof(double)), total * sizeof(double));
            for (int index = 0; index < given; index++) {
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
    free(places);
    free(counts);
    MPI_Comm_free(&circle);
    return bench_end();
}
