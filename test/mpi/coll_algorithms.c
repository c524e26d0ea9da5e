// Every algorithm, forced in turn, on every number of ranks up to the job's: exact results in place
// and not, with types that differ between ranks, and with an operation that does not commute. Calls
// are blocking, non-blocking and persistent by turns, or with EVERY_FORM each is all three.
//
// RUN: ranks=17 on=adversarial timeout=300 needs=ch4
// RUN: name=four ranks=4 on=ib,rxe ALL_RANKS_ONLY=1 EVERY_FORM=1 timeout=120 needs=ch4
// RUN: name=shm ranks=6 layout=cliques on=ib needs=ch4
// RUN: name=node ranks=3 layout=node on=ib ALL_RANKS_ONLY=1 needs=ch4
// RUN: name=beyond-a-window ranks=35 on=ib ALL_RANKS_ONLY=1 full timeout=600 needs=ch4
#include <math.h>
#include <time.h>

#include "coll.h"

typedef uint32_t word;

static MPI_Comm comm;
static int me, size;
static MPI_Datatype spaced_word, map_type, spaced_map;
static MPI_Op compose_op;
static int calls, requests;

/* The case in hand. */
static int root;
static bool in_place;
static int stride, send_stride; /* 2 on ranks that leave a gap after each word */
static uint64_t seed;
static enum { BLOCKING, NONBLOCKING, PERSISTENT, FORMS } form;

static void finish(MPI_Request* request) {
    if (form == PERSISTENT) {
        MPI_Start(request);
    }
    MPI_Wait(request, MPI_STATUS_IGNORE);
    if (form == PERSISTENT) {
        MPI_Request_free(request);
    }
    requests += form != BLOCKING;
    calls++;
}

#define CALL(Name, name, ...)                                                            \
    do {                                                                                 \
        MPI_Request request = MPI_REQUEST_NULL;                                          \
        form == BLOCKING      ? MPI_##Name(__VA_ARGS__)                                  \
        : form == NONBLOCKING ? MPI_I##name(__VA_ARGS__, &request)                       \
                              : MPI_##Name##_init(__VA_ARGS__, MPI_INFO_NULL, &request); \
        finish(&request);                                                                \
    } while (0)

static word value(int from, int index) {
    return (word)hash(seed * 1000003 + (uint64_t)from * 0x1000000 + (uint64_t)index);
}

static word* words(int count, int step) {
    return allocate(sizeof(word) * count * step);
}

static word* words_from(int from, int count, int step) {
    word* buffer = words(count, step);
    for (long i = 0; i < count; i++) {
        buffer[i * step] = value(from, (int)i);
    }
    return buffer;
}

static void check_word(const word* buffer, long index, word expected) {
    CHECK_EQ(buffer[index * stride], expected);
    CHECK_UNTOUCHED(&buffer[index * stride + 1], sizeof(word) * (stride - 1));
}

static MPI_Datatype word_type(int step) {
    return step == 1 ? MPI_UINT32_T : spaced_word;
}

/* The root is late, and no rank may report that it has left before the root has come. */
static void barrier(int count) {
    (void)count;
    int has_left = 0;
    for (int look = 0; me == root && look < 4; look++) {
        nanosleep(&(struct timespec){0, 500000}, NULL);
        MPI_Iprobe(MPI_ANY_SOURCE, TURN_TAG, comm, &has_left, MPI_STATUS_IGNORE);
        CHECK(!has_left);
    }
    CALL(Barrier, barrier, comm);
    if (me != root) {
        MPI_Ssend(NULL, 0, MPI_BYTE, root, TURN_TAG, comm);
    }
    for (int other = 0; me == root && other < size; other++) {
        MPI_Recv(NULL, 0, MPI_BYTE, other != root ? other : MPI_PROC_NULL, TURN_TAG, comm,
                 MPI_STATUS_IGNORE);
    }
}

static void bcast(int count) {
    word* buffer = me == root ? words_from(root, count, stride) : words(count, stride);
    CALL(Bcast, bcast, buffer, count, word_type(stride), root, comm);
    for (int i = 0; i < count; i++) {
        check_word(buffer, i, value(root, i));
    }
    free(buffer);
}

/* Returns whether this rank has the result. */
static bool reduce_to(int target, void* in, void** out, int count, MPI_Datatype type, MPI_Op op) {
    const bool has_result = target < 0 || target == me;
    const void* from = in;
    if (in_place && has_result) {
        from = MPI_IN_PLACE;
        *out = in;
    }
    if (target < 0) {
        CALL(Allreduce, allreduce, from, *out, count, type, op, comm);
    } else {
        CALL(Reduce, reduce, from, has_result ? *out : NULL, count, type, op, target, comm);
    }
    return has_result;
}

