// Seeded random traffic of every size, datatype, send mode and wildcard, with probes and cancels.
// Each message is checked for its place in MPI's order, its contents and the bytes around them.
// Arguments: [SECONDS [SEED]]. It goes on until every protocol has run.
//
// RUN: ranks=3 on=ib,adversarial MPIR_CVAR_CH4_IB_RMA_UNEXPECTED_LIMIT=32K expect='^checked'
// RUN: name=cramped ranks=3 on=adversarial softhca='--no-srq --ud-loss 0.3 --max-msg-size 8192'
//      except=connectx
//      MPIR_CVAR_CH4_IB_RMA_SEND_QUEUE_DEPTH=8 MPIR_CVAR_CH4_IB_RMA_RINGS=1
//      MPIR_CVAR_CH4_IB_RMA_RING_SIZE=16K expect='^checked'
// RUN: name=repeats ranks=3 on=adversarial softhca='--adaptive-routing repeat'
//      MPIR_CVAR_CH4_IB_RMA_RING_SIZE=16K expect='^checked'
// RUN: name=shm ranks=4 layout=cliques on=ib expect='^checked'
// RUN: name=pinned ranks=2 on=rxe args=3 expect='^checked'
// RUN: name=long ranks=3 on=adversarial full args=20 MPIR_CVAR_CH4_IB_RMA_UNEXPECTED_LIMIT=32K
//      expect='^checked'
#include "check.h"

enum { LEAST_ROUNDS = 24, MOST_FURTHER_ROUNDS = 500 };
enum { MOST_RANKS = 8, MOST_MESSAGES = 200, TAGS = 4, UNSENT_TAG = TAGS };
enum { GAP = 8, ARENA = 4 * MIB };

/* Blocks of so many bytes, GAP apart. The first is contiguous, and the last moves with no copy. */
static const int block_sizes[] = {1, 3, 40, 2056};
static MPI_Datatype types[LENGTH(block_sizes)];

/* The messages of a round are of at most `bytes`, and at most `messages` go from rank to rank. */
static const struct scale {
    int bytes, messages;
} scales[] = {{16, MOST_MESSAGES}, {700, 80}, {12 * KIB, 24}, {100 * KIB, 4}};

struct message {
    int tag, type, count;
    bool synchronous, taken;
    uint64_t seed;
};

struct receive {
    int source, tag, type;
    char* buffer;
};

struct flow {
    int length;
    struct message messages[MOST_MESSAGES];
};

static struct flow incoming[MOST_RANKS], outgoing[MOST_RANKS];
static struct receive receives[MOST_RANKS * MOST_MESSAGES];
static MPI_Request requests[2 * LENGTH(receives)];
static MPI_Status statuses[LENGTH(requests)];
static char *arena, *unused, *packed;
static uint64_t dice;

static int roll(uint64_t* state, int sides) {
    return (int)(hash((*state)++) % sides);
}

static int pick_type(uint64_t* state) {
    return roll(state, 2) ? 0 : roll(state, LENGTH(types));
}

static size_t stride_of(int type) {
    return block_sizes[type] + (type ? GAP : 0);
}

static int blocks_for(int type, int bytes) {
    return (bytes + block_sizes[type] - 1) / block_sizes[type];
}

/* At any alignment. */
static char* take_memory(size_t bytes) {
    char* memory = unused + roll(&dice, 8);
    unused = memory + bytes;
    CHECK(unused <= arena + (size_t)ranks * ARENA);
    return erase(memory, bytes);
}

/* Both ends make the same plan. */
static void plan(struct flow* flow, uint64_t round, int from, int to, struct scale scale) {
    uint64_t state = hash(round + (uint64_t)from * MOST_RANKS + to);
    flow->length = from == to && roll(&state, 4) ? 0 : roll(&state, scale.messages + 1);
    for (int i = 0; i < flow->length; i++) {
        struct message* message = &flow->messages[i];
        int most = roll(&state, 4) ? scale.bytes : 16;
        message->tag = roll(&state, TAGS);
        message->type = pick_type(&state);
        message->count = roll(&state, most / block_sizes[message->type] + 1);
        message->synchronous = roll(&state, 10) == 0;
        message->taken = false;
        message->seed = hash(state++);
    }
}

