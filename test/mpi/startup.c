// What a job says when it starts and ends: with and without an adapter, and with good and bad
// settings. Rank 0 sends three large messages to each of the others.
//
// RUN: name=one-rank ranks=1 on=ib,none MPIR_CVAR_NEMESIS_NETMOD=ib-rma
// RUN: name=one-node ranks=3 layout=node on=ib,none MPIR_CVAR_NEMESIS_NETMOD=ib-rma
// RUN: name=no-adapter ranks=2 on=none ours fails timeout=20 MPIR_CVAR_NEMESIS_NETMOD=ib-rma
//      expect='no usable RDMA adapter.*Looked for.*ibv_devinfo'
//
// RUN: name=chosen ranks=2 on=rxe MPIR_CVAR_CH4_IB_RMA_ADAPTER=rxe0
//      MPIR_CVAR_CH4_IB_RMA_PORT=1 MPIR_CVAR_CH4_IB_RMA_GID_INDEX=1
// RUN: name=bad-adapter ranks=2 on=rxe ours MPIR_CVAR_CH4_IB_RMA_ADAPTER=mlx9 fails
//      expect='MPIR_CVAR_CH4_IB_RMA_ADAPTER=mlx9 cannot be used.*Valid values: .*rxe0'
// RUN: name=bad-port ranks=2 on=ib ours MPIR_CVAR_CH4_IB_RMA_PORT=9 fails
//      expect='MPIR_CVAR_CH4_IB_RMA_PORT=9 cannot be used.*Valid values: .*\b1\b'
// RUN: name=bad-gid ranks=2 on=roce ours MPIR_CVAR_CH4_IB_RMA_GID_INDEX=99 fails
//      expect='MPIR_CVAR_CH4_IB_RMA_GID_INDEX=99 cannot be used.*Valid values: .*\b[01]\b'
// RUN: name=misspelled ranks=2 on=ib ours MPIR_CVAR_CH4_IB_RMA_EAGER_LIMT=1K
//      expect='EAGER_LIMT is not a setting.*mean MPIR_CVAR_CH4_IB_RMA_EAGER_LIMIT'
//      reject='(?s)not a setting.*not a setting'
// RUN: name=highest-limit ranks=2 on=ib ours MPIR_CVAR_CH4_IB_RMA_EAGER_LIMIT=64K
// RUN: name=bad-limit ranks=2 on=ib ours MPIR_CVAR_CH4_IB_RMA_EAGER_LIMIT=-5 fails
//      expect='MPIR_CVAR_CH4_IB_RMA_EAGER_LIMIT=-5 is not valid: .*\d'
// RUN: name=unparsable-limit ranks=2 on=ib ours MPIR_CVAR_CH4_IB_RMA_EAGER_LIMIT=lots fails
//      expect='MPIR_CVAR_CH4_IB_RMA_EAGER_LIMIT=lots is not valid: .*\d'
// RUN: name=bad-switch ranks=2 on=ib ours MPIR_CVAR_CH4_IB_RMA_REG_CACHE=maybe fails
//      expect='MPIR_CVAR_CH4_IB_RMA_REG_CACHE=maybe is not valid: .*(true|1|yes|on)\b'
// RUN: name=bad-yield ranks=2 on=ib ours MPIR_CVAR_CH4_IB_RMA_YIELD=often fails
//      expect='MPIR_CVAR_CH4_IB_RMA_YIELD=often is not valid: .*auto.*always.*never'
//
// RUN: name=report ranks=2 on=ib ours MPIR_CVAR_CH4_IB_RMA_REPORT=1
//      expect='^ib-rma: rank 0: (ib_rma_)?send_rendezvous 3$'
//      expect='^ib-rma: rank 1: (ib_rma_)?rendezvous_read 3$' reject='probes [1-9]'
//      expect='^ib-rma: rank 1: (ib_rma_)?connections 1$' reject=' 0$'
#include "check.h"

enum { BYTES = 100000, MESSAGES = 3 };
static char buffer[BYTES];

int main(void) {
    test_start(1);
    for (int seed = 0; seed < MESSAGES; seed++) {
        if (rank == 0) {
            fill(buffer, BYTES, seed);
            for (int other = 1; other < ranks; other++) {
                MPI_Send(buffer, BYTES, MPI_BYTE, other, 0, MPI_COMM_WORLD);
            }
        } else {
            MPI_Recv(buffer, BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK_PATTERN(buffer, BYTES, seed);
        }
    }
    return test_end();
}
