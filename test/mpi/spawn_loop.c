// Workers that have come and gone leave no verbs object, and little memory.
//
// RUN: ranks=1 on=ib ours needs=ch4 except=connectx
#define _GNU_SOURCE
#include <dlfcn.h>
#include <malloc.h>
#include <time.h>

#include "check.h"

static long long whole_heap(void) {
    return (long long)mallinfo2().uordblks;
}

enum { FIRST_WORKERS = 4, WORKERS = 16, MESSAGES = 100, MOST_BYTES_EACH = 2 * KIB, PATIENCE = 20 };

static void converse(MPI_Comm other) {
    for (int message = 0; message < MESSAGES; message++) {
        int value = message;
        MPI_Sendrecv_replace(&value, 1, MPI_INT, 0, 0, 0, 0, other, MPI_STATUS_IGNORE);
        CHECK_EQ(value, message);
    }
    MPI_Comm_disconnect(&other);
}

static void employ(const char* program, int workers) {
    for (int worker = 0; worker < workers; worker++) {
        MPI_Comm other;
        MPI_Comm_spawn(program, MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_SELF, &other,
                       MPI_ERRCODES_IGNORE);
        converse(other);
    }
}

int main(int argc, char** argv) {
    test_start(1);
    CHECK_EQ(argc, 1);
    MPI_Comm parent;
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) {
        converse(parent);
        return MPI_Finalize();
    }
    long (*objects)(void) = dlsym(RTLD_DEFAULT, "softhca_objects");
    employ(argv[0], FIRST_WORKERS);
    const long first_objects = objects();
    const long long first_heap = whole_heap();
    employ(argv[0], WORKERS);
    /* The last goodbyes may still be on their way. */
    const time_t start = time(NULL);
    long kept_objects;
    long long bytes_each;
    do {
        MPIX_Stream_progress(MPIX_STREAM_NULL);
        kept_objects = objects() - first_objects;
        bytes_each = (whole_heap() - first_heap) / WORKERS;
    } while ((kept_objects > 0 || bytes_each > MOST_BYTES_EACH) && time(NULL) - start < PATIENCE);
    describe("%ld objects stay, and %lld bytes a worker", kept_objects, bytes_each);
    CHECK(kept_objects <= 0 && bytes_each <= MOST_BYTES_EACH);
    return test_end();
}
