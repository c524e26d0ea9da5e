// One of rank 1's verbs calls fails: in each round a later one, from MPI_Init to a first message.
// How many calls MPI_Init makes depends on timing; it is about 100.
// The job either works, or ends with a message that names the adapter and the host.
//
// RUN: on=ib ours args=29 repeat=5 may_fail timeout=30
//      expect='^No Errors$|^ib-rma: rank 1: .*(softhca|mlx5_0|adapter)'
//      reject='Segmentation|Assert|\.c:\d+: rank'
// RUN: name=each on=ib,roce ours args=1 repeat=150 full may_fail timeout=30
//      expect='^No Errors$|^ib-rma: rank 1: .*(softhca|mlx5_0|adapter)'
//      reject='Segmentation|Assert|\.c:\d+: rank'
//
// Nothing can be done about a call that will not release something.
// RUN: name=dereg on=ib ours softhca='--fail ibv_dereg_mr@1+' expect='injected failure'
// RUN: name=destroy-qp on=ib ours softhca='--fail ibv_destroy_qp@1+' expect='injected failure'
// RUN: name=destroy-cq on=ib ours softhca='--fail ibv_destroy_cq@1+' full
//      expect='injected failure'
// RUN: name=close on=ib except=connectx ours softhca='--fail ibv_close_device@1+' full
//      expect='injected failure'
#define _GNU_SOURCE
#include <dlfcn.h>

#include "check.h"

int main(int argc, char** argv) {
    static char data[100000];
    int (*plan_failure)(const char*) = dlsym(RTLD_DEFAULT, "softhca_fail");
    if (argc > 1 && strcmp(getenv("PMI_RANK"), "1") == 0) {
        char plan[32];
        const long call = strtol(argv[1], NULL, 10) * strtol(getenv("IB_RMA_TEST_ROUND"), NULL, 10);
        snprintf(plan, sizeof plan, "any@%ld", call);
        CHECK_EQ(plan_failure(plan), 0);
    }
    setenv(CVAR("PROBE_INTERVAL"), "0", 1);
    test_start(2);
    if (rank == 0) {
        await_turn(1);
        fill(data, sizeof data, 1);
        MPI_Send(data, sizeof data, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    } else {
        give_turn(0);
        MPI_Recv(data, sizeof data, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_PATTERN(data, sizeof data, 1);
    }
    return test_end();
}
