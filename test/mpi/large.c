// One message, by the large-count calls, that is longer than the adapter's longest or than the
// limit on locked memory. Arguments: BYTES, the counter that must show its path, and perhaps a
// limit in KiB to set.
//
// RUN: name=split on=ib,adversarial softhca='--max-msg-size 4096'
//      args='4194312 rendezvous_read'
// RUN: name=over-max-message on=rxe full args='8388616 rendezvous_read'
// RUN: name=4GiB on=ib full timeout=300 args='4294967304 rendezvous_read'
// RUN: name=4GiB-copied on=ib full timeout=300 MPIR_CVAR_CH4_IB_RMA_ZERO_COPY=0
//      args='4294967304 rendezvous_pipeline'
// RUN: name=unpinnable on=ib ours args='268435456 rendezvous_pipeline 8192'
//      MPIR_CVAR_CH4_NUM_VCIS=1
// RUN: name=unpinnable on=rxe ours memlock=8192 args='8388608 rendezvous_pipeline'
// RUN: name=unpinnable-256MiB on=rxe ours full memlock=8192 timeout=120
//      args='268435456 rendezvous_pipeline'
// RUN: name=no-start on=rxe ours memlock=1024 fails args='8 send_inline'
//      MPIR_CVAR_CH4_NETMOD=ib-rma MPIR_CVAR_NEMESIS_NETMOD=ib-rma
//      expect='on host \S+\. The limit .*ulimit -l\) is 1024 KiB.* at least [34]\d\d\d KiB\. Raise'
#include "memlock.h"

int main(int argc, char** argv) {
    CHECK(argc >= 3);
    if (argc > 3) {
        limit_locked_memory(strtoull(argv[3], NULL, 10) * KIB);
    }
    test_start(2);
    MPI_Count bytes = strtoll(argv[1], NULL, 10), count;
    char* buffer = malloc(bytes + 8);
    CHECK(buffer != NULL);
    erase(buffer + bytes, 8);
    if (rank == 0) {
        fill(buffer, bytes, 1);
        MPI_Send_c(buffer, bytes, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    } else {
        MPI_Status status;
        MPI_Probe(0, 0, MPI_COMM_WORLD, &status);
        MPI_Get_count_c(&status, MPI_BYTE, &count);
        CHECK_EQ(count, bytes);
        MPI_Recv_c(buffer, bytes + 8, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &status);
        MPI_Get_count_c(&status, MPI_BYTE, &count);
        CHECK_EQ(count, bytes);
        CHECK_PATTERN(buffer, bytes, 1);
        CHECK_UNTOUCHED(buffer + bytes, 8);
        CHECK_COUNTED(argv[2], 1);
        CHECK_COUNTED_AT_LEAST("work_requests", strcmp(argv[2], "rendezvous_read") == 0 ? 3 : 1);
    }
    free(buffer);
    return test_end();
}
