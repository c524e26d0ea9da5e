// Whatever rank 0 is doing when rank 1 is lost, it ends the job and says why, once.
//
// RUN: name=defaults on=ib args='receive cut defaults' timeout=30 fails ours full expect='retry'
// RUN: name=defaults-stranger on=ib args='silent-stranger cut defaults' timeout=30 fails ours
//      full expect='rank 0 .* to rank 1'
// RUN: name=reason on=ib args='receive cut' fails ours reject='(?s)ib-rma: .*ib-rma: '
//      expect='(send|alive) failed on the connection from rank 0 on \S+ (softhca|mlx5_)0'
//      expect='0:1 .* to rank 1 on '
//      expect='LID.*LID.*retry counter exceeded .likely cause: the peer has died'
// RUN: name=port-down on=roce args='own port-down' fails ours expect='own port is down'
// RUN: name=device-fatal on=ib args='own device-fatal' fails ours expect='the kernel log'
//      except=connectx
// RUN: name=mlx5-fatal on=connectx args='own device-fatal' fails ours expect='kernel log|dmesg'
// RUN: name=cq-overrun on=ib args='own cq-overrun' fails ours expect='completion queue'
// RUN: name=lock on=ib args='lock cut' fails ours expect='to rank 1'
// RUN: name=finalize on=ib args='finalize cut' timeout=30 fails ours full expect='to rank 1'
// RUN: name=cut on=ib,roce args='each cut' repeat=21 timeout=30 fails ours full
//      expect='to rank 1'
// RUN: name=kill on=ib,rxe args='each kill' repeat=21 timeout=30 launcher=-disable-auto-cleanup
//      fails ours full expect='to rank 1'
// RUN: name=link on=pair args='receive link defaults' timeout=30 fails ours full
//      expect='to rank 1 .*has not answered for 8 s'
// RUN: name=link-lock on=pair args='lock link' fails ours expect='to rank 1 .*(retry counter|has not answered)'
// RUN: name=link-each on=pair args='each link' repeat=21 timeout=30 fails ours full
//      expect='to rank 1'
// RUN: name=anywhere on=adversarial args='mixture cut' repeat=20 timeout=30 fails ours full
//      expect='ib-rma: .*to rank [01]'
#include "faults.h"

enum { LONG = MIB, PARTS = 4 };

static char buffer[2 * LONG];
static const char* kind;
static MPI_Win win;

/* Rank 1 is lost here. Rank 0 goes on once that is sure to have happened. */
static void lose_rank_1(void) {
    if (rank == 1) {
        get_lost(kind);
    }
    usleep(300 * 1000);
}

static void meet(void) {
    for (int round = 0; round < 100; round++) {
        MPI_Sendrecv_replace(buffer, 1, MPI_INT, 1 - rank, 0, 1 - rank, 0, MPI_COMM_WORLD,
                             MPI_STATUS_IGNORE);
        MPI_Barrier(MPI_COMM_WORLD);
    }
}

static void meet_and_lose(void) {
    meet();
    lose_rank_1();
}

