// Soft-RoCE repeats a packet for ever, so it is for a second queue pair to show that a peer is
// lost.
//
// RUN: name=given-up on=pair args=given-up ours fails needs=ch4 timeout=15
//      expect='rank 0: .* to rank 1 .*has not answered for 1 s'
//      expect='rank 1: .* to rank 0 .*has not answered for 1 s'
// RUN: name=outage on=pair args=outage ours needs=ch4 timeout=15
//      MPIR_CVAR_CH4_IB_RMA_PEER_TIMEOUT=30
// RUN: name=service on=rxe except=pair,lossy args=service ours fails needs=ch4 timeout=15
//      full launcher=-disable-auto-cleanup expect='^asked, and gave up$'
#include "absence.h"
#include "faults.h"

static char buffer[MIB];

/* A rank that comes back too late must learn so, although the other is alive. */
static void come_back_too_late(void) {
    if (rank == 1) {
        give_turn(0);
        stay_away();
        MPI_Ssend(buffer, 1, MPI_INT, 0, 1, MPI_COMM_WORLD);
        FAIL("the send returned");
    }
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    await_turn(1);
    change_link("loss 100");
    int code = MPI_SUCCESS;
    while (code == MPI_SUCCESS) {
        code = MPI_Send(buffer, KIB, MPI_BYTE, 1, 1, MPI_COMM_WORLD);
    }
    CHECK_EQ(error_class(code), MPIX_ERR_PROC_FAILED);
    change_link("restore");
    recall_partner();
    for (;;) {
        pause();
    }
}

/* A link that returns in time stalls the connection, and loses nothing. */
static void outlast_an_outage(void) {
    if (rank == 1) {
        give_turn(0);
        MPI_Recv(buffer, KIB, MPI_BYTE, 0, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_PATTERN(buffer, KIB, 1);
    } else {
        MPI_Request request;
        fill(buffer, KIB, 1);
        await_turn(1);
        change_link("loss 100");
        mark_counters();
        MPI_Issend(buffer, KIB, MPI_BYTE, 1, 1, MPI_COMM_WORLD, &request);
        for (int done; counted("roll_calls") == 0;) {
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
            CHECK(!done);
        }
        change_link("restore");
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    CHECK_COUNTED("peers_lost", 0);
}

/* The target's service thread finds a request whose origin has died, and cannot read its data. */
static void pull_from_the_dead(void) {
    const int other = partner_process.id;
    MPI_Win win;
    MPI_Win_create(buffer, MIB, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    if (rank == 1) {
        MPI_Request request;
        char command[100];
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
        MPI_Accumulate(buffer, MIB, MPI_BYTE, 0, 0, MIB, MPI_BYTE, MPI_BOR, win);
        MPI_Win_flush(0, win);
        MPI_Ssend(NULL, 0, MPI_BYTE, 0, TURN_TAG, MPI_COMM_WORLD);
        snprintf(command, sizeof command, "kill -STOP %d; (sleep 3; kill -CONT %d) &", other,
                 other);
        CHECK_EQ(system(command), 0);
        MPI_Raccumulate(buffer, MIB, MPI_BYTE, 0, 0, MIB, MPI_BYTE, MPI_BOR, win, &request);
        for (int polls = 0, done; polls < 100; polls++) {
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        }
        strike("kill");
    }
    await_turn(1);
    mark_counters();
    for (long long before = 0; before == 0 || counted("roll_calls") != before;) {
        before = counted("roll_calls");
        for (int nap = 0; nap < 10; nap++) { /* the launcher's signal ends one early */
            usleep(100 * 1000);
        }
    }
    puts("asked, and gave up");
    exit(1);
}

int main(int argc, char** argv) {
    CHECK_EQ(argc, 2);
    setenv(CVAR("PEER_TIMEOUT"), "1", false);
    setenv(CVAR("PROBE_INTERVAL"), "1", true);
    test_start_with_absences();
    if (strcmp(argv[1], "outage") == 0) {
        outlast_an_outage();
    } else if (strcmp(argv[1], "service") == 0) {
        pull_from_the_dead();
    } else {
        come_back_too_late();
    }
    return test_end();
}
