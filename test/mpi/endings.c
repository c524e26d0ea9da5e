// A job ends, and a healthy one ends well, whatever the launcher does or does not tell its ranks.
//
// RUN: name=signal ranks=3 on=ib args=signal ours
// RUN: name=silent-host ranks=4 on=ib args=silent-host fails ours needs=ch4
//      expect='^0 is through' expect='^1 is through' expect='^3 is through'
//      expect='from rank [13] .* to rank 2'
// RUN: name=unreceived ranks=4 on=ib args=unreceived fails ours needs=ch4 full
//      expect='^0 is through' expect='^1 is through' expect='^3 is through'
// RUN: name=silent-host-fatal ranks=4 on=ib args=silent-host-fatal fails ours full
//      expect='from rank [13] .* to rank 2' reject='is through'
// RUN: name=far-stranger ranks=7 on=ib args=far-stranger fails ours
//      expect='from rank [05] .* to rank 6'
// RUN: name=dead-stranger ranks=4 on=ib launcher=-disable-auto-cleanup args=dead-stranger fails ours
//      needs=ch4 expect='from rank 0 .* to rank 2.*the launcher reports' MPIR_CVAR_CH4_IB_RMA_DC=0
// RUN: name=dead-stranger-dc ranks=4 on=connectx launcher=-disable-auto-cleanup args=dead-stranger
//      fails ours needs=ch4 expect='from rank 0 .* to rank 2.*(launcher reports|has died)'
// RUN: name=death-in-barrier ranks=4 on=ib launcher=-disable-auto-cleanup args=death-in-barrier fails
//      ours needs=ch4 expect='^0 is through' expect='^1 is through' expect='^3 is through'
//      reject=ib-rma:
// RUN: name=death-on-another-host ranks=4 on=ib args=death-in-barrier fails ours needs=ch4
//      launcher='-disable-auto-cleanup -launcher fork -hosts one:2,two:2' reject=ib-rma:
//      expect='^0 is through' expect='^1 is through' expect='^3 is through'
// RUN: name=dead-receiver ranks=4 on=ib launcher=-disable-auto-cleanup args=dead-receiver fails ours
//      needs=ch4 timeout=20 MPIR_CVAR_CH4_IB_RMA_DC=0
//      expect='^0 is through' expect='^1 is through' expect='^3 is through'
// RUN: name=one-node layout=node on=ib,none launcher=-disable-auto-cleanup args=one-node fails ours
//      needs=ch4 timeout=20 expect='rank 1 is lost: .* A job on one node'
#include <time.h>

#include "faults.h"

/* Schedulers send SIGUSR1 as a warning. Hydra sends the same when a rank has died. */
static int signal_during_finalize(void) {
    int pids[3], own = getpid();
    CHECK_EQ(ranks, LENGTH(pids));
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Allgather(&own, 1, MPI_INT, pids, 1, MPI_INT, MPI_COMM_WORLD);
    if (rank == 2) {
        usleep(300 * 1000);
        for (int each = 0; each < ranks; each++) {
            CHECK_EQ(kill(pids[each], SIGUSR1), 0);
        }
        usleep(300 * 1000);
    }
    return test_end();
}

/* No rank has talked with rank 2, and the launcher takes it for alive. Only the first of its
 * neighbours to give up need say why. */
static void finalize_beside_silent_host(MPI_Errhandler handler) {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    if (rank == 2) {
        get_lost("cut");
    }
    MPI_Finalize();
    printf("%d is through\n", rank);
    fflush(stdout);
    sleep(4);
    strike("kill"); /* or the launcher would wait for rank 2 */
}

static void leave_a_send_unreceived(int from, int to) {
    static char buffer[MIB];
    MPI_Request request;
    MPI_Isend(buffer, MIB, MPI_BYTE, rank == from ? to : MPI_PROC_NULL, 0, MPI_COMM_WORLD,
              &request);
    MPI_Request_free(&request);
}  // NOLINT(clang-analyzer-optin.mpi.MPI-Checker)

/* No rank awaits the last one by name, so only its two neighbours can find it lost. */
static void await_far_stranger(void) {
    if (rank == ranks - 1) {
        get_lost("cut");
    }
    await_turn(rank == 0 ? MPI_ANY_SOURCE : 0);
}

/* Only the launcher can tell rank 0 that rank 2 is dead, and not stopped. */
static void send_to_dead_stranger(void) {
    if (rank == 2) {
        strike("kill");
    }
    while (rank != 0) {
        pause();
    }
    usleep(300 * 1000);
    MPI_Ssend(NULL, 0, MPI_BYTE, 2, 0, MPI_COMM_WORLD);
}

/* The launcher ends the barrier, so no rank must find out by a probe. */
static void die_while_others_finalize(void) {
    if (rank == 2) {
        usleep(300 * 1000);
        strike("kill");
    }
    MPI_Finalize();
    printf("%d is through\n", rank);
    exit(0);
}

/* Rank 0 stays out of the barrier for its send, and only the launcher knows that to be in vain. */
static void die_before_first_contact(void) {
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    if (rank == 2) {
        timer_t timer;
        struct sigevent death = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
        CHECK_EQ(timer_create(CLOCK_MONOTONIC, &death, &timer), 0);
        CHECK_EQ(timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_sec = 1}, NULL), 0);
        raise(SIGSTOP);
    }
    usleep(300 * 1000);
    leave_a_send_unreceived(0, 2);
    die_while_others_finalize();
}

int main(int argc, char** argv) {
    CHECK_EQ(argc, 2);
    setenv(CVAR("PEER_TIMEOUT"), "1", 1);
    setenv(CVAR("PROBE_INTERVAL"), "1", 1);
    test_start(2);
    if (strcmp(argv[1], "signal") == 0) {
        return signal_during_finalize();
    }
    if (strcmp(argv[1], "silent-host") == 0) {
        finalize_beside_silent_host(MPI_ERRORS_RETURN);
    } else if (strcmp(argv[1], "unreceived") == 0) {
        /* Rank 1 is the first to give up, and rank 3 can hear of that only through it. */
        leave_a_send_unreceived(1, 3);
        finalize_beside_silent_host(MPI_ERRORS_RETURN);
    } else if (strcmp(argv[1], "silent-host-fatal") == 0) {
        finalize_beside_silent_host(MPI_ERRORS_ARE_FATAL);
    } else if (strcmp(argv[1], "far-stranger") == 0) {
        await_far_stranger();
    } else if (strcmp(argv[1], "dead-stranger") == 0) {
        send_to_dead_stranger();
    } else if (strcmp(argv[1], "death-in-barrier") == 0) {
        die_while_others_finalize();
    } else if (strcmp(argv[1], "dead-receiver") == 0) {
        die_before_first_contact();
    } else if (rank == 1) {
        strike("kill");
    } else {
        await_turn(1);
    }
    FAIL("the job went on");
}
