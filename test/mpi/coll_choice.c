// Who decides on the algorithm. EXPECT names the counter that an allreduce must add to, and ODD is
// a setting that only rank 1 gets.
//
// RUN: ranks=3 on=ib EXPECT=slots needs=ch4
// RUN: name=setting ranks=3 on=ib MPIR_CVAR_CH4_IB_RMA_ALLREDUCE_ALGORITHM=ring EXPECT=ring
//      needs=ch4
// RUN: name=shm ranks=4 layout=cliques on=ib EXPECT=slots needs=ch4
// RUN: name=mpich-wins ranks=3 on=ib MPIR_CVAR_CH4_IB_RMA_ALLREDUCE_ALGORITHM=ring
//      MPIR_CVAR_ALLREDUCE_INTRA_ALGORITHM=recursive_doubling needs=ch4
// RUN: name=no-device ranks=2 on=ib MPIR_CVAR_DEVICE_COLLECTIVES=none needs=ch4
// RUN: name=no-device-allreduce ranks=2 on=ib MPIR_CVAR_ALLREDUCE_DEVICE_COLLECTIVE=0 needs=ch4
// RUN: name=p2p-mode ranks=3 on=ib MPIR_CVAR_CH4_IB_RMA_MODE=p2p EXPECT=mpich needs=ch4
// RUN: name=ranks-differ ranks=3 on=ib ODD=MPIR_CVAR_CH4_IB_RMA_ALLREDUCE_ALGORITHM=ring
//      EXPECT=mpich expect='ranks 0 and 1 would choose different algorithms' needs=ch4 ours
// RUN: name=bad-key ranks=2 on=ib EXPECT=slots
//      expect='ib_rma_allreduce_algorithm=fastest is ignored. Use one of: auto, mpich, slots'
//      needs=ch4 ours
// RUN: name=bad-setting on=ib MPIR_CVAR_CH4_IB_RMA_BCAST_ALGORITHM=fastest fails
//      expect='BCAST_ALGORITHM' needs=ch4 ours
#include "coll.h"

/* Rank 0 leads its node, so it takes part in whatever crosses the network. */
static void check_runs_as(MPI_Comm comm, const char* algorithm) {
    int numbers[8] = {1, 1, 1, 1, 1, 1, 1, 1};
    mark_counters();
    MPI_Allreduce(MPI_IN_PLACE, numbers, LENGTH(numbers), MPI_INT, MPI_SUM, comm);
    CHECK_EQ(numbers[7], ranks);
    if (rank == 0 && algorithm != NULL && !on_peer()) {
        CHECK_EQ(calls_of("allreduce", algorithm), 1);
    } else if (algorithm == NULL) {
        CHECK_COUNTED("coll_allreduce_ring+coll_allreduce_slots+coll_allreduce_rabenseifner", 0);
    }
}

int main(void) {
    const char* usual = getenv("EXPECT");
    const bool obeys_keys = usual != NULL && strcmp(usual, "mpich") != 0;
    const char* launched_as = getenv("PMI_RANK");
    char* odd = getenv("ODD");
    MPI_Comm comm;
    MPI_Info info;
    if (odd != NULL && launched_as != NULL && strcmp(launched_as, "1") == 0) {
        putenv(odd);
    }
    test_start(2);
    check_runs_as(MPI_COMM_WORLD, usual);

    describe("a key given with the communicator");
    MPI_Info_create(&info);
    MPI_Info_set(info, "ib_rma_allreduce_algorithm", "rabenseifner");
    MPI_Comm_dup_with_info(MPI_COMM_WORLD, info, &comm);
    MPI_Info_free(&info);
    check_runs_as(comm, obeys_keys ? "rabenseifner" : usual);
    check_runs_as(MPI_COMM_WORLD, usual);

    describe("a bad name changes nothing");
    force(comm, "allreduce", "fastest");
    check_runs_as(comm, obeys_keys ? "rabenseifner" : usual);

    describe("too few elements for the algorithm");
    mark_counters();
    check_sum_of_ranks(comm, 0);
    if (rank == 0) {
        CHECK_COUNTED("coll_refused", obeys_keys);
    }

    describe("the key taken back");
    force(comm, "allreduce", "auto");
    check_runs_as(comm, usual);

    describe("a new communicator in the place of one that had a key");
    force(comm, "allreduce", "rabenseifner");
    MPI_Comm_free(&comm);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    check_runs_as(comm, usual);
    MPI_Comm_free(&comm);
    return test_end();
}
