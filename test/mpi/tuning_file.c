// A tuning file decides which algorithm runs, and a bad one stops the job. The program writes the
// file itself: an argument is the algorithm of every bcast. ODD says how rank 1's file differs.
//
// RUN: ranks=3 on=ib ours needs=ch4
// RUN: name=unknown-algorithm on=ib ours fails args=ring
//      expect='TUNING_FILE=/.*/tuning.*: line 2, column 25: this release has no bcast algorithm'
//      needs=ch4
// RUN: name=missing on=ib ours fails MPIR_CVAR_CH4_IB_RMA_TUNING_FILE=/no/such/site.json
//      expect='TUNING_FILE=/no/such/site.json: cannot be opened on .*No such file' needs=ch4
// RUN: name=reworded ranks=3 on=ib ours ODD=wording needs=ch4
// RUN: name=decisions-differ ranks=3 on=ib ours ODD=decisions
//      expect='ranks 0 and 1 would choose different algorithms' needs=ch4
// RUN: name=one-without ranks=3 on=ib ours ODD=unset
//      expect='ranks 0 and 1 would choose different algorithms' needs=ch4
// RUN: name=one-missing ranks=3 on=ib ours fails ODD=missing
//      expect='TUNING_FILE=/.*/tuning.*: cannot be opened on .*No such file' needs=ch4
#include <unistd.h>

#include "check.h"

static char path[400];

static void remove_file(void) {
    unlink(path);
}

static const char usual_tree[] =
    "{\"ranks\": 2, \"bytes\": 100, \"branches\": [\"pipelined_chain\", \"binomial\", "
    "\"scatter_ring\", \"knomial\"]}";
static const char reworded_tree[] =
    "{\"branches\": [{\"ranks\": 2, \"branches\": [\"pipelined_chain\", \"scatter_ring\"]},\n"
    " {\"bytes\": 4096, \"ranks\": 2, \"branches\": [\"binomial\", \"binomial\", \"knomial\", "
    "\"knomial\"]}], \"bytes\": 1e2}";
/* Only a bcast of 101 bytes tells it from the usual one. */
static const char other_tree[] =
    "{\"ranks\": 2, \"bytes\": 101, \"branches\": [\"pipelined_chain\", \"binomial\", "
    "\"scatter_ring\", \"knomial\"]}";

/* With a byte order mark, Windows line ends and a long name. */
static void write_file(const char* tree) {
    snprintf(path, sizeof path, "%s/tuning-%0100d-XXXXXX", getcwd((char[200]){0}, 200), 0);
    FILE* file = fdopen(mkstemp(path), "w");
    CHECK(file != NULL);
    fputs("\xef\xbb\xbf{\"format\": \"ib-rma-tuning\", \"version\": 1,\r\n", file);
    fprintf(file, "\"trees\": {\"bcast\": %s}}\r\n", tree);
    fclose(file);
    setenv(CVAR("TUNING_FILE"), path, false);
}

static bool odd_is(const char* difference) {
    return getenv("ODD") != NULL && strcmp(getenv("ODD"), difference) == 0;
}

static void set_up_odd_rank(void) {
    if (!odd_is("unset")) {
        write_file(odd_is("wording") ? reworded_tree : other_tree);
    }
    if (odd_is("missing")) {
        remove_file();
    }
}

static void expect(MPI_Comm comm, int bytes, const char* counter) {
    static char buffer[MIB];
    describe("%d bytes", bytes);
    fill(buffer, bytes, rank == 0 ? bytes : 0);
    mark_counters();
    MPI_Bcast(buffer, bytes, MPI_BYTE, 0, comm);
    CHECK_PATTERN(buffer, bytes, bytes);
    /* The warning and this retreat always come together. */
    CHECK_COUNTED(odd_is("decisions") || odd_is("unset") ? "coll_bcast_mpich" : counter, 1);
}

int main(int argc, char** argv) {
    const char* launched_as = getenv("PMI_RANK");
    char leaf[64];
    snprintf(leaf, sizeof leaf, "\"%s\"", argc > 1 ? argv[1] : "");
    if (getenv("ODD") != NULL && launched_as != NULL && strcmp(launched_as, "1") == 0) {
        set_up_odd_rank();
    } else {
        write_file(argc > 1 ? leaf : usual_tree);
    }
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
