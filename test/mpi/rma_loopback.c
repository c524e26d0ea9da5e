// News of a flush can reach a rank of the same node by shared memory, ahead of the adapter's write.
// So that flush reads back, and one to another node does not.
//
// RUN: ranks=4 layout=cliques on=ib,adversarial,rxe except=pair,lossy ours needs=ch4
#include "windows.h"

int main(void) {
    MPI_Comm node;
    int nodes[4], first;
    test_start(4);
    CHECK_EQ(ranks, LENGTH(nodes));
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Allreduce(&rank, &first, 1, MPI_INT, MPI_MIN, node);
    MPI_Allgather(&first, 1, MPI_INT, nodes, 1, MPI_INT, MPI_COMM_WORLD);

    struct window window = open_window(CREATED, sizeof nodes);
    begin_epoch(window.win, LOCK_ALL, 0);
    for (int target = 0; target < ranks; target++) {
        describe("a put to rank %d", target);
        mark_counters();
        MPI_Put(&rank, 1, MPI_INT, target, rank * (MPI_Aint)sizeof(int), 1, MPI_INT, window.win);
        MPI_Win_flush(target, window.win);
        CHECK_COUNTED("put_rdma", target != rank);
        CHECK_COUNTED("rma_read_backs", target != rank && nodes[target] == first);
    }
    end_epoch(window.win, LOCK_ALL, 0);
    for (int origin = 0; origin < ranks; origin++) {
        CHECK_EQ(((int*)window.memory)[origin], origin);
    }
    close_window(&window);
    MPI_Comm_free(&node);
    return test_end();
}
