/* Keeps a rank out of MPI until another has finished, which shows that the other needs nothing of
 * it. A signal tells it so: the ranks must be on one machine. */
#pragma once

#include <signal.h>
#include <unistd.h>

#include "check.h"

static sigset_t recall_signal;
static int partner_process;

/* Takes the place of test_start(), for two ranks. */
static inline void test_start_with_absences(void) {
    sigemptyset(&recall_signal);
    sigaddset(&recall_signal, SIGUSR2);
    sigprocmask(SIG_BLOCK, &recall_signal, NULL);
    test_start(2);
    partner_process = getpid();
    MPI_Sendrecv_replace(&partner_process, 1, MPI_INT, 1 - rank, 0, 1 - rank, 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
}

static inline void stay_away(void) {
    const struct timespec patience = {30, 0};
    if (sigtimedwait(&recall_signal, NULL, &patience) != SIGUSR2) {
        FAIL("the other rank waits for this one's next MPI call");
    }
}

static inline void recall_partner(void) {
    CHECK_EQ(kill(partner_process, SIGUSR2), 0);
}
