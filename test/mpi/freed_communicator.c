// A pending receive keeps its communicator: its context is not reused, and its handler is called.
//
// RUN: ranks=2
#include "check.h"

static void context_is_not_reused(void) {
    MPI_Comm first;
    MPI_Comm second;
    MPI_Request pending = MPI_REQUEST_NULL;
    int early = 0;
    int late = 0;
    MPI_Comm_dup(MPI_COMM_WORLD, &first);
    if (rank == 0) {
        MPI_Irecv(&early, 1, MPI_INT, 1, 0, first, &pending);
    }
    MPI_Comm_free(&first);
    MPI_Comm_dup(MPI_COMM_WORLD, &second);
    if (rank == 0) {
        MPI_Recv(&late, 1, MPI_INT, 1, 0, second, MPI_STATUS_IGNORE);
        MPI_Cancel(&pending);
        MPI_Wait(&pending, MPI_STATUS_IGNORE);
        CHECK(early == 0 && late == 7);
    } else {
        MPI_Send(&(int){7}, 1, MPI_INT, 0, 0, second);
    }
    MPI_Comm_free(&second);
}

static void own_handler_is_called(void) {
    MPI_Comm comm;
    int values[2] = {1, 2};
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    if (rank == 0) {
        MPI_Request request;
        MPI_Irecv(values, 1, MPI_INT, 1, 0, comm, &request);
        CHECK_EQ(error_class(MPI_Wait(&request, MPI_STATUS_IGNORE)), MPI_ERR_TRUNCATE);
    } else {
        MPI_Send(values, 2, MPI_INT, 0, 0, comm);
    }
    MPI_Comm_free(&comm);
}

int main(void) {
    test_start(2);
    context_is_not_reused();
    own_handler_is_called();
    return test_end();
}
