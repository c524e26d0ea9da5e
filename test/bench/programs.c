/* Two whole programs on a square grid, of which each rank has some rows. An operation is one run.
 *   stencil/RANKS/SIDE  Jacobi sweeps, with a halo exchange that overlaps the inner rows
 *   cg/RANKS/SIDE       conjugate gradients for Poisson's equation, until they converge
 */
#include "bench.h"

enum { SWEEPS = 50, SWEEPS_PER_RESIDUAL = 10 };

static int side, width; /* without and with the zeros around the grid */
static int first_row, rows;

/* NOLINTBEGIN(*-macro-parentheses): it declares `at` */
#define EACH_POINT(at, from, to)                  \
    for (int row_ = (from); row_ <= (to); row_++) \
        for (int at = row_ * width + 1; (at) <= row_ * width + side; (at)++)
/* NOLINTEND(*-macro-parentheses) */

static double* new_field(void) {
    double* field = calloc((size_t)(rows + 2) * width, sizeof *field);
    CHECK(field != NULL);
    return field;
}

/* The same for any number of ranks, so that each can check its part alone. */
static double solution(int row, int column) {
    const bool is_inside = row >= 1 && row <= side && column >= 1 && column <= side;
    return is_inside ? (double)(hash((uint64_t)row << 32 | (uint64_t)column) % 1024) : 0;
}

static void start_halo(double* field, MPI_Request requests[4]) {
    const int up = rank > 0 ? rank - 1 : MPI_PROC_NULL;
    const int down = rank < ranks - 1 ? rank + 1 : MPI_PROC_NULL;
    MPI_Irecv(field, width, MPI_DOUBLE, up, 0, WORLD, &requests[0]);
    MPI_Irecv(field + (rows + 1) * width, width, MPI_DOUBLE, down, 0, WORLD, &requests[1]);
    MPI_Isend(field + width, width, MPI_DOUBLE, up, 0, WORLD, &requests[2]);
    MPI_Isend(field + rows * width, width, MPI_DOUBLE, down, 0, WORLD, &requests[3]);
}

static void weigh_rows(const double* in, double* out, int from, int to, double own, double others) {
    EACH_POINT(at, from, to) {
        out[at] =
            own * in[at] + others * (in[at - 1] + in[at + 1] + in[at - width] + in[at + width]);
    }
}

/* Each point of `out` becomes a weighted sum of that of `in` and its four neighbours. */
static void weigh(double* in, double* out, double own, double others) {
    MPI_Request requests[4];
    start_halo(in, requests);
    weigh_rows(in, out, 2, rows - 1, own, others);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    weigh_rows(in, out, 1, 1, own, others);
    weigh_rows(in, out, rows, rows, own, others);
}

static double dot(const double* left, const double* right) {
    double sum = 0;
    EACH_POINT(at, 1, rows) {
        sum += left[at] * right[at];
    }
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, WORLD);
    return sum;
}

static double *exact, *x, *residual, *direction, *product;

static void stencil(int runs) {
    for (int run = 0; run < runs; run++) {
        memcpy(x, exact, (size_t)(rows + 2) * width * sizeof *x);
        double energy = dot(x, x);
        for (int sweep = 2; sweep <= SWEEPS; sweep += 2) {
            weigh(x, product, 0, 0.25);
            weigh(product, x, 0, 0.25);
            if (sweep % SWEEPS_PER_RESIDUAL == 0) {
                const double before = energy;
                energy = dot(x, x);
                CHECK(energy < before);
            }
        }
    }
}

/* Against the same sweeps of the whole grid, on this rank alone. */
static void check_stencil(void) {
    const int own_rows = rows;
    rows = side;
    double *all = new_field(), *next = new_field();
    EACH_POINT(at, 1, side) {
        all[at] = solution(at / width, at % width);
    }
    for (int sweep = 2; sweep <= SWEEPS; sweep += 2) {
        weigh_rows(all, next, 1, side, 0, 0.25);
        weigh_rows(next, all, 1, side, 0, 0.25);
    }
    rows = own_rows;
    CHECK(memcmp(x + width, all + (first_row + 1) * width, (size_t)rows * width * sizeof *x) == 0);
    free(next);
    free(all);
}

static void cg(int runs) {
    for (int run = 0; run < runs; run++) {
        weigh(exact, residual, 4, -1);
        EACH_POINT(at, 1, rows) {
            x[at] = 0;
            direction[at] = residual[at];
        }
        for (double norm = dot(residual, residual), enough = norm * 1e-16; norm > enough;) {
            weigh(direction, product, 4, -1);
            const double step = norm / dot(direction, product), before = norm;
            EACH_POINT(at, 1, rows) {
                x[at] += step * direction[at];
                residual[at] -= step * product[at];
            }
            norm = dot(residual, residual);
            EACH_POINT(at, 1, rows) {
                direction[at] = residual[at] + norm / before * direction[at];
            }
        }
    }
}

static void check_cg(void) {
    EACH_POINT(at, 1, rows) {
        CHECK(x[at] > exact[at] - 0.1 && x[at] < exact[at] + 0.1);
    }
}

static void measure_program(const char* name, loop run, void (*check)(void)) {
    double** fields[] = {&exact, &x, &residual, &direction, &product};
    if (side < ranks || !begin_row("%s/%d/%d", name, ranks, side)) {
        return;
    }
    width = side + 2;
    first_row = side * rank / ranks;
    rows = side * (rank + 1) / ranks - first_row;
    for (int i = 0; i < LENGTH(fields); i++) {
        *fields[i] = new_field();
    }
    EACH_POINT(at, 1, rows) {
        exact[at] = solution(first_row + at / width, at % width);
    }
    measure(run, 1);
    check();
    for (int i = 0; i < LENGTH(fields); i++) {
        free(*fields[i]);
    }
    end_row();
}

int main(int argc, char** argv) {
    bench_start(argc, argv);
    for (side = 32; side <= 128; side *= 4) {
        measure_program("stencil", stencil, check_stencil);
        measure_program("cg", cg, check_cg);
    }
    return bench_end();
}
