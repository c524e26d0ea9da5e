/* An ordinary lock that follows an MPI_MODE_NOCHECK epoch on the same target must be released.
 * If it is not, the next rank waits for ever. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char** argv) {
    int rank = 0;
    int size = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    int visits = 0;
    MPI_Win window;
    MPI_Win_create(&visits, sizeof visits, sizeof visits, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    for (int target = 0; target < size; target++) {
        MPI_Win_lock(MPI_LOCK_SHARED, target, MPI_MODE_NOCHECK, window);
        MPI_Win_unlock(target, window);
    }
    MPI_Barrier(MPI_COMM_WORLD);

    const int one = 1;
    for (int target = 0; target < size; target++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window);
        MPI_Accumulate(&one, 1, MPI_INT, target, 0, 1, MPI_INT, MPI_SUM, window);
        MPI_Win_unlock(target, window);
    }
    MPI_Win_free(&window);

    if (visits != size) {
        fprintf(stderr, "rank %d was visited %d times, not %d\n", rank, visits, size);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Finalize();
    if (rank == 0) {
        puts(" No Errors");
    }
    return 0;
}
