// CH4 posts a wildcard receive twice. The service thread matches the netmod's half, and before
// MPICH has heard of that, a message comes for the half in shared memory. It must go to the next
// receive.
//
// RUN: ranks=3 layout=cliques on=ib,adversarial,rxe except=pair,lossy ours needs=ch4
#include "handover.h"
#include "shapes.h"

enum { RECEIVER, REMOTE, NEIGHBOUR };
enum { SHORT = 4, LONG = 40000 }; /* ints */
/* The receiver's first call when it is back. */
enum first_call { WAIT, CANCEL, NEXT_RECEIVE, PROBE, FIRST_CALLS };

static int *buffer, seed;

static void receive(const struct shape* shape, enum first_call first_call) {
    MPI_Request first, second = MPI_REQUEST_NULL;
    MPI_Status status;
    int word = 0, is_cancelled;
    mark_counters();
    MPI_Irecv(buffer, shape->count, shape->type, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &first);
    leave_until_partner_is_done();
    CHECK_COUNTED_AT_LEAST("service_takeovers", 1);
    if (first_call == CANCEL) {
        MPI_Cancel(&first);
    } else if (first_call == NEXT_RECEIVE) {
        MPI_Irecv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &second);
    } else if (first_call == PROBE) {
        MPI_Probe(NEIGHBOUR, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Wait(&first, &status);
    MPI_Test_cancelled(&status, &is_cancelled);
    CHECK(!is_cancelled);
    CHECK_EQ(status.MPI_SOURCE, REMOTE);
    CHECK_EQ(received_count(&status, MPI_INT), shape->ints);
    check_shape(buffer, shape, seed);
    if (first_call != NEXT_RECEIVE) {
        MPI_Irecv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &second);
    }
    MPI_Wait(&second, &status);
    CHECK_EQ(status.MPI_SOURCE, NEIGHBOUR);
    CHECK_EQ(word, seed);
}

static void run_case(enum shape_kind kind, int ints, enum first_call first_call) {
    struct shape shape = make_shape(kind, ints);
    MPI_Request request;
    describe("%d ints, %s, first call %d", ints, shape.name, first_call);
    seed++;
    if (kind == CONTIGUOUS) { /* a predefined type takes the shortcut */
        MPI_Type_free(&shape.type);
    }
    struct shape used = shape;
    used.type = kind == CONTIGUOUS ? MPI_INT : shape.type;
    used.count = kind == CONTIGUOUS ? ints : shape.count;
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == RECEIVER) {
        receive(&used, first_call);
    } else if (rank == REMOTE) {
        fill_shape(buffer, &used, seed);
        await_partners_leaving();
        MPI_Ssend(buffer, used.count, used.type, RECEIVER, 0, MPI_COMM_WORLD);
        give_turn(NEIGHBOUR);
    } else {
        await_turn(REMOTE);
        MPI_Isend(&seed, 1, MPI_INT, RECEIVER, 0, MPI_COMM_WORLD, &request);
        recall_partner();
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    free_shape(&shape);
}

int main(void) {
    struct process processes[3];
    MPI_Comm node;
    int on_node;
    prepare_for_absences(3);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &on_node);
    MPI_Comm_free(&node);
    CHECK_EQ(on_node, rank == REMOTE ? 1 : 2);
    MPI_Allgather(&own_process, sizeof own_process, MPI_BYTE, processes, sizeof own_process,
                  MPI_BYTE, MPI_COMM_WORLD);
    partner_process = processes[rank == RECEIVER ? REMOTE : RECEIVER];
    buffer = allocate(shape_span(LONG));
    for (enum first_call first_call = 0; first_call < FIRST_CALLS; first_call++) {
        run_case(CONTIGUOUS, SHORT, first_call);
        run_case(CONTIGUOUS, LONG, first_call);
        run_case(SINGLES, LONG, first_call);
    }
    free(buffer);
    return test_end();
}