static void sum_words(int target, int count) {
    word *in = words_from(me, count, 1), *out = words(count, 1);
    void* result = out;
    const bool has_result = reduce_to(target, in, &result, count, MPI_UINT32_T, MPI_SUM);
    for (int i = 0; i < count; i++) {
        word sum = 0;
        for (int from = 0; from < size; from++) {
            sum += value(from, i);
        }
        CHECK(!has_result || ((word*)result)[i] == sum);
        CHECK(result == in || in[i] == value(me, i));
    }
    free(in);
    free(out);
}

/* A pair (a, b) is the map x -> a x + b. Composing such maps is associative, and no more. */
// NOLINTNEXTLINE(readability-non-const-parameter): MPI's signature
static void compose(void* left, void* right, int* count, MPI_Datatype* type) {
    const long step = *type == map_type ? 1 : 2;
    const word* first = left;
    word* second = right;
    for (int i = 0; i < *count; i++, first += 2 * step, second += 2 * step) {
        second[step] += second[0] * first[step];
        second[0] *= first[0];
    }
}

static void compose_maps(int target, int count) {
    const int maps = (count + 1) / 2;
    word *in = words_from(me, 2 * maps, stride), *out = words(2 * maps, stride);
    void* result = out;
    if (reduce_to(target, in, &result, maps, stride == 1 ? map_type : spaced_map, compose_op)) {
        for (int i = 0; i < 2 * maps; i += 2) {
            word a = 1, b = 0;
            for (int from = 0; from < size; from++) {
                a *= value(from, i);
                b = b * value(from, i) + value(from, i + 1);
            }
            check_word(result, i, a);
            check_word(result, i + 1, b);
        }
    }
    free(in);
    free(out);
}

/* A predefined type with a gap. */
static void find_largest(int target, int count) {
    struct located {
        double value;
        int rank;
    }* in = allocate(count * sizeof *in), *out = allocate(count * sizeof *out);
    void* result = out;
    for (int i = 0; i < count; i++) {
        in[i] = (struct located){(me + i) % size, me};
    }
    const bool has_result = reduce_to(target, in, &result, count, MPI_DOUBLE_INT, MPI_MAXLOC);
    for (int i = 0; has_result && i < count; i++) {
        CHECK_EQ(((struct located*)result)[i].value, size - 1);
        CHECK_EQ(((struct located*)result)[i].rank, size - 1 - i % size);
    }
    free(in);
    free(out);
}

static void reduce_each_way(int target, int count) {
    sum_words(target, count);
    (seed % 3 == 0 ? find_largest : compose_maps)(target, count);
}

static void reduce(int count) {
    reduce_each_way(root, count);
}

static void allreduce(int count) {
    reduce_each_way(-1, count);
}

/* The maximum of 0.0 and -0.0, or of a NaN and anything, is whichever the comparison meets first,
 * or last. */
