// On RoCE, the verbs that need the peer's Ethernet address fail if one ARP request is lost. The
// connection is made all the same, and a peer that stays out of reach is merely lost.
//
// RUN: name=handle ranks=4 on=roce ours cflags=-rdynamic args='3 0'
// RUN: name=queue-pair ranks=4 on=roce ours cflags=-rdynamic args='0 3'
// RUN: name=for-good ranks=4 on=roce ours cflags=-rdynamic args='1000000 0' fails
//      MPIR_CVAR_CH4_IB_RMA_PEER_TIMEOUT=1
//      expect='cannot connect rank 0 .* to rank 2.*no answer in 3 s.*There is no route'
// RUN: name=apart ranks=4 on=ib ours cflags=-rdynamic args='0 0' fails softhca='--ud-loss 1'
//      MPIR_CVAR_CH4_IB_RMA_PEER_TIMEOUT=1 expect='cannot connect rank .*no answer in 3 s'
//      expect='MPI_Init|internal_Init'
#define _GNU_SOURCE
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>

#include "check.h"
#include "next.h"

enum { STRANGER = 2 }; /* whom rank 0 does not meet at the start */

static atomic_long handles_to_refuse, connections_to_refuse;

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
struct ibv_ah* ibv_create_ah(struct ibv_pd* domain, struct ibv_ah_attr* route) {
    if (handles_to_refuse-- > 0) {
        errno = ETIMEDOUT;
        return NULL;
    }
    return NEXT(ibv_create_ah)(domain, route);
}

int ibv_modify_qp(struct ibv_qp* pair, struct ibv_qp_attr* attributes, int mask) {
    if ((mask & IBV_QP_AV) != 0 && connections_to_refuse-- > 0) {
        return ETIMEDOUT;
    }
    return NEXT(ibv_modify_qp)(pair, attributes, mask);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

int main(int argc, char** argv) {
    CHECK_EQ(argc, 3);
    setenv(CVAR("PROBE_INTERVAL"), "0", 1);
    /* A route is looked for once for each port. */
    const char* own_rank = getenv("PMI_RANK");
    if (own_rank != NULL && strtol(own_rank, NULL, 10) == STRANGER) {
        setenv("SOFTHCA_HOST", "1", 1);
    }
    test_start(4);
    if (rank == 0) {
        const long handles = strtol(argv[1], NULL, 10), connections = strtol(argv[2], NULL, 10);
        handles_to_refuse = handles;
        connections_to_refuse = connections;
        MPI_Ssend(&ranks, 1, MPI_INT, STRANGER, 0, MPI_COMM_WORLD);
        CHECK_COUNTED_AT_LEAST("handshake_unrouted", handles + connections);
        CHECK_COUNTED("connections", 1);
    } else if (rank == STRANGER) {
        int received = 0;
        MPI_Recv(&received, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_EQ(received, ranks);
    }
    return test_end();
}
