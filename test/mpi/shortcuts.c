// Calls that have a shortcut give the same results and errors with it as without.
//
// RUN: ranks=2 on=ib,adversarial,rxe
// RUN: name=off ranks=2 on=ib MPIR_CVAR_CH4_IB_RMA_SHORTCUTS=0
// RUN: name=mixed ranks=4 on=ib ODD_RANKS_WITHOUT=1
// RUN: name=shm ranks=4 on=ib layout=cliques
// RUN: name=threads ranks=2 on=ib MPIR_CVAR_DEFAULT_THREAD_LEVEL=MPI_THREAD_MULTIPLE
// RUN: name=vcis ranks=2 on=ib needs=per-vci MPIR_CVAR_CH4_NUM_VCIS=3
#include "check.h"

#define CHECK_ERROR(call, expected) CHECK_EQ(error_class(call), expected)

static int word;
static int partner;

static void bad_messages_are_refused(MPI_Comm comm) {
    MPI_Request request;
    MPI_Status* ignored = MPI_STATUS_IGNORE;
    CHECK_ERROR(MPI_Send(&word, -1, MPI_INT, partner, 0, comm), MPI_ERR_COUNT);
    CHECK_ERROR(MPI_Send(NULL, 1, MPI_INT, partner, 0, comm), MPI_ERR_BUFFER);
    CHECK_ERROR(MPI_Send(&word, 1, MPI_DATATYPE_NULL, partner, 0, comm), MPI_ERR_TYPE);
    CHECK_ERROR(MPI_Send(&word, 1, (MPI_Datatype)MPI_SUM, partner, 0, comm), MPI_ERR_TYPE);
    CHECK_ERROR(MPI_Send(&word, 1, MPI_INT, ranks, 0, comm), MPI_ERR_RANK);
    CHECK_ERROR(MPI_Send(&word, 1, MPI_INT, partner, MPI_ANY_TAG, comm), MPI_ERR_TAG);
    CHECK_ERROR(MPI_Send(&word, 1, MPI_INT, partner, INT32_MAX, comm), MPI_ERR_TAG);
    CHECK_ERROR(MPI_Send(&word, 1, MPI_INT, partner, 0, MPI_COMM_NULL), MPI_ERR_COMM);
    CHECK_ERROR(MPI_Isend(&word, 1, MPI_INT, partner, 0, comm, NULL), MPI_ERR_ARG);
    CHECK_ERROR(MPI_Irecv(&word, 1, MPI_INT, partner, 0, comm, NULL), MPI_ERR_ARG);
    CHECK_ERROR(MPI_Irecv(&word, 1, MPI_INT, partner, -2, comm, &request), MPI_ERR_TAG);
    CHECK_ERROR(MPI_Recv(&word, 1, MPI_INT, -5, 0, comm, ignored), MPI_ERR_RANK);
    CHECK_ERROR(MPI_Recv(&word, 1, MPI_INT, partner, 0, comm, NULL), MPI_ERR_ARG);
    CHECK_ERROR(MPI_Waitall(-1, &request, MPI_STATUSES_IGNORE), MPI_ERR_COUNT);
    request = (MPI_Request)MPI_COMM_WORLD;
    CHECK_ERROR(MPI_Waitall(1, &request, MPI_STATUSES_IGNORE), MPI_ERR_REQUEST);
    CHECK_ERROR(MPI_Wait(&request, ignored), MPI_ERR_REQUEST);
    CHECK_ERROR(MPI_Test(&request, &word, ignored), MPI_ERR_REQUEST);
    CHECK_ERROR(MPI_Start(&request), MPI_ERR_REQUEST);
    CHECK_ERROR(MPI_Wait(NULL, ignored), MPI_ERR_ARG);
    CHECK_ERROR(MPI_Iprobe(partner, 0, comm, NULL, ignored), MPI_ERR_ARG);
    CHECK_ERROR(MPI_Iprobe(ranks, 0, comm, &word, ignored), MPI_ERR_RANK);
    CHECK_ERROR(
        MPI_Sendrecv(&rank, 1, MPI_INT, partner, -1, &word, 1, MPI_INT, partner, 0, comm, ignored),
        MPI_ERR_TAG);
    CHECK_EQ(MPI_Send(&word, 1, MPI_INT, MPI_PROC_NULL, 0, comm), MPI_SUCCESS);

    MPI_Recv_init(&word, 1, MPI_INT, partner, 8, comm, &request);
    MPI_Start(&request);
    CHECK_ERROR(MPI_Start(&request), MPI_ERR_REQUEST);
    CHECK_ERROR(MPI_Test(&request, NULL, ignored), MPI_ERR_ARG);
    MPI_Cancel(&request);
    MPI_Wait(&request, ignored);
    MPI_Request_free(&request);
}

