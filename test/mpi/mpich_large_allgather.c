// An allgather is right where the blocks lie more than 2 GiB into the buffer.
//
// RUN: ranks=4 on=ib ours needs=ch4
#include <sys/mman.h>

#include "coll.h"

int main(void) {
    const MPI_Aint extent = 1100L * MIB;
    MPI_Datatype distant;
    test_start(4);
    char* buffer = mmap(NULL, ranks * extent, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(buffer != MAP_FAILED);
    MPI_Type_create_resized(MPI_INT, 0, extent, &distant);
    MPI_Type_commit(&distant);
    memcpy(buffer + rank * extent, &rank, sizeof rank);
    force(MPI_COMM_WORLD, "allgather", "recursive_doubling");
    MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, buffer, 1, distant, MPI_COMM_WORLD);
    CHECK_EQ(calls_of("allgather", "recursive_doubling"), 1);
    for (int from = 0; from < ranks; from++) {
        CHECK_EQ(memcmp(buffer + from * extent, &from, sizeof from), 0);
    }
    MPI_Type_free(&distant);
    return test_end();
}
