// However many ranks a node has, it reads each port's tables once and probes each path once.
//
// RUN: ranks=8 layout=cliques on=ib,roce ours softhca='--adapters 2' cflags=-rdynamic
//      except=connectx
// RUN: name=alone on=ib ours softhca='--adapters 2' cflags=-rdynamic except=connectx
// RUN: name=unasked ranks=8 layout=cliques on=ib ours needs=ucx MPIR_CVAR_CH4_NETMOD=
//      softhca='--adapters 2' cflags=-rdynamic except=connectx
//
// So does a job on one node, which opens its adapters only to meet another job.
// RUN: name=on-demand ranks=3 layout=node on=ib ours needs=ch4 softhca='--adapters 2'
//      cflags=-rdynamic args=spawn except=connectx
//
// Ranks of a node that are given different adapters do not take each other's for their own.
// RUN: name=containers ranks=8 layout=cliques on=ib ours softhca='--adapters 2' cflags=-rdynamic
//      args=containers except=connectx
#define _GNU_SOURCE
#include <infiniband/verbs.h>

#include "check.h"
#include "next.h"

enum { PORTS = 2, PROBE_KEY = 0x69627270 };
enum { GID_TABLES, KEY_TABLES, PROBE_ENDS, KINDS };
static int own[KINDS];

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int _ibv_query_gid_ex(struct ibv_context* context, uint32_t port, uint32_t index,
                      struct ibv_gid_entry* entry, uint32_t flags, size_t size) {
    own[GID_TABLES] += index == 0;
    return NEXT(_ibv_query_gid_ex)(context, port, index, entry, flags, size);
}

int ibv_query_pkey(struct ibv_context* context, uint8_t port, int index, __be16* key) {
    own[KEY_TABLES] += index == 0;
    return NEXT(ibv_query_pkey)(context, port, index, key);
}

int ibv_modify_qp(struct ibv_qp* pair, struct ibv_qp_attr* attributes, int mask) {
    if ((mask & IBV_QP_QKEY) != 0 && attributes->qkey == PROBE_KEY) {
        own[PROBE_ENDS]++;
    }
    return NEXT(ibv_modify_qp)(pair, attributes, mask);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

int main(int argc, char** argv) {
    const char* mode = argc > 1 ? argv[1] : "";
    const int views = strcmp(mode, "containers") == 0 ? 2 : 1;
    if (views == 2) { /* each node has both, whether its ranks are dealt in blocks or in turn */
        setenv("SOFTHCA_HOST", (strtol(getenv("PMI_RANK"), NULL, 10) & 2) != 0 ? "1" : "0", 1);
    }
    test_start(1);
    MPI_Comm other, node;
    MPI_Comm_get_parent(&other);
    if (other != MPI_COMM_NULL) {
        MPI_Comm_disconnect(&other);
        return MPI_Finalize();
    }
    if (strcmp(mode, "spawn") == 0) {
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &other,
                       MPI_ERRCODES_IGNORE);
        MPI_Comm_disconnect(&other);
    }
    int sum[KINDS];
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Allreduce(own, sum, KINDS, MPI_INT, MPI_SUM, node);
    CHECK_EQ(sum[GID_TABLES], views * PORTS);
    CHECK_EQ(sum[KEY_TABLES], views * PORTS);
    CHECK(sum[PROBE_ENDS] <= views * 2);
    /* Some rank takes the second adapter, and so must know that it meets the first. */
    MPI_Allreduce(MPI_IN_PLACE, own, KINDS, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK(own[PROBE_ENDS] >= 2);
    MPI_Comm_free(&node);
    return test_end();
}