/* One receive for each message, the exact ones first, so that wildcards leave none unmatched. */
static int plan_receives(void) {
    int count = 0, exact = roll(&dice, 5), partial = roll(&dice, 4);
    bool any_source = roll(&dice, 2);
    uint64_t tiers = hash(dice++);
    for (int tier = 0; tier < 3; tier++) {
        int first = count;
        uint64_t state = tiers;
        for (int from = 0; from < ranks; from++) {
            for (int i = 0; i < incoming[from].length; i++) {
                if (tier != (roll(&state, 4) < exact ? 0 : roll(&state, 3) < partial ? 1 : 2)) {
                    continue;
                }
                int place = first + roll(&dice, count - first + 1);
                receives[count++] = receives[place];
                receives[place] = (struct receive){
                    tier == 2 || (tier == 1 && any_source) ? MPI_ANY_SOURCE : from,
                    tier == 2 || (tier == 1 && !any_source) ? MPI_ANY_TAG
                                                            : incoming[from].messages[i].tag,
                    pick_type(&dice), NULL};
            }
        }
    }
    return count;
}

static void start_send(const struct message* message, int to, MPI_Request* request) {
    int block = block_sizes[message->type];
    size_t stride = stride_of(message->type);
    char* buffer = take_memory(message->count * stride);
    fill(packed, (size_t)message->count * block, message->seed);
    for (size_t i = 0; i < (size_t)message->count; i++) {
        memcpy(buffer + i * stride, packed + i * block, block);
    }
    (message->synchronous ? MPI_Issend : MPI_Isend)(buffer, message->count, types[message->type],
                                                    to, message->tag, MPI_COMM_WORLD, request);
}

static bool cancel(MPI_Request* request) {
    int done, cancelled = 0;
    MPI_Status status;
    MPI_Cancel(request);
    MPI_Request_get_status(*request, &done, &status);
    if (done) {
        MPI_Test_cancelled(&status, &cancelled);
    }
    if (cancelled) {
        MPI_Wait(request, MPI_STATUS_IGNORE);
    }
    return cancelled;
}

static void start_receive(struct receive* receive, int bytes, MPI_Request* request) {
    int count = blocks_for(receive->type, bytes), found = 0, way = roll(&dice, 16);
    MPI_Datatype type = types[receive->type];
    MPI_Message message;
    receive->buffer = take_memory(count * stride_of(receive->type) + GAP);
    if (way == 0) {
        MPI_Irecv(receive->buffer, count, type, receive->source, UNSENT_TAG, MPI_COMM_WORLD,
                  request);
        CHECK(cancel(request));
    } else if (way == 1) {
        MPI_Improbe(receive->source, receive->tag, MPI_COMM_WORLD, &found, &message,
                    MPI_STATUS_IGNORE);
    }
    if (found) {
        MPI_Imrecv(receive->buffer, count, type, &message, request);
        return;
    }
    do {
        MPI_Irecv(receive->buffer, count, type, receive->source, receive->tag, MPI_COMM_WORLD,
                  request);
    } while (way++ == 2 && cancel(request));
}

/* In the order of posting, each receive has its sender's earliest message that it could match. */
static void check_receive(const struct receive* receive, const MPI_Status* status, int capacity) {
    CHECK(receive->source == MPI_ANY_SOURCE || receive->source == status->MPI_SOURCE);
    struct flow* flow = &incoming[status->MPI_SOURCE];
    struct message *message = flow->messages, *end = message + flow->length;
    while (message < end &&
           (message->taken || (receive->tag != MPI_ANY_TAG && receive->tag != message->tag))) {
        message++;
    }
    CHECK(message < end);
    message->taken = true;
    int bytes = message->count * block_sizes[message->type];
    CHECK_EQ(status->MPI_TAG, message->tag);
    CHECK_EQ(received_count(status, MPI_BYTE), bytes);

    int block = receive->type ? block_sizes[receive->type] : bytes;
    char* place = receive->buffer;
    for (int done = 0; done < bytes; done += block, place += block + GAP) {
        int piece = bytes - done < block ? bytes - done : block;
        memcpy(packed + done, place, piece);
        erase(place, piece);
    }
    CHECK_PATTERN(packed, bytes, message->seed);
    CHECK_UNTOUCHED(receive->buffer,
                    blocks_for(receive->type, capacity) * stride_of(receive->type) + GAP);
}

