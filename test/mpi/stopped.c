// A rank that is stopped, as at a breakpoint or with its whole job, is awaited and not taken for
// dead. The ranks stop each other with signals, and so need one host.
//
// RUN: name=breakpoint ranks=4 on=ib,rxe except=pair,lossy args=breakpoint ours
//      MPIR_CVAR_CH4_IB_RMA_RINGS=0 MPIR_CVAR_CH4_IB_RMA_RECEIVE_BUFFERS=32
//      expect='rank 0: still waiting for rank 2' reject='(?s)rank 0: still.*rank 0: still'
//      MPIR_CVAR_CH4_IB_RMA_DC=0
// RUN: name=breakpoint-dc ranks=4 on=connectx args=breakpoint ours expect='^No Errors$'
// RUN: name=others-go-on ranks=8 on=ib args=others ours MPIR_CVAR_CH4_NUM_VCIS=1
//      MPIR_CVAR_CH4_IB_RMA_MAX_QUEUE_PAIRS=5 MPIR_CVAR_CH4_IB_RMA_DC=0
//      MPIR_CVAR_CH4_IB_RMA_PROBE_INTERVAL=0
// RUN: name=suspended ranks=4 on=ib args=suspended ours MPIR_CVAR_CH4_IB_RMA_CONNECT_TIMEOUT=2
//      MPIR_CVAR_CH4_IB_RMA_PROBE_INTERVAL=0 expect='^No Errors$'
#include "process_state.h"

/* The stranger is no neighbour of the stopped rank, so the two have not met. */
enum { STRANGER = 0, RELAY = 1, STOPPED = 2, FLOODER = 3 };
enum { MESSAGES = 200 };

static char buffer[KIB];

static int await_stop(void) {
    int pid;
    MPI_Recv(&pid, 1, MPI_INT, rank == STRANGER ? RELAY : STOPPED, 1, MPI_COMM_WORLD,
             MPI_STATUS_IGNORE);
    while (!is_stopped(pid)) {
        usleep(1000);
    }
    return pid;
}

static void send_to_stranger(bool is_suspended) {
    MPI_Request request;
    const int pid = await_stop();
    MPI_Issend(buffer, KIB, MPI_BYTE, STOPPED, 0, MPI_COMM_WORLD, &request);
    if (is_suspended) {
        CHECK_EQ(system("(kill -STOP $PPID; sleep 3; kill -CONT $PPID)"), 0);
        usleep(100 * 1000);
    } else {
        /* Longer than anything but a wait for a stopped peer may last. */
        int done = 0;
        for (const double end = MPI_Wtime() + 4;
             MPI_Wtime() < end || counted("peers_silent+dc_requests") == 0;) {
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
            CHECK(!done);
            usleep(1000);
        }
    }
    CHECK_EQ(kill(pid, SIGCONT), 0);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* The only handshake that rank 0 has room for goes to the stopped rank, and must make way. */
static void others_go_on(void) {
    enum { LIVING = 4 };
    int pid = getpid();
    if (rank == STOPPED) {
        MPI_Ssend(&pid, 1, MPI_INT, RELAY, 1, MPI_COMM_WORLD);
        stop_process(pid);
    } else if (rank == RELAY) {
        pid = await_stop();
        MPI_Send(&pid, 1, MPI_INT, STRANGER, 1, MPI_COMM_WORLD);
    }
    if (rank == STRANGER) {
        MPI_Request request;
        pid = await_stop();
        MPI_Issend(buffer, KIB, MPI_BYTE, STOPPED, 0, MPI_COMM_WORLD, &request);
        MPI_Ssend(buffer, KIB, MPI_BYTE, LIVING, 0, MPI_COMM_WORLD);
        CHECK_COUNTED_AT_LEAST("connections_queued", 1);
        CHECK_EQ(kill(pid, SIGCONT), 0);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (rank == STOPPED || rank == LIVING) {
        MPI_Recv(buffer, KIB, MPI_BYTE, STRANGER, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
}

int main(int argc, char** argv) {
    CHECK_EQ(argc, 2);
    setenv(CVAR("PEER_TIMEOUT"), "1", false);
    setenv(CVAR("PROBE_INTERVAL"), "1", false);
    test_start(4);
    int pid = getpid();
    if (strcmp(argv[1], "others") == 0) {
        others_go_on();
    } else if (rank == STRANGER) {
        send_to_stranger(strcmp(argv[1], "suspended") == 0);
    } else if (rank == RELAY) {
        pid = await_stop();
        MPI_Send(&pid, 1, MPI_INT, STRANGER, 1, MPI_COMM_WORLD);
    } else if (rank == FLOODER) {
        await_stop();
        for (int i = 0; i < MESSAGES; i++) {
            fill(buffer, KIB, i);
            MPI_Send(buffer, KIB, MPI_BYTE, STOPPED, 0, MPI_COMM_WORLD);
        }
    } else {
        MPI_Ssend(&pid, 1, MPI_INT, RELAY, 1, MPI_COMM_WORLD);
        MPI_Ssend(&pid, 1, MPI_INT, FLOODER, 1, MPI_COMM_WORLD);
        stop_process(pid);
        MPI_Recv(buffer, KIB, MPI_BYTE, STRANGER, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < MESSAGES; i++) {
            MPI_Recv(buffer, KIB, MPI_BYTE, FLOODER, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK_PATTERN(buffer, KIB, i);
        }
    }
    CHECK_COUNTED("peers_lost", 0);
    return test_end();
}
