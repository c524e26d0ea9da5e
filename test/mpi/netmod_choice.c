// The ranks agree on a netmod. The first argument is the one that must then carry the messages.
// The others are each rank's MPIR_CVAR_CH4_NETMOD: "-" leaves it unset, and "bare" also takes the
// rank's adapter away. With "cramped" it may lock too little memory, and with "quiet" it makes no
// report.
//
// RUN: name=ib-rma on=ib ours needs=ch4 args='ib-rma ib-rma IB-Rma' expect='rank 1: connections 1'
// RUN: name=underscore on=ib ours needs=ch4 args='ib-rma ib_rma IB_RMA'
//      expect='rank 1: connections 1'
// RUN: name=unknown on=ib ours needs=ch4 args='none verbs verbs' fails timeout=20
//      expect='MPIR_CVAR_CH4_NETMOD=verbs is not a netmod; built in: ib-rma'
//
// RUN: name=asked on=ib ours needs=ucx args='ib-rma ib-rma ib_rma'
//      expect='the job runs on ib-rma, as MPIR_CVAR_CH4_NETMOD asks'
// RUN: name=ucx on=ib,none ours needs=ucx args='ucx ucx UCX'
//      expect='the job runs on ucx, as MPIR_CVAR_CH4_NETMOD asks'
// RUN: name=unset ranks=3 on=ib,roce ours needs=ucx args='ib-rma - - -'
//      expect='the job runs on ib-rma, since every rank has a usable adapter'
// RUN: name=no-adapters on=none ours needs=ucx args='ucx - -'
//      expect='the job runs on ucx, since rank 0 has no usable adapter'
// RUN: name=one-bare-node ranks=3 on=ib ours needs=ucx args='ucx - - bare'
//      expect='the job runs on ucx, since rank 2 has no usable adapter'
// RUN: name=one-bare-of-two-nodes ranks=4 layout=cliques on=ib ours needs=ucx
//      args='ucx - bare - bare' expect='the job runs on ucx, since rank 1 has no usable adapter'
// RUN: name=one-cramped-node on=ib ours needs=ucx args='ucx quiet cramped'
//      expect='the job runs on ucx, since rank 1 may lock too little memory. Raise ulimit -l'
// RUN: name=quiet-without-adapter on=ib ours needs=ucx args='ucx quiet bare'
//      expect='^No Errors$' reject='the job runs on'
// RUN: name=one-rank ranks=1 on=none ours needs=ucx args='ucx -' expect='the job runs on ucx'
// RUN: name=one-rank-asks ranks=3 on=ib ours needs=ucx args='ucx - ucx -'
//      expect='the job runs on ucx, as MPIR_CVAR_CH4_NETMOD asks'
// RUN: name=no-fallback-if-asked on=ib ours needs=ucx args='none ib-rma bare' fails timeout=20
//      expect='rank 1: no usable RDMA adapter'
// RUN: name=different ranks=3 on=ib ours needs=ucx args='none - ib-rma ucx' fails timeout=20
//      expect='NETMOD is ib-rma on rank 1 but ucx on rank 2.*built in: ib-rma, ucx$'
// RUN: name=one-unknown on=ib ours needs=ucx args='none ucx ofi' fails timeout=20
//      expect='rank 1: MPIR_CVAR_CH4_NETMOD=ofi is not a netmod; built in: ib-rma, ucx$'
#include "check.h"
#include "memlock.h"
#include "ucx.h"

static void set_environment(const char* word) {
    setenv(CVAR("REPORT"), strcmp(word, "quiet") == 0 ? "0" : "1", 1);
    setenv("UCX_TLS", "sm,self", 1);
    setenv("MPIR_CVAR_CH4_NETMOD", word, 1);
    static const char* const names_no_netmod[] = {"-", "bare", "cramped", "quiet"};
    for (int i = 0; i < LENGTH(names_no_netmod); i++) {
        if (strcmp(word, names_no_netmod[i]) == 0) {
            unsetenv("MPIR_CVAR_CH4_NETMOD");
        }
    }
    if (strcmp(word, "cramped") == 0) {
        limit_locked_memory(MIB);
    }
    if (strcmp(word, "bare") == 0) {
        setenv("SOFTHCA_NO_ADAPTER", "1", 1);
    }
}

int main(int argc, char** argv) {
    const char* launched_as = getenv("PMI_RANK");
    CHECK(launched_as != NULL);
    const int position = 2 + (int)strtol(launched_as, NULL, 10);
    CHECK(position < argc);
    set_environment(argv[position]);
    test_start(1);

    char sent[100];
    char received[sizeof sent];
    const int left = (rank + ranks - 1) % ranks;
    fill(sent, sizeof sent, rank);
    MPI_Sendrecv(sent, sizeof sent, MPI_BYTE, (rank + 1) % ranks, 0, received, sizeof received,
                 MPI_BYTE, left, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK_PATTERN(received, sizeof received, left);
    int flag;
    MPI_Iprobe(MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE); /* it polls */

    if (strcmp(argv[1], "ib-rma") == 0) {
        CHECK_COUNTED(ANY_SEND, 1);
        CHECK_EQ(ucx_polls, 0);
    } else {
        CHECK(strcmp(argv[1], "ucx") == 0);
        CHECK_COUNTED(ANY_SEND "+connections", 0);
        CHECK(ucx_polls > 0 || ranks == 1);
    }
    return test_end();
}
