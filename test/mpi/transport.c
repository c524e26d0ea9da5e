// Which transport runs, and what a job says of it.
//
// RUN: name=auto ranks=3 on=connectx ours args=direct MPIR_CVAR_CH4_IB_RMA_TRANSPORT=auto
//      MPIR_CVAR_CH4_IB_RMA_REPORT=1 expect='rank 2: transport mlx5' reject='use verbs'
// RUN: name=verbs ranks=3 on=connectx ours args=verbs MPIR_CVAR_CH4_IB_RMA_TRANSPORT=verbs
// RUN: name=mixed ranks=3 on=connectx ours args=mixed
// RUN: name=fallback ranks=3 on=connectx ours args=verbs MPIR_CVAR_CH4_IB_RMA_TRANSPORT=auto
//      softhca='--fail ibv_modify_qp@2' expect='rank 0: the direct mlx5 path cannot be used'
//      reject='rank [12]: the direct'
// RUN: name=other ranks=3 on=ib,rxe except=connectx ours args=verbs
// RUN: name=demanded on=ib except=connectx ours args=direct fails
//      MPIR_CVAR_CH4_IB_RMA_TRANSPORT=mlx5 expect='is no mlx5 adapter'
#include "check.h"

static char sent[MIB], received[MIB];

int main(int argc, char** argv) {
    CHECK_EQ(argc, 2);
    bool is_direct = strcmp(argv[1], "direct") == 0;
    if (strcmp(argv[1], "mixed") == 0) {
        const char* launched_as = getenv("PMI_RANK");
        CHECK(launched_as != NULL);
        is_direct = strcmp(launched_as, "1") != 0;
        setenv(CVAR("TRANSPORT"), is_direct ? "mlx5" : "verbs", 1);
    }
    test_start(3);
    const int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    for (int bytes = 1; bytes <= MIB; bytes *= 4) {
        fill(sent, bytes, rank + bytes);
        MPI_Sendrecv(sent, bytes, MPI_BYTE, next, 0, received, bytes, MPI_BYTE, previous, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_PATTERN(received, bytes, previous + bytes);
    }
    CHECK_COUNTED_AT_LEAST("doorbells", 11);
    CHECK_COUNTED_WITHIN("mlx5_doorbells", is_direct ? 11 : 0, is_direct ? INT64_MAX : 0);
    return test_end();
}
