// A tuning file decides which algorithm runs, and a bad one stops the job. The program writes the
// file itself: an argument is the algorithm of every bcast.
//
// RUN: ranks=3 on=ib ours
// RUN: name=unknown-algorithm on=ib ours fails args=ring
//      expect='TUNING_FILE=/.*/tuning.*: line 2, column 25: this release has no bcast algorithm'
// RUN: name=missing on=ib ours fails MPIR_CVAR_CH4_IB_RMA_TUNING_FILE=/no/such/site.json
//      expect='TUNING_FILE=/no/such/site.json: cannot be opened on .*No such file'
#include <unistd.h>

#include "check.h"

static char path[400];

static void remove_file(void) {
    unlink(path);
}

/* With a byte order mark, Windows line ends and a long name. */
static void write_file(const char* algorithm) {
    snprintf(path, sizeof path, "%s/tuning-%0100d-XXXXXX", getcwd((char[200]){0}, 200), 0);
    FILE* file = fdopen(mkstemp(path), "w");
    CHECK(file != NULL);
    fputs("\xef\xbb\xbf{\"format\": \"ib-rma-tuning\", \"version\": 1,\r\n", file);
    fputs("\"trees\": {\"bcast\": ", file);
    if (algorithm != NULL) {
        fprintf(file, "\"%s\"}}\r\n", algorithm);
    } else {
        fputs(
            "{\"ranks\": 2, \"bytes\": 100, \"branches\": [\"pipelined_chain\", \"binomial\", "
            "\"scatter_ring\", \"knomial\"]}}}\r\n",
            file);
    }
    fclose(file);
    setenv(CVAR("TUNING_FILE"), path, false);
}

static void expect(MPI_Comm comm, int bytes, const char* counter) {
    static char buffer[MIB];
    describe("%d bytes", bytes);
    fill(buffer, bytes, rank == 0 ? bytes : 0);
    mark_counters();
    MPI_Bcast(buffer, bytes, MPI_BYTE, 0, comm);
    CHECK_PATTERN(buffer, bytes, bytes);
    CHECK_COUNTED(counter, 1);
}

int main(int argc, char** argv) {
    write_file(argc > 1 ? argv[1] : NULL);
    atexit(remove_file);
    test_start(2);
    expect(MPI_COMM_WORLD, 100, "coll_bcast_scatter_ring");
    expect(MPI_COMM_WORLD, 101, "coll_bcast_knomial");
    expect(MPI_COMM_WORLD, MIB, "coll_bcast_knomial");

    MPI_Comm pair;
    MPI_Comm_split(MPI_COMM_WORLD, rank < 2 ? 0 : MPI_UNDEFINED, 0, &pair);
    if (rank < 2) {
        expect(pair, 1, "coll_bcast_pipelined_chain");
        expect(pair, 101, "coll_bcast_binomial");
        MPI_Comm_free(&pair);
    }
    return test_end();
}
