/* Point-to-point between ranks 0 and 1; other ranks only wait. An operation is one message.
 *   latency/BYTES, latency_fresh/BYTES      ping-pong, from reused or newly mapped buffers
 *   bandwidth/BYTES, bandwidth_fresh/BYTES  windows of messages one way, each acknowledged
 *   wildcard/BYTES, probe/BYTES             ping-pong from any source, or after MPI_Probe
 *   persistent/BYTES                        ping-pong by MPI_Start
 *   message_rate                            the same with 8 bytes, to separate buffers
 *   posted/DEPTH, unexpected/DEPTH          ping-pong behind that many unrelated queue entries
 *   vector/BLOCK                            ping-pong of 256 KiB in blocks of that many bytes
 *   overlap/BYTES                           a receive while its sender computes for 2 ms
 */
#include "bench.h"

enum { MOST_BYTES = 16 * MIB, WINDOW = 64, DATA_TAG = 0, UNRELATED_TAG = 1 };

static int peer, bytes;
static char *outgoing, *incoming;
static uint64_t seed;
static bool fresh;

static void prepare(size_t extent) {
    seed += 2;
    fill(outgoing, extent, seed + rank);
    erase(incoming, extent);
}

static void check_incoming(bool received) {
    if (received) {
        CHECK_PATTERN(incoming, bytes, seed + peer);
    }
}

/* New pages, often at an old address, as malloc gives for large blocks. */
static char* obtain(char* reused) {
    if (!fresh) {
        return reused;
    }
    char* pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    CHECK(pages != MAP_FAILED);
    return reused == outgoing ? memcpy(pages, outgoing, bytes) : pages;
}

static void release(char* buffer) {
    if (fresh) {
        CHECK_EQ(munmap(buffer, bytes), 0);
    }
}

static void consume(char* buffer) {
    if (fresh) {
        memcpy(incoming, buffer, bytes);
    }
    release(buffer);
}

/* ---- Latency */

static MPI_Datatype type;
static int count;

static void ping_pong(int iterations) {
    for (int i = 0; i < 2 * iterations && rank < 2; i++) {
        if (i % 2 == rank) {
            char* buffer = obtain(outgoing);
            MPI_Send(buffer, count, type, peer, DATA_TAG, WORLD);
            release(buffer);
        } else {
            char* buffer = obtain(incoming);
            MPI_Recv(buffer, count, type, peer, DATA_TAG, WORLD, MPI_STATUS_IGNORE);
            consume(buffer);
        }
    }
}

static void measure_latency(void) {
    type = MPI_BYTE;
    count = bytes;
    prepare(bytes);
    measure(ping_pong, 2);
    check_incoming(rank < 2);
}

static bool probes;

static void wildcard_ping_pong(int iterations) {
    for (int i = 0; i < 2 * iterations && rank < 2; i++) {
        MPI_Status status = {.MPI_SOURCE = MPI_ANY_SOURCE};
        if (i % 2 == rank) {
            MPI_Send(outgoing, bytes, MPI_BYTE, peer, DATA_TAG, WORLD);
            continue;
        }
        if (probes) {
            MPI_Probe(MPI_ANY_SOURCE, DATA_TAG, WORLD, &status);
        }
        MPI_Recv(incoming, bytes, MPI_BYTE, status.MPI_SOURCE, DATA_TAG, WORLD, &status);
    }
}

static MPI_Request lasting[2]; /* by sender */

static void persistent_ping_pong(int iterations) {
    for (int i = 0; i < 2 * iterations && rank < 2; i++) {
        MPI_Start(&lasting[i % 2]);
        MPI_Wait(&lasting[i % 2], MPI_STATUS_IGNORE); /* NOLINT(*MPI-Checker): it is persistent */
    }
}

static void other_latency(const char* family, loop run) {
    if (!begin_row("%s/%d", family, bytes)) {
        return;
    }
    const int other = rank < 2 ? peer : MPI_PROC_NULL;
    MPI_Send_init(outgoing, bytes, MPI_BYTE, other, DATA_TAG, WORLD, &lasting[rank % 2]);
    MPI_Recv_init(incoming, bytes, MPI_BYTE, other, DATA_TAG, WORLD, &lasting[peer % 2]);
    probes = strcmp(family, "probe") == 0;
    prepare(bytes);
    measure(run, 2);
    check_incoming(rank < 2);
    MPI_Request_free(&lasting[0]);
    MPI_Request_free(&lasting[1]);
    end_row();
}

/* ---- Streams */

static int window, stride;

/* With a stride of 0 a window's messages share one buffer, as in perftest and the OSU suite. */
static void stream(int iterations) {
    MPI_Request requests[WINDOW];
    char* buffers[WINDOW];
    const int messages = window;
    for (int i = 0; i < iterations && rank < 2; i++) {
        for (int j = 0; j < messages; j++) {
            buffers[j] = obtain(rank == 0 ? outgoing : incoming) + j * stride;
            if (rank == 0) {
                MPI_Isend(buffers[j], bytes, MPI_BYTE, peer, DATA_TAG, WORLD, &requests[j]);
            } else {
                MPI_Irecv(buffers[j], bytes, MPI_BYTE, peer, DATA_TAG, WORLD, &requests[j]);
            }
        }
        MPI_Waitall(messages, requests, MPI_STATUSES_IGNORE);
        for (int j = 0; j < messages && fresh; j++) {
            (rank == 0 ? release : consume)(buffers[j]);
        }
        (rank == 0 ? await_turn : give_turn)(peer);
    }
}