static void create_window(void) {
    MPI_Win_create(buffer, LONG, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
}

static MPI_Group other_rank(void) {
    MPI_Group world, other;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_excl(world, 1, &rank, &other);
    return other;
}

static void first_contact(void) {
    lose_rank_1();
    MPI_Ssend(buffer, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
}

static void eager_send(void) {
    for (meet_and_lose();;) {
        give_turn(1);
    }
}

static void long_send(void) {
    meet_and_lose();
    MPI_Send(buffer, LONG, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
}

/* Whether the offer is followed by a read that fails, or never came. */
static void long_receive(void) {
    MPI_Request request;
    meet();
    if (rank == 1) {
        MPI_Isend(buffer, LONG, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request);
    }
    lose_rank_1();  // NOLINT(clang-analyzer-optin.mpi.MPI-Checker): it is lost before it can wait
    MPI_Recv(buffer, LONG, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* The message arrives, so that nothing is on the wire while rank 0 waits for the match. */
static void synchronous_send(void) {
    meet();
    if (rank == 1) {
        MPI_Probe(0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        get_lost(kind);
    }
    MPI_Ssend(buffer, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
}

static void receive(void) {
    meet_and_lose();
    await_turn(1);
}

static void silent_stranger(void) {
    lose_rank_1();
    await_turn(1);
}

static void wildcard(void) {
    meet_and_lose();
    await_turn(MPI_ANY_SOURCE);
}

static void probe(void) {
    meet_and_lose();
    MPI_Probe(1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void partitioned(void) {
    MPI_Request request;
    meet_and_lose();
    MPI_Precv_init(buffer, PARTS, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_INFO_NULL, &request);
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);  // NOLINT(clang-analyzer-optin.mpi.MPI-Checker)
}

static void barrier(void) {
    meet_and_lose();
    MPI_Barrier(MPI_COMM_WORLD);
}

static void long_allreduce(void) {
    meet_and_lose();
    MPI_Allreduce(MPI_IN_PLACE, buffer, LONG, MPI_BYTE, MPI_BOR, MPI_COMM_WORLD);
}

static void nonblocking_broadcast(void) {
    MPI_Request request;
    meet_and_lose();
    MPI_Ibcast(buffer, 1, MPI_INT, 1, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void duplication(void) {
    MPI_Comm copy;
    meet_and_lose();
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
}

static void window_creation(void) {
    meet_and_lose();
    create_window();
}

/* The lock is rank 0's own, so waiting for it sends nothing. */
static void held_lock(void) {
    create_window();
    if (rank == 1) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
        MPI_Get(buffer + LONG, 1, MPI_INT, 0, 0, 1, MPI_INT, win);
        MPI_Win_flush(0, win);
    }
    meet_and_lose();
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    MPI_Win_unlock(0, win);
}

static void fence(void) {
    create_window();
    MPI_Win_fence(0, win);
    meet_and_lose();
    MPI_Win_fence(0, win);
}

static void access_epoch(void) {
    create_window();
    meet_and_lose();
    MPI_Win_start(other_rank(), 0, win);
    MPI_Get(buffer + LONG, LONG, MPI_BYTE, 1, 0, LONG, MPI_BYTE, win);
    MPI_Win_complete(win);
}

static void exposure_epoch(void) {
    create_window();
    if (rank == 0) {
        MPI_Win_post(other_rank(), 0, win);
    }
    meet_and_lose();
    MPI_Win_wait(win);
}

static void get(void) {
    create_window();
    MPI_Win_lock_all(0, win);
    meet_and_lose();
    MPI_Get(buffer + LONG, LONG, MPI_BYTE, 1, 0, LONG, MPI_BYTE, win);
    MPI_Win_flush(1, win);
}

static void served_accumulate(void) {
    create_window();
    MPI_Win_lock_all(0, win);
    meet_and_lose();
    MPI_Accumulate(buffer + LONG, 64, MPI_DOUBLE, 1, 0, 64, MPI_DOUBLE, MPI_SUM, win);
    MPI_Win_flush(1, win);
}

static void finalize(void) {
    meet_and_lose();
    MPI_Finalize();
}

/* Here rank 0 is struck, and rank 1 makes no call that could notice. */
static void own_adapter(void) {
    meet();
    while (rank == 1) {
        pause();
    }
    strike(kind);
    for (;;) {
        MPI_Ssend(buffer, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
    }
}

/* softhca picks the moment. */
static void mixture(void) {
    for (uint64_t step = 0;; step++) {
        const int bytes = 8 << hash(step) % 15;
        create_window();
        MPI_Sendrecv(buffer, bytes, MPI_BYTE, 1 - rank, 0, buffer + LONG, bytes, MPI_BYTE, 1 - rank,
                     0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Allreduce(MPI_IN_PLACE, buffer + LONG, bytes, MPI_BYTE, MPI_BOR, MPI_COMM_WORLD);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, (int)(step % 2), 0, win);
        MPI_Accumulate(buffer + LONG, bytes, MPI_BYTE, (int)(step % 2), 0, bytes, MPI_BYTE, MPI_BOR,
                       win);
        MPI_Win_unlock((int)(step % 2), win);
        MPI_Win_free(&win);
    }
}

static const struct {
    const char* name;
    void (*run)(void);
} phases[] = {
    {"first-contact", first_contact},
    {"eager-send", eager_send},
    {"long-send", long_send},
    {"long-receive", long_receive},
    {"synchronous-send", synchronous_send},
    {"receive", receive},
    {"silent-stranger", silent_stranger},
    {"wildcard", wildcard},
    {"probe", probe},
    {"partitioned", partitioned},
    {"barrier", barrier},
    {"long-allreduce", long_allreduce},
    {"ibcast", nonblocking_broadcast},
    {"dup", duplication},
    {"window-creation", window_creation},
    {"lock", held_lock},
    {"fence", fence},
    {"start", access_epoch},
    {"wait", exposure_epoch},
    {"get", get},
    {"accumulate", served_accumulate},
    {"finalize", finalize},
    {"own", own_adapter},
    {"mixture", mixture},
};

int main(int argc, char** argv) {
    CHECK(argc >= 3);
    const char* round = getenv("IB_RMA_TEST_ROUND");
    const char* phase =
        strcmp(argv[1], "each") == 0 ? phases[strtol(round, NULL, 10) - 1].name : argv[1];
    kind = argv[2];
    if (argc == 3) {
        setenv(CVAR("PEER_TIMEOUT"), "1", true);
        setenv(CVAR("PROBE_INTERVAL"), "1", true);
    }
    if (strcmp(phase, "mixture") == 0 && strcmp(getenv("PMI_RANK"), "1") == 0) {
        setenv("SOFTHCA_FAULT", "cut@1-300", true);
        setenv("SOFTHCA_SEED", round, true);
    }
    test_start(2);
    describe("%s", phase);
    for (int i = 0; i < LENGTH(phases); i++) {
        if (strcmp(phases[i].name, phase) == 0) {
            phases[i].run();
        }
    }
    FAIL("the call returned");
}