static void allreduce_zeros(int count) {
    const size_t bytes = count * sizeof(float);
    float *zeros = allocate(bytes), *first = allocate(bytes);
    MPI_Request request;
    for (int i = 0; i < count; i++) {
        const word choice = value(me, i);
        zeros[i] = copysignf(choice & 14 ? 0.0F : NAN, choice & 1 ? 1.0F : -1.0F);
    }
    CALL(Allreduce, allreduce, MPI_IN_PLACE, zeros, count, MPI_FLOAT, MPI_MAX, comm);
    MPI_Ibcast(memcpy(first, zeros, bytes), count, MPI_FLOAT, 0, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    requests++;
    CHECK(on_peer() || memcmp((void*)first, (void*)zeros, bytes) == 0);
    free(zeros);
    free(first);
}

static void allgather(int count) {
    word *in = words_from(me, count, send_stride), *out = words(count * size, stride);
    for (long i = 0; in_place && i < count; i++) {
        out[((long)me * count + i) * stride] = value(me, (int)i);
    }
    CALL(Allgather, allgather, in_place ? MPI_IN_PLACE : in, count, word_type(send_stride), out,
         count, word_type(stride), comm);
    for (int i = 0; i < count * size; i++) {
        check_word(out, i, value(i / count, i % count));
    }
    free(in);
    free(out);
}

static void alltoall(int count) {
    const int all = count * size;
    word* in = words_from(me, all, send_stride);
    word* out = in_place ? words_from(me, all, stride) : words(all, stride);
    CALL(Alltoall, alltoall, in_place ? MPI_IN_PLACE : in, count, word_type(send_stride), out,
         count, word_type(stride), comm);
    for (int i = 0; i < all; i++) {
        check_word(out, i, value(i / count, me * count + i % count));
    }
    free(in);
    free(out);
}

static const struct collective {
    const char* name;
    void (*check)(int count);
    const char* algorithms[9];
} collectives[] = {
    {"barrier", barrier, {"mpich", "slots", "dissemination"}},
    {"bcast",
     bcast,
     {"mpich", "slots", "binomial", "knomial", "pipelined_tree", "pipelined_chain",
      "scatter_doubling", "scatter_ring"}},
    {"reduce", reduce, {"mpich", "slots", "binomial", "rabenseifner", "ring"}},
    {"allreduce", allreduce, {"mpich", "slots", "recursive_doubling", "rabenseifner", "ring"}},
    {"allgather", allgather, {"mpich", "slots", "bruck", "recursive_doubling", "ring"}},
    {"alltoall", alltoall, {"mpich", "slots", "slots_bruck", "bruck", "scattered", "pairwise"}},
};

static bool suits_size(const struct collective* collective, const char* algorithm) {
    if (strstr(algorithm, "doubling") != NULL && collective->check != allreduce) {
        return (size & (size - 1)) == 0;
    }
    return size <= 16 || collective->check != alltoall || strcmp(algorithm, "slots") != 0;
}

static void check_algorithm(const struct collective* collective, const char* algorithm,
                            bool counts_calls) {
    enum { SLOT = 2040 / sizeof(word), MANY_PIECES = 170001 };
    const bool exchanges = collective->check == allgather || collective->check == alltoall;
    const bool in_slots = strncmp(algorithm, "slots", 5) == 0;
    const int full_slot = exchanges && size > 1 ? SLOT / (size / 2) : SLOT;
    const int large = strncmp(algorithm, "pipelined", 9) == 0 ? MANY_PIECES : 2501;
    const int most = in_slots ? full_slot + 1 : large;
    /* Some algorithms have a form of their own for ranks with no gaps, which meets the others. */
    const struct {
        int count;
        bool in_place, has_gaps;
    } cases[] = {{1, size % 2, true},
                 {37, false, true},
                 {in_slots ? full_slot : 38, true, true},
                 {in_slots ? full_slot : most, false, false},
                 {most, size % 2 == 0, true}};

    force(comm, collective->name, algorithm);
    mark_counters();
    calls = requests = 0;
    const int forms = getenv("EVERY_FORM") != NULL ? FORMS : 1;
    for (int turn = 0; turn < forms * LENGTH(cases); turn++) {
        const int i = turn / forms;
        seed++;
        form = (turn + size) % FORMS;
        root = (int)(hash(seed) % size);
        const int count = cases[i].count;
        const uint64_t gaps = cases[i].has_gaps ? hash(seed + me) : 0;
        in_place = cases[i].in_place;
        stride = 1 + (int)(gaps % 2);
        send_stride = 1 + (int)(gaps / 2 % 2);
        describe("%s by %s, %d ranks, %d words, root %d, in place %d, form %d", collective->name,
                 algorithm, size, count, root, in_place, form);
        collective->check(count);
        if (collective->check == allreduce && strcmp(algorithm, "mpich") != 0) {
            allreduce_zeros(count);
        }
    }
    if (size > 1) {
        CHECK_COUNTED("coll_nonblocking+coll_persistent",
                      strcmp(algorithm, "mpich") != 0 ? requests : 0);
    }
    if (counts_calls && size > 1 && !on_peer()) {
        const long long ran = calls - counted("coll_refused");
        CHECK(calls_of(collective->name, algorithm) >= ran);
        CHECK_EQ(ran > 0, suits_size(collective, algorithm));
    }
    force(comm, collective->name, "auto");
}

int main(void) {
    MPI_Comm node;
    int nodes_ranks, most_on_a_node;
    test_start(1);
    MPI_Type_create_resized(MPI_UINT32_T, 0, 2 * sizeof(word), &spaced_word);
    MPI_Type_contiguous(2, MPI_UINT32_T, &map_type);
    MPI_Type_contiguous(2, spaced_word, &spaced_map);
    MPI_Type_commit(&spaced_word);
    MPI_Type_commit(&map_type);
    MPI_Type_commit(&spaced_map);
    MPI_Op_create(compose, false, &compose_op);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &nodes_ranks);
    MPI_Allreduce(&nodes_ranks, &most_on_a_node, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);

    /* Two sizes at a time. */
    const int most_apart = getenv("ALL_RANKS_ONLY") != NULL ? 0 : ranks / 2;
    for (int few = 0; few <= most_apart; few++) {
        MPI_Comm_split(MPI_COMM_WORLD, rank < few, rank, &comm);
        MPI_Comm_rank(comm, &me);
        MPI_Comm_size(comm, &size);
        for (int i = 0; i < LENGTH(collectives); i++) {
            for (const char* const* name = collectives[i].algorithms; *name != NULL; name++) {
                check_algorithm(&collectives[i], *name, most_on_a_node == 1);
            }
        }
        MPI_Comm_free(&comm);
    }
    MPI_Comm_free(&node);
    MPI_Op_free(&compose_op);
    MPI_Type_free(&spaced_word);
    MPI_Type_free(&map_type);
    MPI_Type_free(&spaced_map);
    return test_end();
}