static void size_rows(const char* suffix) {
    if (begin_row("latency%s/%d", suffix, bytes)) {
        measure_latency();
        end_row();
    }
    if (bytes > 0 && begin_row("bandwidth%s/%d", suffix, bytes)) {
        window = clamp((fresh ? MIB : MOST_BYTES) / bytes, fresh ? 1 : 2, WINDOW);
        stride = 0;
        prepare(bytes);
        measure(stream, window);
        check_incoming(rank == 1);
        end_row();
    }
}

static void message_rate(void) {
    window = WINDOW;
    bytes = stride = 8;
    prepare(WINDOW * 8);
    measure(stream, WINDOW);
    bytes = WINDOW * 8;
    check_incoming(rank == 1);
    end_row();
}

/* ---- Deep queues */

static void latency_behind(int depth, bool posted) {
    MPI_Request* requests = allocate(depth * sizeof(MPI_Request));
    int* numbers = allocate(depth * sizeof *numbers);
    const int entries = rank < 2 ? depth : 0;
    for (int i = 0; i < entries; i++) {
        numbers[i] = posted ? -1 : i;
        if (posted) {
            MPI_Irecv(&numbers[i], 1, MPI_INT, peer, UNRELATED_TAG + i, WORLD, &requests[i]);
        } else {
            MPI_Isend(&numbers[i], 1, MPI_INT, peer, UNRELATED_TAG + i, WORLD, &requests[i]);
        }
    }
    bytes = 8;
    measure_latency();
    for (int i = 0; i < entries; i++) {
        int number = posted ? i : -1;
        if (posted) {
            MPI_Send(&number, 1, MPI_INT, peer, UNRELATED_TAG + i, WORLD);
        } else {
            MPI_Recv(&number, 1, MPI_INT, peer, UNRELATED_TAG + i, WORLD, MPI_STATUS_IGNORE);
        }
        CHECK_EQ(number, i);
    }
    MPI_Waitall(entries, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < entries; i++) {
        CHECK_EQ(numbers[i], i);
    }
    free(numbers);
    free(requests);
    end_row();
}

/* ---- Datatypes */

static void vector_latency(int block) {
    enum { EXTENT = 512 * KIB };
    MPI_Type_vector(EXTENT / 2 / block, block / 8, block / 4, MPI_DOUBLE, &type);
    MPI_Type_commit(&type);
    count = 1;
    prepare(EXTENT);
    measure(ping_pong, 2);
    fill(outgoing, EXTENT, seed + peer);
    for (int offset = 0; offset < EXTENT && rank < 2; offset += 2 * block) {
        CHECK(memcmp(incoming + offset, outgoing + offset, block) == 0);
        CHECK_UNTOUCHED(incoming + offset + block, block);
    }
    MPI_Type_free(&type);
    end_row();
}

/* ---- Overlap */

static double receive_from_busy_sender(void) {
    MPI_Request request;
    double start = now();
    if (rank == 0) {
        MPI_Isend(outgoing, bytes, MPI_BYTE, peer, DATA_TAG, WORLD, &request);
        compute(2e-3);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else if (rank == 1) {
        MPI_Recv(incoming, bytes, MPI_BYTE, peer, DATA_TAG, WORLD, MPI_STATUS_IGNORE);
    }
    return rank == 1 ? now() - start : 0;
}

int main(int argc, char** argv) {
    static const int sizes[] = {0,        8,        64,        256, KIB,     4 * KIB,
                                16 * KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB, MOST_BYTES};
    bench_start(argc, argv);
    peer = rank ^ 1;
    outgoing = allocate_pages(MOST_BYTES);
    incoming = allocate_pages(MOST_BYTES);
    for (int i = 0; i < LENGTH(sizes); i++) {
        bytes = sizes[i];
        size_rows("");
    }
    for (bytes = 8; bytes <= MIB; bytes *= 128) {
        other_latency("wildcard", wildcard_ping_pong);
        other_latency("probe", wildcard_ping_pong);
        other_latency("persistent", persistent_ping_pong);
    }
    if (begin_row("message_rate")) {
        message_rate();
    }
    for (int depth = 256; depth <= 4096; depth *= 16) {
        if (begin_row("posted/%d", depth)) {
            latency_behind(depth, true);
        }
        if (begin_row("unexpected/%d", depth)) {
            latency_behind(depth, false);
        }
    }
    for (int block = 8; block <= 32 * KIB; block *= 16) {
        if (begin_row("vector/%d", block)) {
            vector_latency(block);
        }
    }
    for (bytes = 64 * KIB; bytes <= MIB; bytes *= 16) {
        if (begin_row("overlap/%d", bytes)) {
            prepare(bytes);
            measure_part(receive_from_busy_sender);
            check_incoming(rank == 1);
            end_row();
        }
    }
    fresh = true;
    stride = 0;
    for (bytes = 4 * KIB; bytes <= MOST_BYTES; bytes *= 16) {
        size_rows("_fresh");
    }
    free(incoming);
    free(outgoing);
    return bench_end();
}
