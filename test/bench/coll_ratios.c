/* On 2 ranks: small collectives against a one-way message, and an allreduce beside 4,096 posted
 * receives against one beside none. "ratio" is a row's time over that of its group's first row.
 * An exchange, in which both ranks send at once, is what a two-way collective has to do at least.
 * Rows: latency/{message,exchange,barrier,allreduce}, and posted/ALGORITHM/RECEIVES. */
#include "bench.h"

#include "../mpi/coll.h"

enum { POSTED = 4096 };

static MPI_Comm comm;
static double term = 1, sum;
static double first_ns;

static void ping_pong(int iterations) {
    for (int i = 0; i < 2 * iterations; i++) {
        if (i % 2 == rank) {
            MPI_Send(&term, 1, MPI_DOUBLE, 1 - rank, 0, comm);
        } else {
            MPI_Recv(&sum, 1, MPI_DOUBLE, 1 - rank, 0, comm, MPI_STATUS_IGNORE);
        }
    }
}

static void exchange(int iterations) {
    for (int i = 0; i < iterations; i++) {
        MPI_Request request;
        MPI_Isend(&term, 1, MPI_DOUBLE, 1 - rank, 0, comm, &request);
        MPI_Recv(&sum, 1, MPI_DOUBLE, 1 - rank, 0, comm, MPI_STATUS_IGNORE);
        MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
    }
    CHECK_EQ(sum, 1);
}

static void barrier(int iterations) {
    for (int i = 0; i < iterations; i++) {
        MPI_Barrier(comm);
    }
}

static void allreduce(int iterations) {
    for (int i = 0; i < iterations; i++) {
        MPI_Allreduce(&term, &sum, 1, MPI_DOUBLE, MPI_SUM, comm);
    }
    CHECK_EQ(sum, 2);
}

static void measure_against_first(loop run, int operations) {
    static const char label[] = "\"ns\": ";
    measure(run, operations);
    const char* figure = strstr(figures, label);
    if (figure != NULL) {
        const double ns = strtod(figure + strlen(label), NULL);
        first_ns = first_ns > 0 ? first_ns : ns;
        add_figure("ratio", ns / first_ns);
    }
}

static void latency_row(const char* name, loop run, int operations) {
    if (begin_row("latency/%s", name)) {
        measure_against_first(run, operations);
        end_row();
    }
}

static void posted_row(const char* algorithm, int count) {
    static MPI_Request requests[POSTED];
    static int numbers[POSTED];
    if (!begin_row("posted/%s/%d", algorithm, count)) {
        return;
    }
    force(comm, "allreduce", algorithm);
    for (int i = 0; i < count; i++) {
        MPI_Irecv(&numbers[i], 1, MPI_INT, i % 3 == 0 ? MPI_ANY_SOURCE : 1 - rank,
                  i % 5 == 0 ? MPI_ANY_TAG : i, comm, &requests[i]);
    }
    measure_against_first(allreduce, 1);
    for (int i = 0; i < count; i++) {
        MPI_Send(&i, 1, MPI_INT, 1 - rank, i, comm);
    }
    for (int i = 0; i < count; i++) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        CHECK_EQ(numbers[i], i);
    }
    end_row();
}

int main(int argc, char** argv) {
    static const char* const algorithms[] = {"slots", "recursive_doubling"};
    bench_start(argc, argv);
    CHECK_EQ(ranks, 2);
    MPI_Comm_dup(WORLD, &comm);
    latency_row("message", ping_pong, 2);
    latency_row("exchange", exchange, 1);
    latency_row("barrier", barrier, 1);
    latency_row("allreduce", allreduce, 1);
    for (int i = 0; i < LENGTH(algorithms); i++) {
        first_ns = 0;
        posted_row(algorithms[i], 0);
        posted_row(algorithms[i], POSTED);
    }
    MPI_Comm_free(&comm);
    return bench_end();
}