// Plain requests, then a null one, a persistent one and one that fails, then plain ones again.
static void waitall_ends_every_kind(MPI_Comm comm) {
    enum { PLAIN = 20, ALL = 2 * PLAIN + 2 };
    int sent[PLAIN + 1];
    int received[PLAIN + 1] = {0};
    MPI_Request requests[ALL];
    for (int i = 0; i < PLAIN; i++) {
        sent[i] = 100 * rank + i;
        MPI_Irecv(&received[i], 1, MPI_INT, partner, i, comm, &requests[i]);
        MPI_Isend(&sent[i], 1, MPI_INT, partner, i, comm, &requests[PLAIN + 2 + i]);
    }
    requests[PLAIN] = MPI_REQUEST_NULL;
    MPI_Recv_init(&received[PLAIN], 1, MPI_INT, partner, PLAIN, comm, &requests[PLAIN + 1]);
    MPI_Start(&requests[PLAIN + 1]);
    MPI_Send(&sent[3], 1, MPI_INT, partner, PLAIN, comm);
    CHECK_EQ(MPI_Waitall(ALL, requests, MPI_STATUSES_IGNORE), MPI_SUCCESS);
    for (int i = 0; i < ALL; i++) {
        CHECK((requests[i] == MPI_REQUEST_NULL) == (i != PLAIN + 1));
        CHECK(i > PLAIN || received[i] == 100 * partner + (i < PLAIN ? i : 3));
    }
    MPI_Request_free(&requests[PLAIN + 1]);

    MPI_Isend(sent, 2, MPI_INT, partner, 0, comm, &requests[0]);
    MPI_Irecv(received, 1, MPI_INT, partner, 0, comm, &requests[1]);
    CHECK_ERROR(MPI_Waitall(2, requests, MPI_STATUSES_IGNORE), MPI_ERR_IN_STATUS);
}