/* Returns how many messages it checked. */
static int run_round(uint64_t round, struct scale scale) {
    int unsent = 0, next[MOST_RANKS] = {0}, flag;
    dice = hash(hash(round) + rank);
    unused = arena;
    for (int other = 0; other < ranks; other++) {
        plan(&incoming[other], round, other, rank, scale);
        plan(&outgoing[other], round, rank, other, scale);
        unsent += outgoing[other].length;
    }
    int count = plan_receives(), started = count, eagerness = 1 + roll(&dice, 9);
    for (int posted = 0; posted < count || unsent > 0;) {
        int to = roll(&dice, ranks), run = 1 + roll(&dice, 20);
        bool sending = roll(&dice, 10) < eagerness;
        for (; sending && run > 0 && next[to] < outgoing[to].length; run--, unsent--) {
            start_send(&outgoing[to].messages[next[to]++], to, &requests[started++]);
        }
        for (; !sending && run > 0 && posted < count; run--, posted++) {
            start_receive(&receives[posted], scale.bytes, &requests[posted]);
        }
        if (roll(&dice, 8) == 0) {
            MPI_Iprobe(MPI_ANY_SOURCE, UNSENT_TAG, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
            CHECK(!flag);
        }
    }
    MPI_Waitall(started, requests, statuses);
    for (int i = 0; i < count; i++) {
        check_receive(&receives[i], &statuses[i], scale.bytes);
    }
    return count;
}

static long long sum_over_ranks(long long value) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_LONG_LONG, MPI_SUM, MPI_COMM_WORLD);
    return value;
}

/* Whether a message takes some of these paths depends on how the ranks happen to interleave. */
static bool lacks_a_path(void) {
    static int further_rounds;
    static const char* const paths[] = {
        "send_inline",     "send_eager",        "recv_expected",       "ring_received",
        "rendezvous_read", "rendezvous_gather", "rendezvous_pipeline", "recv_unexpected",
        "send_no_credit",  "backlogged"};
    for (int i = 0; i < LENGTH(paths); i++) {
        const bool can_be_missed =
            (strcmp(paths[i], "send_no_credit") == 0 && !getenv(CVAR("UNEXPECTED_LIMIT"))) ||
            (strcmp(paths[i], "backlogged") == 0 && !getenv(CVAR("SEND_QUEUE_DEPTH")));
        if (!can_be_missed && counters_for(paths[i]) != NULL &&
            sum_over_ranks(counted(paths[i])) == 0) {
            describe("%s", paths[i]);
            CHECK(++further_rounds <= MOST_FURTHER_ROUNDS);
            return true;
        }
    }
    return false;
}

int main(int argc, char** argv) {
    double seconds = argc > 1 ? strtod(argv[1], NULL) : 0;
    unsigned long long seed = argc > 2 ? strtoull(argv[2], NULL, 10) : 1;
    test_start(2);
    CHECK(ranks <= MOST_RANKS);
    arena = allocate((size_t)ranks * ARENA);
    packed = allocate(MIB);
    types[0] = MPI_BYTE;
    for (int type = 1; type < LENGTH(types); type++) {
        MPI_Datatype block;
        MPI_Type_contiguous(block_sizes[type], MPI_BYTE, &block);
        MPI_Type_create_resized(block, 0, (MPI_Aint)stride_of(type), &types[type]);
        MPI_Type_commit(&types[type]);
        MPI_Type_free(&block);
    }

    long long checked = 0;
    int round = 0;
    double end = MPI_Wtime() + seconds;
    /* The sum also keeps a round's wildcards from the next round's messages. */
    for (; sum_over_ranks(round < LEAST_ROUNDS || MPI_Wtime() < end) > 0 || lacks_a_path();
         round++) {
        describe("seed %llu, round %d", seed, round);
        checked += run_round(hash(hash(seed) + round), scales[round % LENGTH(scales)]);
    }
    checked = sum_over_ranks(checked);
    if (rank == 0) {
        printf("checked %lld messages in %d rounds\n", checked, round);
    }
    for (int type = 1; type < LENGTH(types); type++) {
        MPI_Type_free(&types[type]);
    }
    free(arena);
    free(packed);
    return test_end();
}
