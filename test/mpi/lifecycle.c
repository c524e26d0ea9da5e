// Ranks start and end at random moments, and two of them first talk just before MPI_Finalize.
// Afterwards no verbs object, thread or descriptor is left. The round seeds every choice.
// No rank may probe a peer that has gone, since that takes seconds to fail.
//
// RUN: ranks=3 on=ib,adversarial ours repeat=6 MPIR_CVAR_CH4_IB_RMA_YIELD=always
//      MPIR_CVAR_CH4_IB_RMA_PROBE_INTERVAL=0 MPIR_CVAR_CH4_IB_RMA_REPORT=1
//      expect=connections reject=probes
// RUN: name=lossy ranks=3 on=roce softhca='--ud-loss 0.3' repeat=100 ours full
//      MPIR_CVAR_CH4_IB_RMA_YIELD=always
// RUN: name=many ranks=3 on=ib repeat=2000 ours full MPIR_CVAR_CH4_IB_RMA_YIELD=always
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <unistd.h>

#include "check.h"

enum { MOST_DESCRIPTORS = 1024, LARGE = 100000 };
enum contact { EAGER, FREED_REQUEST, SYNCHRONOUS, RENDEZVOUS, CROSSING, WINDOW, CONTACTS };

static uint64_t round_seed;

/* The same at every rank. */
static int choose(int question, int answers) {
    return (int)(hash(round_seed + question) % answers);
}

/* Half of the delays are none at all. */
static void dawdle(void) {
    static int delays;
    uint64_t random = hash(hash(round_seed + strtol(getenv("PMI_RANK"), NULL, 10)) + delays++);
    usleep(random % 2 * (random / 2 % 3000));
}

/* Counts the numbers in a directory of /proc/self, and marks the small ones in `seen`. */
static int list(const char* path, bool* seen) {
    int count = 0;
    DIR* directory = opendir(path);
    CHECK(directory != NULL);
    for (struct dirent* entry; (entry = readdir(directory)) != NULL;) {
        long number = strtol(entry->d_name, NULL, 10);
        if (entry->d_name[0] != '.' && number != dirfd(directory)) {
            count++;
            if (seen != NULL && number < MOST_DESCRIPTORS) {
                seen[number] = true;
            }
        }
    }
    closedir(directory);
    return count;
}

static void put_through_window(int from, int to) {
    int value = -1;
    MPI_Win window;
    MPI_Win_create(&value, sizeof value, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    if (rank == from) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, to, 0, window);
        MPI_Put(&from, 1, MPI_INT, to, 0, 1, MPI_INT, window);
        MPI_Win_unlock(to, window);
    }
    MPI_Win_free(&window);
    CHECK_EQ(value, rank == to ? from : -1);
}

static void make_contact(enum contact kind, int from, int to) {
    static char sent[LARGE], received[LARGE];
    const int bytes = kind == RENDEZVOUS ? LARGE : 8;
    MPI_Request request;
    fill(sent, bytes, rank);
    if (kind == WINDOW) {
        put_through_window(from, to);
    } else if (kind == CROSSING && (rank == from || rank == to)) {
        const int other = from + to - rank;
        MPI_Sendrecv(sent, bytes, MPI_BYTE, other, 0, received, bytes, MPI_BYTE, other, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_PATTERN(received, bytes, other);
    } else if (rank == to) {
        MPI_Recv(received, bytes, MPI_BYTE, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_PATTERN(received, bytes, from);
    } else if (rank == from && kind == FREED_REQUEST) {
        MPI_Isend(sent, bytes, MPI_BYTE, to, 0, MPI_COMM_WORLD, &request);
        MPI_Request_free(&request); /* NOLINT(*MPI-Checker): MPI_Finalize must complete it */
    } else if (rank == from) {
        (kind == SYNCHRONOUS ? MPI_Ssend : MPI_Send)(sent, bytes, MPI_BYTE, to, 0, MPI_COMM_WORLD);
    }
}

int main(void) {
    static bool before[MOST_DESCRIPTORS], after[MOST_DESCRIPTORS];
    long (*verbs_objects)(void) = dlsym(RTLD_DEFAULT, "softhca_objects");
    const char* text = getenv("IB_RMA_TEST_ROUND");
    const int round = text != NULL ? (int)strtol(text, NULL, 10) : 0;
    CHECK(verbs_objects != NULL);
    describe("round %d", round);
    round_seed = hash(round);
    list("/proc/self/fd", before);

    dawdle();
    test_start(2);
    CHECK(verbs_objects() > 0 && list("/proc/self/task", NULL) > 1);
    const int from = choose(1, ranks);
    dawdle();
    make_contact(round % CONTACTS, from, (from + 1 + choose(2, ranks - 1)) % ranks);
    dawdle();
    test_end();

    CHECK_EQ(verbs_objects(), 0);
    /* The kernel lists a thread for a moment after it has been joined. */
    for (int tries = 0; list("/proc/self/task", NULL) > 1; tries++) {
        CHECK(tries < 5000);
        usleep(1000);
    }
    list("/proc/self/fd", after);
    for (int descriptor = 0; descriptor < MOST_DESCRIPTORS; descriptor++) {
        if (after[descriptor] && !before[descriptor]) {
            FAIL("descriptor %d is still open", descriptor);
        }
    }
    return 0;
}