// The general code takes over at the failure, and the statuses before it must fit its own.
static void waitall_reports_in_statuses(MPI_Comm comm) {
    int two[2] = {rank, rank}, received[3];
    MPI_Request requests[4] = {MPI_REQUEST_NULL};
    MPI_Status statuses[4];
    erase(statuses, sizeof statuses);
    for (int i = 0; i < 3; i++) {
        MPI_Irecv(&received[i], 1, MPI_INT, partner, i, comm, &requests[1 + i]);
        MPI_Send(two, i == 1 ? 2 : 1, MPI_INT, partner, i, comm);
    }
    CHECK_ERROR(MPI_Waitall(4, requests, statuses), MPI_ERR_IN_STATUS);
    CHECK(statuses[0].MPI_SOURCE == MPI_ANY_SOURCE && statuses[1].MPI_SOURCE == partner);
    CHECK_EQ(statuses[1].MPI_ERROR, MPI_SUCCESS);
    CHECK_ERROR(statuses[2].MPI_ERROR, MPI_ERR_TRUNCATE);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    CHECK(received[0] == partner && received[2] == partner);

    MPI_Irecv(received, 1, MPI_INT, partner, 0, comm, requests);
    MPI_Send(two, 2, MPI_INT, partner, 0, comm);
    CHECK_ERROR(MPI_Wait(requests, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
    CHECK(requests[0] == MPI_REQUEST_NULL);
}

static void receive_is_sound(MPI_Comm comm) {
    MPI_Request request;
    MPI_Status status;
    int cancelled = 1, count = 0;
    MPI_Irecv(&word, 1, MPI_INT, partner, 5, comm, &request);
    MPI_Send(&rank, 1, MPI_INT, partner, 5, comm);
    CHECK_EQ(MPI_Wait(&request, &status), MPI_SUCCESS);
    MPI_Test_cancelled(&status, &cancelled);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK(word == partner && !cancelled && count == 1 && status.MPI_TAG == 5);
}

// Shortcuts reuse the requests of receives that have ended.
static void receives_inherit_nothing(MPI_Comm comm) {
    const int two[2] = {0};
    MPI_Request request;
    MPI_Irecv(&word, 1, MPI_INT, partner, 6, comm, &request);
    MPI_Cancel(&request);
    MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
    receive_is_sound(comm);

    MPI_Isend(two, 2, MPI_INT, partner, 0, comm, &request);
    CHECK_ERROR(MPI_Recv(&word, 1, MPI_INT, partner, 0, comm, MPI_STATUS_IGNORE), MPI_ERR_TRUNCATE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    receive_is_sound(comm);

    const int sources[] = {MPI_ANY_SOURCE, MPI_PROC_NULL};
    for (int i = 0; i < LENGTH(sources); i++) {
        MPI_Irecv(&word, 1, MPI_INT, sources[i], 7, comm, &request);
        MPI_Send(&rank, 1, MPI_INT, sources[i] == MPI_PROC_NULL ? MPI_PROC_NULL : partner, 7, comm);
        MPI_Waitall(1, &request, MPI_STATUSES_IGNORE);
        receive_is_sound(comm);
    }
}

static int count_deletion(MPI_Comm comm, int key, void* deletions, void* state) {
    (void)comm, (void)key, (void)state;
    ++*(int*)deletions;
    return MPI_SUCCESS;
}

static bool has_shortcuts(void) {
    return getenv(CVAR("SHORTCUTS")) == NULL && !on_ch3();
}

#define CHECK_SHORTCUT(call)                                 \
    do {                                                     \
        describe("%s", #call);                               \
        mark_counters();                                     \
        CHECK_EQ(call, MPI_SUCCESS);                         \
        CHECK_COUNTED("shortcuts", has_shortcuts() ? 1 : 0); \
    } while (0)

static void check_arrival(const MPI_Status* status) {
    CHECK(word == partner && status->MPI_SOURCE == partner && received_count(status, MPI_INT) == 1);
    word = -1;
}

static void each_call_takes_its_shortcut(void) {
    MPI_Comm comm;
    MPI_Request request, send;
    MPI_Status status;
    int flag = 0;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    const int sources[] = {partner, MPI_ANY_SOURCE};
    for (const int* source = sources; source < sources + LENGTH(sources); source++) {
        CHECK_SHORTCUT(MPI_Send(&rank, 1, MPI_INT, partner, 1, comm));
        for (flag = 0; !flag;) {
            CHECK_SHORTCUT(MPI_Iprobe(*source, 1, comm, &flag, &status));
        }
        CHECK(status.MPI_SOURCE == partner && received_count(&status, MPI_INT) == 1);
        CHECK_SHORTCUT(MPI_Recv(&word, 1, MPI_INT, *source, 1, comm, &status));
        check_arrival(&status);

        CHECK_SHORTCUT(MPI_Sendrecv(&rank, 1, MPI_INT, partner, 2, &word, 1, MPI_INT, *source, 2,
                                    comm, &status));
        check_arrival(&status);

        CHECK_SHORTCUT(MPI_Irecv(&word, 1, MPI_INT, *source, 3, comm, &request));
        CHECK_SHORTCUT(MPI_Isend(&rank, 1, MPI_INT, partner, 3, comm, &send));
        for (flag = 0; !flag;) {
            CHECK_SHORTCUT(MPI_Test(&request, &flag, &status));
        }
        check_arrival(&status);
        MPI_Wait(&send, MPI_STATUS_IGNORE);

        MPI_Recv_init(&word, 1, MPI_INT, *source, 4, comm, &request);
        MPI_Send_init(&rank, 1, MPI_INT, partner, 4, comm, &send);
        for (int round = 0; round < 2; round++) {
            CHECK_SHORTCUT(MPI_Start(&request));
            CHECK_SHORTCUT(MPI_Startall(1, &send));
            CHECK_SHORTCUT(round == 0 ? MPI_Wait(&request, &status)
                                      : MPI_Waitall(1, &request, &status));
            check_arrival(&status);
            MPI_Wait(&send, MPI_STATUS_IGNORE);
        }
        MPI_Request_free(&request);
        MPI_Request_free(&send);
    }
    CHECK_SHORTCUT(MPI_Barrier(comm));
    CHECK_SHORTCUT(MPI_Allreduce(&rank, &word, 1, MPI_INT, MPI_MAX, comm));
    MPI_Comm_free(&comm);
}

// More receives than are kept for reuse, and waits that end within runs of sends of one packet.
static void long_windows_release_their_communicator(void) {
    enum { WINDOW = 700, KEPT = 256, PIECE = 7 };
    static int sent[WINDOW], received[WINDOW];
    static MPI_Request sends[WINDOW], receives[WINDOW];
    int key, deletions = 0;
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, count_deletion, &key, NULL);
    MPI_Comm_set_attr(comm, key, &deletions);
    for (int round = 0; round < 3; round++) {
        mark_counters();
        for (int i = 0; i < WINDOW; i++) {
            MPI_Irecv(&received[i], 1, MPI_INT, partner, 0, comm, &receives[i]);
        }
        if (round > 0 && ranks == 2) {
            CHECK_COUNTED("recv_requests_made", has_shortcuts() ? WINDOW - KEPT : 0);
        }
        for (int i = 0; i < WINDOW; i++) {
            sent[i] = round * WINDOW + i;
            MPI_Isend(&sent[i], 1, MPI_INT, partner, 0, comm, &sends[i]);
        }
        for (int first = 0; first < WINDOW; first += PIECE) {
            CHECK_EQ(MPI_Waitall(PIECE, &sends[first], MPI_STATUSES_IGNORE), MPI_SUCCESS);
            CHECK(first + PIECE == WINDOW || sends[first + PIECE] != MPI_REQUEST_NULL);
        }
        CHECK_EQ(MPI_Waitall(WINDOW, receives, MPI_STATUSES_IGNORE), MPI_SUCCESS);
        for (int i = 0; i < WINDOW; i++) {
            CHECK(sends[i] == MPI_REQUEST_NULL && receives[i] == MPI_REQUEST_NULL);
            CHECK_EQ(received[i], sent[i]);
        }
    }
    MPI_Comm_free(&comm);
    CHECK_EQ(deletions, 1);
    MPI_Comm_free_keyval(&key);
}

static void collectives_run_or_are_refused(MPI_Comm comm) {
    int terms[2] = {rank, 1}, sums[2] = {0};
    double real = 1;
    CHECK_ERROR(MPI_Barrier(MPI_COMM_NULL), MPI_ERR_COMM);
    CHECK_ERROR(MPI_Allreduce(terms, sums, 1, MPI_INT, MPI_SUM, MPI_COMM_NULL), MPI_ERR_COMM);
    CHECK_ERROR(MPI_Allreduce(NULL, sums, 1, MPI_INT, MPI_SUM, comm), MPI_ERR_BUFFER);
    CHECK_ERROR(MPI_Allreduce(terms, NULL, 1, MPI_INT, MPI_SUM, comm), MPI_ERR_BUFFER);
    CHECK_ERROR(MPI_Allreduce(terms, MPI_IN_PLACE, 1, MPI_INT, MPI_SUM, comm), MPI_ERR_BUFFER);
    CHECK_ERROR(MPI_Allreduce(sums, sums, 1, MPI_INT, MPI_SUM, comm), MPI_ERR_BUFFER);
    CHECK_ERROR(MPI_Allreduce(terms, sums, 1, MPI_INT, MPI_OP_NULL, comm), MPI_ERR_OP);
    CHECK_ERROR(MPI_Allreduce(terms, sums, 1, MPI_INT, MPI_REPLACE, comm), MPI_ERR_OP);
    CHECK_ERROR(MPI_Allreduce(terms, sums, 1, MPI_INT, MPI_NO_OP, comm), MPI_ERR_OP);
    CHECK_ERROR(MPI_Allreduce(MPI_IN_PLACE, &real, 1, MPI_DOUBLE, MPI_BAND, comm), MPI_ERR_OP);
    CHECK(MPI_Allreduce(terms, sums, 1, MPI_DATATYPE_NULL, MPI_SUM, comm) != MPI_SUCCESS);

    mark_counters();
    CHECK_EQ(MPI_Barrier(comm), MPI_SUCCESS);
    CHECK_EQ(MPI_Allreduce(terms, sums, 2, MPI_INT, MPI_SUM, comm), MPI_SUCCESS);
    CHECK(sums[0] == ranks * (ranks - 1) / 2 && sums[1] == ranks);
    CHECK_EQ(MPI_Allreduce(MPI_IN_PLACE, terms, 1, MPI_2INT, MPI_MAXLOC, comm), MPI_SUCCESS);
    CHECK_EQ(terms[0], ranks - 1);
    if (rank == 0) {
        CHECK_COUNTED("coll_barrier_slots", 1);
        CHECK_COUNTED("coll_allreduce_slots", 2);
    }
}

static int handled;

static void count_error(MPI_Comm* comm, int* code, ...) {
    (void)comm, (void)code;
    handled++;
}

// This error shows only once the call is under way.
static void unequal_counts_reach_the_handler(void) {
    MPI_Comm pair;
    MPI_Errhandler handler;
    int terms[2] = {0}, sums[2];
    MPI_Comm_split(MPI_COMM_WORLD, rank < 2, 0, &pair);
    MPI_Comm_create_errhandler(count_error, &handler);
    MPI_Comm_set_errhandler(pair, handler);
    mark_counters();
    MPI_Barrier(pair);
    if (rank < 2 && !on_peer() && counted("coll_barrier_slots") == 1) {
        CHECK(MPI_Allreduce(terms, sums, 1 + rank, MPI_INT, MPI_SUM, pair) != MPI_SUCCESS);
        CHECK_EQ(handled, 1);
    }
    MPI_Errhandler_free(&handler);
    MPI_Comm_free(&pair);
}

// A good put comes first, so that the bad ones would have something to join.
static void bad_puts_are_refused(void) {
    static int exposed[4];
    MPI_Win win;
    MPI_Win_create(exposed, sizeof exposed, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    MPI_Win_lock(MPI_LOCK_SHARED, partner, 0, win);
    MPI_Put(&rank, 1, MPI_INT, partner, 0, 1, MPI_INT, win);
    CHECK_ERROR(MPI_Put(NULL, 1, MPI_INT, partner, 1, 1, MPI_INT, win), MPI_ERR_BUFFER);
    CHECK_ERROR(MPI_Put(&rank, -1, MPI_INT, partner, 1, -1, MPI_INT, win), MPI_ERR_COUNT);
    CHECK_ERROR(MPI_Put(&rank, 1, MPI_INT, ranks, 1, 1, MPI_INT, win), MPI_ERR_RANK);
    CHECK_ERROR(MPI_Get(&word, 1, MPI_INT, partner, -1, 1, MPI_INT, win), MPI_ERR_DISP);
    CHECK_ERROR(MPI_Get(&word, 1, MPI_INT, partner, 1, 1, MPI_INT, MPI_WIN_NULL), MPI_ERR_WIN);
    MPI_Put(&ranks, 1, MPI_INT, partner, 2, 1, MPI_INT, win);
    MPI_Win_unlock(partner, win);
    CHECK_ERROR(MPI_Put(&rank, 1, MPI_INT, partner, 1, 1, MPI_INT, win), MPI_ERR_RMA_SYNC);
    MPI_Win_free(&win);
    CHECK(exposed[0] == partner && exposed[1] == 0 && exposed[2] == ranks);
}

int main(void) {
    const char* launched_as = getenv("PMI_RANK");
    if (getenv("ODD_RANKS_WITHOUT") != NULL && launched_as != NULL &&
        strtol(launched_as, NULL, 10) % 2 != 0) {
        setenv(CVAR("SHORTCUTS"), "0", true);
    }
    test_start(2);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Comm reversed;
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    for (int distance = 1; distance < ranks; distance *= 2) {
        partner = rank ^ distance;
        waitall_ends_every_kind(MPI_COMM_WORLD);
        waitall_reports_in_statuses(MPI_COMM_WORLD);
        bad_messages_are_refused(MPI_COMM_WORLD);
        receives_inherit_nothing(MPI_COMM_WORLD);
        long_windows_release_their_communicator();
    }
    partner = ranks - 1 - rank;
    if (ranks == 2) {
        each_call_takes_its_shortcut();
    }
    bad_messages_are_refused(reversed);
    // In `reversed`, the partner has the number that this rank has in the world.
    MPI_Request request;
    MPI_Isend(&rank, 1, MPI_INT, rank, 0, reversed, &request);
    MPI_Recv(&word, 1, MPI_INT, rank, 0, reversed, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(word, partner);
    MPI_Comm_free(&reversed);
    collectives_run_or_are_refused(MPI_COMM_WORLD);
    unequal_counts_reach_the_handler();
    bad_puts_are_refused();
    return test_end();
}
