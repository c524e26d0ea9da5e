// Sessions use the netmod without MPI_Init, and MPI-IO's exchanges travel by it.
//
// RUN: ranks=4 on=ib,adversarial needs=ch4
// RUN: name=shm ranks=4 layout=cliques on=ib needs=ch4
#include <unistd.h>

#include "check.h"

enum { BLOCK = 1000, BLOCKS = 300, BYTES = BLOCK * BLOCKS };

static MPI_Comm open_world(MPI_Session* session) {
    MPI_Group group;
    MPI_Comm world;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, session);
    MPI_Group_from_session_pset(*session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "ib-rma", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &world);
    MPI_Group_free(&group);
    MPI_Comm_rank(world, &rank);
    MPI_Comm_size(world, &ranks);
    return world;
}

static void check_ring(MPI_Comm world) {
    static char data[BYTES];
    const int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
    fill(data, BYTES, rank);
    mark_counters();
    MPI_Sendrecv_replace(data, BYTES, MPI_BYTE, next, 0, previous, 0, world, MPI_STATUS_IGNORE);
    CHECK_PATTERN(data, BYTES, previous);
    CHECK_COUNTED("send_rendezvous", 1);
}

/* The ranks' blocks alternate in the file, so the ranks exchange them before writing. */
static void check_file(MPI_Comm world) {
    static char data[BYTES];
    char path[] = "/tmp/ib-rma-test-XXXXXX";
    MPI_Datatype blocks;
    MPI_File file;
    if (rank == 0) {
        CHECK_EQ(close(mkstemp(path)), 0);
    }
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, world);
    MPI_Type_vector(BLOCKS, BLOCK, BLOCK * ranks, MPI_BYTE, &blocks);
    MPI_Type_commit(&blocks);
    CHECK_EQ(
        MPI_File_open(world, path, MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file),
        MPI_SUCCESS);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);

    fill(data, BYTES, rank);
    mark_counters();
    MPI_File_set_view(file, (MPI_Offset)rank * BLOCK, MPI_BYTE, blocks, "native", MPI_INFO_NULL);
    MPI_File_write_all(file, data, BYTES, MPI_BYTE, MPI_STATUS_IGNORE);
    CHECK_COUNTED_AT_LEAST("send_rendezvous", rank == ranks - 1); /* to rank 0, which writes */
    MPI_File_sync(file);
    MPI_Barrier(world);
    MPI_File_sync(file);

    const int next = (rank + 1) % ranks;
    MPI_File_set_view(file, (MPI_Offset)next * BLOCK, MPI_BYTE, blocks, "native", MPI_INFO_NULL);
    MPI_File_read_all(file, erase(data, BYTES), BYTES, MPI_BYTE, MPI_STATUS_IGNORE);
    CHECK_PATTERN(data, BYTES, next);
    MPI_File_close(&file);
    MPI_Type_free(&blocks);
}

int main(void) {
    int provided;
    MPI_Session first, second;
    MPI_Comm unused = open_world(&first);
    MPI_Comm world = open_world(&second);
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    find_counters();
    /* The adapter must stay open for the other session. */
    MPI_Comm_free(&unused);
    MPI_Session_finalize(&first);
    check_ring(world);

    MPI_Init(NULL, NULL); /* MPICH's MPI-IO needs it */
    check_file(world);
    MPI_Finalize();
    check_ring(world);
    MPI_T_pvar_session_free(&counter_session);
    MPI_T_finalize();
    MPI_Barrier(world); /* MPICH has now freed the strings of its control variables */
    MPI_Bcast(&provided, 1, MPI_INT, 0, world);
    MPI_Comm_free(&world);
    MPI_Session_finalize(&second);
    if (rank == 0) {
        fputs("No Errors\n", stdout);
    }
    return 0;
}
