// The broadcasts that scatter are right where one rank's share is over 2 GiB.
//
// RUN: ranks=2 on=ib full timeout=300 ours needs=ch4
#include "coll.h"

int main(void) {
    static const char* const algorithms[] = {"scatter_doubling", "scatter_ring"};
    const MPI_Count bytes = 4100L * MIB;
    test_start(2);
    char* buffer = allocate(bytes);
    for (int i = 0; i < LENGTH(algorithms); i++) {
        describe("%s", algorithms[i]);
        force(MPI_COMM_WORLD, "bcast", algorithms[i]);
        if (rank == 0) {
            fill(buffer, bytes, i);
        }
        MPI_Bcast_c(buffer, bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
        CHECK_EQ(calls_of("bcast", algorithms[i]), 1);
        CHECK_PATTERN(buffer, bytes, i);
    }
    free(buffer);
    return test_end();
}
