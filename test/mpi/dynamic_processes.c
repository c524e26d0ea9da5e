// Processes of different jobs meet by spawn, connect and accept, and then use every protocol.
//
// RUN: on=ib,adversarial,rxe ours needs=ch4
// RUN: name=one-node on=ib layout=node ours needs=ch4
// RUN: name=alone ranks=1 on=roce ours needs=ch4
// RUN: name=unasked on=ib ours needs=ucx MPIR_CVAR_CH4_NETMOD=
#include "check.h"

enum { CHILDREN = 2, LONG = 200 * KIB };

static void check_messages(MPI_Comm inter) {
    static char sent[LONG], received[LONG];
    int others;
    MPI_Comm_remote_size(inter, &others);
    mark_counters();
    for (int peer = 0; peer < others; peer++) {
        for (int bytes = 8; bytes <= LONG; bytes *= 160) {
            fill(sent, bytes, rank + bytes);
            MPI_Sendrecv(sent, bytes, MPI_BYTE, peer, 0, received, bytes, MPI_BYTE, peer, 0, inter,
                         MPI_STATUS_IGNORE);
            CHECK_PATTERN(received, bytes, peer + bytes);
        }
    }
    CHECK_COUNTED("send_rendezvous", others);
}

static void check_union(MPI_Comm inter, bool is_second) {
    MPI_Comm all;
    MPI_Win win;
    int size, own;
    int64_t *tickets, ticket, sum;
    const int64_t one = 1;
    MPI_Intercomm_merge(inter, is_second, &all);
    MPI_Comm_size(all, &size);
    MPI_Comm_rank(all, &own);
    MPI_Win_allocate(sizeof(*tickets), 1, MPI_INFO_NULL, all, &tickets, &win);
    *tickets = 0;
    MPI_Barrier(all);
    MPI_Win_lock(MPI_LOCK_SHARED, size - 1, 0, win);
    MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, size - 1, 0, MPI_SUM, win);
    MPI_Win_unlock(size - 1, win);
    MPI_Allreduce(&ticket, &sum, 1, MPI_INT64_T, MPI_SUM, all);
    CHECK_EQ(sum, size * (size - 1) / 2);
    MPI_Win_free(&win);
    MPI_Comm_free(&all);
}

static void use_and_disconnect(MPI_Comm inter, bool is_second) {
    check_messages(inter);
    check_union(inter, is_second);
    MPI_Comm_disconnect(&inter);
}

/* A caller that has given up must not be taken for the next one. */
static void give_up_once(const char* port) {
    MPI_Comm inter;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "timeout", "1");
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK_EQ(error_class(MPI_Comm_connect(port, info, 0, MPI_COMM_WORLD, &inter)), MPI_ERR_PORT);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Info_free(&info);
}

static void be_parent(const char* program, bool is_first_time) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm children, callers;
    describe("as a parent");
    MPI_Comm_spawn(program, MPI_ARGV_NULL, CHILDREN, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &children,
                   MPI_ERRCODES_IGNORE);
    if (rank == 0) {
        MPI_Open_port(MPI_INFO_NULL, port);
    }
    const int root = rank == 0 ? MPI_ROOT : MPI_PROC_NULL;
    int must_give_up = is_first_time;
    MPI_Bcast(port, sizeof port, MPI_CHAR, root, children);
    MPI_Bcast(&must_give_up, 1, MPI_INT, root, children);
    use_and_disconnect(children, false);

    describe("as a server");
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &callers);
    use_and_disconnect(callers, false);
    if (rank == 0) {
        MPI_Close_port(port);
    }
}

static void be_child(MPI_Comm parent) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm server;
    int must_give_up;
    describe("as a child");
    MPI_Bcast(port, sizeof port, MPI_CHAR, 0, parent);
    MPI_Bcast(&must_give_up, 1, MPI_INT, 0, parent);
    if (must_give_up) {
        give_up_once(port);
    }
    use_and_disconnect(parent, true);

    describe("as a client");
    MPI_Comm_connect(port, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &server);
    use_and_disconnect(server, true);
}

int main(int argc, char** argv) {
    MPI_Comm parent;
    test_start(argc);
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) {
        be_child(parent);
        rank = -1; /* only the parent reports */
    } else {
        be_parent(argv[0], true);
        be_parent(argv[0], false);
    }
    return test_end();
}
