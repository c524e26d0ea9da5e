/* The row startup/RANKS: the time of the slowest rank's MPI_Init, and the mean growth of a rank's
 * memory, after MPI_Init and after it has exchanged a message with each neighbour on a ring. */
#include "bench.h"

/* Anonymous and shared pages, but not the libraries' code, which all ranks share. */
static double resident_kib(void) {
    char line[200];
    double total = 0;
    FILE* file = fopen("/proc/self/status", "r");
    CHECK(file != NULL);
    while (fgets(line, sizeof line, file) != NULL) {
        if (strncmp(line, "RssAnon:", 8) == 0 || strncmp(line, "RssShmem:", 9) == 0) {
            total += strtod(strchr(line, ':') + 1, NULL);
        }
    }
    fclose(file);
    CHECK(total > 0);
    return total;
}

static void exchange(int distance) {
    int source = (rank + ranks - distance) % ranks, received = -1;
    MPI_Sendrecv(&rank, 1, MPI_INT, (rank + distance) % ranks, 0, &received, 1, MPI_INT, source, 0,
                 WORLD, MPI_STATUS_IGNORE);
    CHECK_EQ(received, source);
}

int main(int argc, char** argv) {
    double before = resident_kib(), start = now();
    bench_start(argc, argv);
    double seconds = now() - start, grown[2] = {resident_kib() - before};
    if (begin_row("startup/%d", ranks)) {
        exchange(1);
        exchange(ranks - 1);
        grown[1] = resident_kib() - before;
        MPI_Allreduce(MPI_IN_PLACE, grown, 2, MPI_DOUBLE, MPI_SUM, WORLD);
        add_figure("ns", greatest(seconds) * 1e9);
        add_figure("init_kib", grown[0] / ranks);
        add_figure("ring_kib", grown[1] / ranks);
        end_row();
    }
    return bench_end();
}
