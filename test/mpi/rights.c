// Peers may write only to memory that is meant for it, and read only what is being sent.
//
// RUN: cflags=-rdynamic on=ib,rxe ours
#define _GNU_SOURCE
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdatomic.h>

#include "check.h"

#undef ibv_reg_mr

enum {
    REMOTE_CHANGE = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
    REMOTE = REMOTE_CHANGE | IBV_ACCESS_REMOTE_READ,
};

/* Of all registrations since the last look. */
static atomic_uint rights_given, registrations;
static atomic_int regions;

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
struct ibv_mr* ibv_reg_mr_iova2(struct ibv_pd* domain, void* address, size_t length, uint64_t iova,
                                unsigned access) {
    __typeof__(&ibv_reg_mr_iova2) next = NULL;
    *(void**)&next = dlsym(RTLD_NEXT, "ibv_reg_mr_iova2");
    rights_given |= access;
    registrations++;
    regions++;
    return next(domain, address, length, iova, access);
}

struct ibv_mr* ibv_reg_mr(struct ibv_pd* domain, void* address, size_t length, int access) {
    return ibv_reg_mr_iova2(domain, address, length, (uintptr_t)address, access);
}

/* The self-test of the direct mlx5 path is over before any other memory is registered. */
int ibv_dereg_mr(struct ibv_mr* region) {
    __typeof__(&ibv_dereg_mr) next = NULL;
    *(void**)&next = dlsym(RTLD_NEXT, "ibv_dereg_mr");
    if (--regions == 0) {
        rights_given = 0;
    }
    return next(region);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static void check_remote_rights(const char* of, unsigned expected) {
    describe("%s", of);
    CHECK(atomic_exchange(&registrations, 0) != 0);
    CHECK_EQ(atomic_exchange(&rights_given, 0) & REMOTE, expected);
}

int main(void) {
    static char buffer[MIB];
    test_start(2);
    check_remote_rights("the library's buffers", 0);

    if (rank == 0) {
        MPI_Send(buffer, MIB, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
        check_remote_rights("a send buffer", IBV_ACCESS_REMOTE_READ);
    } else {
        MPI_Recv(buffer, MIB, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        check_remote_rights("a receive buffer", 0);
    }

    if (!on_ch3()) {
        void* memory;
        MPI_Win win;
        MPI_Alloc_mem(MIB, MPI_INFO_NULL, &memory);
        check_remote_rights("MPI_Alloc_mem", IBV_ACCESS_REMOTE_READ);
        MPI_Win_create(memory, MIB, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &win);
        check_remote_rights("a window", REMOTE);
        MPI_Win_free(&win);
        MPI_Free_mem(memory);
    }
    return test_end();
}
