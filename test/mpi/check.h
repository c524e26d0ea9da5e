/* What the test programs share: checks, seeded patterns, and the netmod's counters. */
#pragma once

#include <mpi.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LENGTH(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define CVAR(name) "MPIR_CVAR_CH4_IB_RMA_" name
#define KIB 1024
#define MIB (1024 * 1024)

static int rank = -1; /* in MPI_COMM_WORLD */
static int ranks;

/* ---- Checks. The first that fails ends the job. */

static char current_case[200];

/* Names the case in hand, for the message of a check that fails. */
__attribute__((format(printf, 1, 2))) static inline void describe(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(current_case, sizeof current_case, format, arguments);
    va_end(arguments);
}

__attribute__((noreturn, format(printf, 3, 4))) static inline void fail_at(const char* file,
                                                                           int line,
                                                                           const char* format,
                                                                           ...) {
    char message[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s:%d: rank %d: %s (%s)\n", file, line, rank, message, current_case);
    exit(1);
}

#define FAIL(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s is false", #condition))

#define CHECK_EQ(actual, expected)                                     \
    do {                                                               \
        long long actual_ = (actual), expected_ = (expected);          \
        if (actual_ != expected_) {                                    \
            FAIL("%s is %lld, not %lld", #actual, actual_, expected_); \
        }                                                              \
    } while (0)

static inline int error_class(int code) {
    int found;
    MPI_Error_class(code, &found);
    return found;
}

static inline int received_count(const MPI_Status* status, MPI_Datatype type) {
    int count;
    MPI_Get_count(status, type, &count);
    return count;
}

/* ---- Buffers and seeded patterns. */

enum { UNTOUCHED = 0xA5 };

static inline void* erase(void* buffer, size_t bytes) {
    return memset(buffer, UNTOUCHED, bytes);
}

static inline void* allocate(size_t bytes) {
    void* buffer = malloc(bytes + 1);
    CHECK(buffer != NULL);
    return erase(buffer, bytes);
}

/* Scrambles its argument: hash(seed + i) serves as the i-th number of a random sequence. */
static inline uint64_t hash(uint64_t value) {
    value = (value + 1) * 0x9E3779B97F4A7C15U;
    value = (value ^ (value >> 32)) * 0xD6E8FEB86659FD93U;
    return value ^ (value >> 29);
}

/* Each word differs from every other, so that misplaced and stale data both show. */
static inline uint64_t pattern_word(uint64_t seed, size_t offset) {
    return hash(seed * 0x100000000U + offset);
}

static inline void fill(void* buffer, size_t bytes, uint64_t seed) {
    size_t offset = 0;
    uint64_t word;
    for (; offset + sizeof word <= bytes; offset += sizeof word) {
        word = pattern_word(seed, offset);
        memcpy((char*)buffer + offset, &word, sizeof word);
    }
    word = pattern_word(seed, offset);
    memcpy((char*)buffer + offset, &word, bytes - offset);
}

/* The offset of the first word that is not as fill() wrote it, or -1. */
static inline long long first_wrong(const void* buffer, size_t bytes, uint64_t seed) {
    size_t offset = 0;
    uint64_t word;
    for (; offset + sizeof word <= bytes; offset += sizeof word) {
        memcpy(&word, (const char*)buffer + offset, sizeof word);
        if (word != pattern_word(seed, offset)) {
            return (long long)offset;
        }
    }
    word = pattern_word(seed, offset);
    return memcmp((const char*)buffer + offset, &word, bytes - offset) ? (long long)offset : -1;
}

/* The offset of the first byte that is not as erase() left it, or -1. */
static inline long long first_touched(const void* buffer, size_t bytes) {
    for (size_t offset = 0; offset < bytes; offset++) {
        if (((const unsigned char*)buffer)[offset] != UNTOUCHED) {
            return (long long)offset;
        }
    }
    return -1;
}

#define CHECK_PATTERN(buffer, bytes, seed) CHECK_EQ(first_wrong(buffer, bytes, seed), -1)
#define CHECK_UNTOUCHED(buffer, bytes) CHECK_EQ(first_touched(buffer, bytes), -1)

/* ---- Taking turns. Unlike a barrier's, these messages arrive at known points, so that two ranks
 * can keep them out of the span over which they read a counter. */

enum { TURN_TAG = 32000 };

static inline void give_turn(int peer) {
    MPI_Send(NULL, 0, MPI_BYTE, peer, TURN_TAG, MPI_COMM_WORLD);
}

static inline void await_turn(int peer) {
    MPI_Recv(NULL, 0, MPI_BYTE, peer, TURN_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* ---- The netmod's settings and counters, through MPI_T. */

/* Set by `run --peer`: another MPI library has no such counters, so only results are checked. */
static inline bool on_peer(void) {
    return getenv("IB_RMA_TEST_PEER") != NULL;
}

/* The largest message that is not sent by rendezvous. */
static inline int eager_limit(void) {
    const char* set = getenv(CVAR("EAGER_LIMIT"));
    return set ? (int)strtol(set, NULL, 10) : 8 * KIB;
}

static MPI_T_pvar_session counter_session;
static int counter_count;
static struct counter {
    char name[64];
    MPI_T_pvar_handle handle;
    unsigned long long mark;
} counters[200];

static inline void find_counters(void) {
    static const char prefix[] = "ib_rma_";
    int variables, count, class;
    MPI_T_pvar_session_create(&counter_session);
    MPI_T_pvar_get_num(&variables);
    for (int index = 0; index < variables; index++) {
        char name[64] = "";
        int length = sizeof name;
        MPI_T_pvar_get_info(index, name, &length, NULL, &class, NULL, NULL, NULL, NULL, NULL, NULL,
                            NULL, NULL);
        if (class == MPI_T_PVAR_CLASS_COUNTER && strncmp(name, prefix, strlen(prefix)) == 0) {
            CHECK(counter_count < LENGTH(counters));
            struct counter* counter = &counters[counter_count++];
            snprintf(counter->name, sizeof counter->name, "%s", name + strlen(prefix));
            CHECK_EQ(
                MPI_T_pvar_handle_alloc(counter_session, index, NULL, &counter->handle, &count),
                MPI_SUCCESS);
        }
    }
}

static inline unsigned long long read_counter(const struct counter* counter) {
    unsigned long long value;
    CHECK_EQ(MPI_T_pvar_read(counter_session, counter->handle, &value), MPI_SUCCESS);
    return value;
}

static inline void mark_counters(void) {
    for (int i = 0; i < counter_count; i++) {
        counters[i].mark = read_counter(&counters[i]);
    }
}

/* The growth since mark_counters() of a counter, or of a sum: "send_inline+send_eager". */
static inline long long counted(const char* names) {
    size_t length = strcspn(names, "+");
    for (int i = 0; i < counter_count; i++) {
        if (strncmp(counters[i].name, names, length) == 0 && counters[i].name[length] == '\0') {
            return (long long)(read_counter(&counters[i]) - counters[i].mark) +
                   (names[length] ? counted(names + length + 1) : 0);
        }
    }
    FAIL("there is no performance variable ib_rma_%.*s", (int)length, names);
}

#define ANY_SEND "send_inline+send_eager+send_rendezvous"

static inline bool on_ch3(void) {
    static int answer = -1;
    if (answer < 0) {
        static char version[MPI_MAX_LIBRARY_VERSION_STRING];
        int length;
        MPI_Get_library_version(version, &length);
        answer = strstr(version, "ch3:nemesis") != NULL;
    }
    return answer;
}

/* The counters that show here what these show under CH4, or NULL. CH3 starts each message with one
 * active message, and does its own matching, RMA and collectives. */
static inline const char* counters_for(const char* names) {
    static const char* const only_ch4[] = {"send_inline", "send_eager", "send_no_credit", "recv_",
                                           "am_sent",     "_rdma",      "rma_",           "coll_"};
    if (on_peer() || !on_ch3()) {
        return on_peer() ? NULL : names;
    }
    for (int i = 0; i < LENGTH(only_ch4); i++) {
        if (strstr(names, only_ch4[i]) != NULL) {
            return strcmp(names, ANY_SEND) == 0 ? "am_sent" : NULL;
        }
    }
    return names;
}

#define CHECK_COUNTED_WITHIN(names, least, most)                                          \
    do {                                                                                  \
        long long least_ = (least), most_ = (most);                                       \
        const char* names_ = counters_for(names);                                         \
        long long growth_ = names_ ? counted(names_) : least_;                            \
        if (growth_ < least_ || growth_ > most_) {                                        \
            FAIL("%s grew by %lld, not by %lld to %lld", names_, growth_, least_, most_); \
        }                                                                                 \
    } while (0)
#define CHECK_COUNTED(names, expected) CHECK_COUNTED_WITHIN(names, expected, expected)
#define CHECK_COUNTED_AT_LEAST(names, least) CHECK_COUNTED_WITHIN(names, least, INT64_MAX)

static inline bool has_used_dc(void) {
    return !on_peer() && counted("dc_requests") != 0;
}

/* ---- Start and end. */

static inline void test_start(int least_ranks) {
    int provided;
    MPI_Init(NULL, NULL);
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    CHECK(ranks >= least_ranks);
    find_counters();
    mark_counters();
}

/* Returns main's result. */
static inline int test_end(void) {
    MPI_T_pvar_session_free(&counter_session);
    MPI_T_finalize();
    MPI_Finalize();
    if (rank == 0) {
        fputs("No Errors\n", stdout); /* one write, which no other output can split */
    }
    return 0;
}
