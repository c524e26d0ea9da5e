/* Heat spreads over a plate whose top edge is held hot. Each rank owns a band of rows and swaps
 * edge rows with its neighbours after every step. At the end every rank puts its band into a
 * window of rank 0, which compares the plate with one that it computed alone.
 *
 *     mpicc -O2 heat.c -o heat && mpiexec -n 4 ./heat
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { kColumns = 256, kRowsPerRank = 64, kSteps = 300 };

typedef double Row[kColumns];

/* A band has a row above and one below that belong to a neighbour or to the plate's edge. */
static Row* new_band(int rows, int at_top) {
    Row* band = calloc((size_t)rows + 2, sizeof(Row));
    if (band == NULL) {
        fprintf(stderr, "heat: out of memory\n");
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
        exit(EXIT_FAILURE);
    }
    for (int column = 0; at_top && column < kColumns; column++) {
        band[0][column] = 100.0;
    }
    return band;
}

static void swap_edges(Row* band, int rows, int above, int below) {
    MPI_Sendrecv(band[1], kColumns, MPI_DOUBLE, above, 0, band[rows + 1], kColumns, MPI_DOUBLE,
                 below, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(band[rows], kColumns, MPI_DOUBLE, below, 1, band[0], kColumns, MPI_DOUBLE, above,
                 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static Row* simulate(int rows, int above, int below) {
    Row* now = new_band(rows, above == MPI_PROC_NULL);
    Row* next = new_band(rows, above == MPI_PROC_NULL);
    for (int step = 0; step < kSteps; step++) {
        swap_edges(now, rows, above, below);
        for (int r = 1; r <= rows; r++) {
            for (int c = 1; c < kColumns - 1; c++) {
                next[r][c] = (now[r - 1][c] + now[r + 1][c] + now[r][c - 1] + now[r][c + 1]) / 4;
            }
        }
        Row* old = now;
        now = next;
        next = old;
    }
    free(next);
    return now;
}

/* Both plates come from the same operations in the same order, so they must agree exactly. */
static int count_wrong_cells(Row* plate, int rows) {
    Row* expected = simulate(rows, MPI_PROC_NULL, MPI_PROC_NULL);
    int wrong = 0;
    for (int r = 0; r < rows; r++) {
        for (int c = 0; c < kColumns; c++) {
            wrong += plate[r][c] != expected[r + 1][c];
        }
    }
    free(expected);
    return wrong;
}

int main(int argc, char** argv) {
    int rank = 0;
    int size = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const int rows = size * kRowsPerRank;

    Row* band = simulate(kRowsPerRank, rank > 0 ? rank - 1 : MPI_PROC_NULL,
                         rank < size - 1 ? rank + 1 : MPI_PROC_NULL);

    Row* plate = NULL;
    MPI_Win window;
    MPI_Win_allocate(rank == 0 ? (MPI_Aint)(rows * sizeof(Row)) : 0, sizeof(Row), MPI_INFO_NULL,
                     MPI_COMM_WORLD, &plate, &window);
    MPI_Win_fence(0, window);
    MPI_Put(band[1], kRowsPerRank * kColumns, MPI_DOUBLE, 0, (MPI_Aint)rank * kRowsPerRank,
            kRowsPerRank * kColumns, MPI_DOUBLE, window);
    MPI_Win_fence(0, window);

    int wrong = 0;
    if (rank == 0) {
        wrong = count_wrong_cells(plate, rows);
        printf("heat: %d x %d cells, %d steps, %d ranks: %d cells differ from the serial result\n",
               rows, kColumns, kSteps, size, wrong);
    }
    MPI_Win_free(&window);
    free(band);
    MPI_Finalize();
    return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
