/* A reduction large enough for MPICH's two-level algorithm, on every subset of the ranks, to
 * every root, in place and not. With two ranks on each of two nodes, that covers a root and a
 * rank 0 that are alone on their node, lead it, or do neither. */
#include <mpi.h>
#include <stdio.h>

enum { kCount = 4096, kMostRanks = 5 };

static int count_wrong_sums(MPI_Comm comm, int root, int in_place) {
    static int mine[kCount];
    static int sums[kCount];
    int rank = 0;
    int size = 0;
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    in_place = in_place && rank == root;
    for (int i = 0; i < kCount; i++) {
        mine[i] = (i + 1) << rank;
        sums[i] = in_place ? mine[i] : -1;
    }
    MPI_Reduce(in_place ? MPI_IN_PLACE : mine, rank == root ? sums : NULL, kCount, MPI_INT, MPI_SUM,
               root, comm);

    int wrong = 0;
    for (int i = 0; rank == root && i < kCount; i++) {
        wrong += sums[i] != (i + 1) * ((1 << size) - 1);
    }
    return wrong;
}

static void check_subset(MPI_Comm comm, int members) {
    int size = 0;
    MPI_Comm_size(comm, &size);
    for (int root = 0; root < size; root++) {
        for (int in_place = 0; in_place < 2; in_place++) {
            const int wrong = count_wrong_sums(comm, root, in_place);
            if (wrong != 0) {
                fprintf(stderr, "ranks %#x, root %d, in place %d: %d wrong sums\n", members, root,
                        in_place, wrong);
                MPI_Abort(MPI_COMM_WORLD, 1);
            }
        }
    }
}

int main(int argc, char** argv) {
    int rank = 0;
    int size = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    for (int members = 1; members < 1 << (size < kMostRanks ? size : kMostRanks); members++) {
        const int member = rank < kMostRanks && (members >> rank & 1);
        MPI_Comm comm;
        MPI_Comm_split(MPI_COMM_WORLD, member ? 0 : MPI_UNDEFINED, rank, &comm);
        if (member) {
            check_subset(comm, members);
            MPI_Comm_free(&comm);
        }
    }
    MPI_Finalize();
    if (rank == 0) {
        puts(" No Errors");
    }
    return 0;
}
