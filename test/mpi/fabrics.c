/* With no settings, ranks on odd fabrics choose the right port, and it carries their traffic.
 *
 * An argument NAME=VALUE holds for both ranks, and NAME=FIRST/SECOND gives each its own.
 *   SOFTHCA_*          describes the rank's host
 *   near               the adapter that is local to its CPUs
 *   via                the adapter that must post the most requests; by default 0
 *   rails=1            others may carry some bytes too
 *   gid, pkey, mtu, sl, tclass     what its queue pairs and address vectors must be given
 *   idle, busy         counters that must not grow, and that must
 */
// RUN: name=usual on=ib,roce ours expect=^No.Errors
//      args='busy=rma_adapter_atomics mtu=4096 pkey=0 sl=0'
// RUN: name=port-down on=ib ours expect=^No.Errors
//      softhca='--adapters 3 --port-state down,init,active --speed 200,200,100' args=via=2
// RUN: name=second-port on=roce ours expect=^No.Errors
//      softhca='--ports 2' args=SOFTHCA_PORT_STATE=down:active/active:down
// RUN: name=slow-ethernet on=ib ours expect=^No.Errors
//      softhca='--adapters 2 --link-layer roce,infiniband --speed 10,100' args=via=1
// RUN: name=adapter-order on=ib ours expect=^No.Errors
//      softhca='--adapters 2 --subnet 0,1' args='SOFTHCA_REVERSE_ADAPTERS=0/1 rails=1'
// RUN: name=adapter-names on=ib ours expect=^No.Errors
//      softhca='--adapters 2' args='SOFTHCA_SUBNET=0,1/1,0 via=0/1 rails=1'
// RUN: name=subnet-managers on=ib ours expect=^No.Errors softhca='--adapters 2 --default-prefix'
//      args='SOFTHCA_SUBNET=0,1/1,0 SOFTHCA_SM_LID=3,7/7,3 via=0/1 rails=1'
// RUN: name=spread on=ib,roce ours expect=^No.Errors softhca='--adapters 2' args='via=0/1 rails=1'
// RUN: name=gid-order on=roce ours expect=^No.Errors
//      args='SOFTHCA_GIDS=usual/reversed gid=3/0 tclass=106'
// RUN: name=ipv6 on=roce ours expect=^No.Errors softhca='--gids ipv6' args=gid=3
// RUN: name=pkey on=ib ours expect=^No.Errors
//      args='SOFTHCA_PKEYS=0x7fff:0x8002/0x7fff:0x8003:0x8002 pkey=1/2'
// RUN: name=mtu on=ib,roce ours expect=^No.Errors args='SOFTHCA_MTU=4096/256 mtu=256'
// RUN: name=no-srq on=ib except=connectx ours expect=^No.Errors softhca=--no-srq
// RUN: name=no-atomics on=ib ours expect=^No.Errors
//      softhca=--no-atomics args=idle=rma_adapter_atomics
// RUN: name=little-inline on=ib except=connectx ours expect=^No.Errors
//      args='SOFTHCA_MAX_INLINE=16/0 idle=send_inline'
// RUN: name=one-poor-host on=ib except=connectx ours expect=^No.Errors
//      args='SOFTHCA_NO_SRQ=0/1 SOFTHCA_NO_ATOMICS=0/1 SOFTHCA_MAX_INLINE=256/0'
// RUN: name=numa on=ib,roce except=connectx ours expect=^No.Errors
//      softhca='--adapters 3' args='near=2/1 via=2/1 rails=1'
// RUN: name=classes on=ib,roce ours expect=^No.Errors args='sl=5 tclass=40'
//      MPIR_CVAR_CH4_IB_RMA_SERVICE_LEVEL=5 MPIR_CVAR_CH4_IB_RMA_TRAFFIC_CLASS=40

#define _GNU_SOURCE
#include <dlfcn.h>
#include <ftw.h>
#include <infiniband/verbs.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

#include "next.h"
#include "windows.h"

enum { ADAPTERS = 3, ROUNDS = 50, LARGE = MIB };

/* ---- Arguments */

static char** arguments;

/* Cuts each FIRST/SECOND down to this rank's part, and exports softhca's variables. */
static void take_arguments(char** list) {
    for (arguments = list; *list != NULL; list++) {
        char *equals = strchr(*list, '='), *slash = strchr(*list, '/');
        CHECK(equals != NULL);
        if (slash != NULL && rank == 0) {
            *slash = '\0';
        } else if (slash != NULL) {
            memmove(equals + 1, slash + 1, strlen(slash + 1) + 1);
        }
        if (strncmp(*list, "SOFTHCA_", strlen("SOFTHCA_")) == 0) {
            putenv(*list);
        }
    }
}

static const char* argument(const char* name) {
    for (char** word = arguments; *word != NULL; word++) {
        if (strncmp(*word, name, strlen(name)) == 0 && (*word)[strlen(name)] == '=') {
            return *word + strlen(name) + 1;
        }
    }
    return NULL;
}

static long number(const char* name, long otherwise) {
    return argument(name) != NULL ? strtol(argument(name), NULL, 10) : otherwise;
}

#define CHECK_AS_TOLD(name, actual) CHECK_EQ(actual, number(name, actual))

/* ---- What the library gives to verbs */

/* Under libibverbs' version, the linker exports these, so the library's calls come here first. */
__asm__(".symver ibv_modify_qp, ibv_modify_qp@@@IBVERBS_1.1");
__asm__(".symver ibv_create_ah, ibv_create_ah@@@IBVERBS_1.1");

static atomic_int connections_seen, handles_seen;
static _Atomic enum ibv_mtu smallest_mtu = IBV_MTU_4096; /* a rank also connects to itself */

static void check_address(const struct ibv_ah_attr* address) {
    CHECK_AS_TOLD("sl", address->sl);
    if (address->is_global) {
        CHECK_AS_TOLD("gid", address->grh.sgid_index);
        CHECK_AS_TOLD("tclass", address->grh.traffic_class);
    }
}

int ibv_modify_qp(struct ibv_qp* qp, struct ibv_qp_attr* attr, int attr_mask) {
    if (attr_mask & IBV_QP_PKEY_INDEX) {
        CHECK_AS_TOLD("pkey", attr->pkey_index);
    }
    if (attr_mask & IBV_QP_AV) {
        if (attr->path_mtu < smallest_mtu) {
            smallest_mtu = attr->path_mtu;
        }
        check_address(&attr->ah_attr);
        connections_seen++;
    }
    return NEXT(ibv_modify_qp)(qp, attr, attr_mask);
}

/* The library tries out each GID with a handle that leads to that GID itself. */
static bool is_trial(struct ibv_pd* pd, const struct ibv_ah_attr* address) {
    __typeof__(&ibv_query_gid) query = dlsym(RTLD_NEXT, "ibv_query_gid");
    union ibv_gid own;
    return address->is_global &&
           query(pd->context, address->port_num, address->grh.sgid_index, &own) == 0 &&
           memcmp(own.raw, address->grh.dgid.raw, sizeof own.raw) == 0;
}

struct ibv_ah* ibv_create_ah(struct ibv_pd* pd, struct ibv_ah_attr* attr) {
    if (!is_trial(pd, attr)) {
        check_address(attr);
        handles_seen++;
    }
    return NEXT(ibv_create_ah)(pd, attr);
}

/* ---- A sysfs in which one adapter has this process's CPUs, and the others have all the rest */

static char sysfs[] = "sysfs-XXXXXX";

static void write_local_cpus(const char* path, bool near) {
    cpu_set_t allowed;
    CHECK_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    FILE* file = fopen(path, "w");
    CHECK(file != NULL);
    for (int first = CPU_SETSIZE - 32; first >= 0; first -= 32) {
        unsigned word = 0;
        for (int bit = 0; bit < 32; bit++) {
            word |= CPU_ISSET(first + bit, &allowed) ? 1U << bit : 0;
        }
        fprintf(file, "%08x%c", near ? word : ~word, first > 0 ? ',' : '\n');
    }
    fclose(file);
}

static void make_sysfs(long near) {
    static const char* const parts[] = {"", "/device", "/device/local_cpus"};
    char path[100];
    CHECK(mkdtemp(sysfs) != NULL);
    for (int adapter = 0; adapter < ADAPTERS; adapter++) {
        for (int part = 0; part < LENGTH(parts); part++) {
            snprintf(path, sizeof path, "%s/softhca%d%s", sysfs, adapter, parts[part]);
            CHECK(part == LENGTH(parts) - 1 || mkdir(path, S_IRWXU) == 0);
        }
        write_local_cpus(path, adapter == near);
    }
    setenv("SOFTHCA_SYSFS", sysfs, 1);
}

static int remove_entry(const char* path, const struct stat* status, int type, struct FTW* place) {
    (void)status, (void)type, (void)place;
    return remove(path);
}

/* ---- Traffic */

static void exchange(int bytes, int seed) {
    void *out = allocate(bytes), *in = allocate(bytes);
    fill(out, bytes, seed + rank);
    MPI_Sendrecv(out, bytes, MPI_BYTE, 1 - rank, 0, in, bytes, MPI_BYTE, 1 - rank, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    CHECK_PATTERN(in, bytes, seed + 1 - rank);
    free(out);
    free(in);
}

static void send_messages(void) {
    for (int round = 0; round < ROUNDS; round++) {
        exchange(32, round);
    }
    exchange(5000, 1);
    exchange(LARGE, 2);
    CHECK_COUNTED_AT_LEAST("send_inline+send_eager", ROUNDS + 1);
    CHECK_COUNTED("rendezvous_read", 1);
}

static void access_memory(void) {
    enum { BYTES = 20000 };
    const int64_t one = 1;
    int64_t before = -1;
    struct window window = open_window(ALLOCATED, sizeof one + BYTES);
    void *out = allocate(BYTES), *in = allocate(BYTES);
    memset(window.memory, 0, sizeof one);
    fill(out, BYTES, rank);
    begin_epoch(window.win, EXCLUSIVE_LOCK, 1 - rank);
    MPI_Put(out, BYTES, MPI_BYTE, 1 - rank, sizeof one, BYTES, MPI_BYTE, window.win);
    MPI_Win_flush(1 - rank, window.win);
    MPI_Get(in, BYTES, MPI_BYTE, 1 - rank, sizeof one, BYTES, MPI_BYTE, window.win);
    MPI_Fetch_and_op(&one, &before, MPI_INT64_T, 1 - rank, 0, MPI_SUM, window.win);
    end_epoch(window.win, EXCLUSIVE_LOCK, 1 - rank);
    CHECK_PATTERN(in, BYTES, rank);
    CHECK_PATTERN((char*)window.memory + sizeof one, BYTES, 1 - rank);
    CHECK_EQ(before, 0);
    CHECK_EQ(*(int64_t*)window.memory, 1);
    CHECK_COUNTED("put_rdma+get_rdma", 2);
    CHECK_COUNTED("rma_adapter_atomics+rma_served", 1);
    close_window(&window);
    free(out);
    free(in);
}

static void reduce(void) {
    int term = rank + 1, sum = 0;
    mark_counters();
    MPI_Allreduce(&term, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK_EQ(sum, 3);
    CHECK_COUNTED_AT_LEAST("work_requests", 1);
}

/* ---- Which adapter carried it */

/* softhca prints its counters as devices are closed. */
static FILE* messages_of_finalize(void) {
    FILE* messages = tmpfile();
    int original = dup(STDERR_FILENO);
    CHECK(messages != NULL && original >= 0);
    dup2(fileno(messages), STDERR_FILENO);
    test_end();
    dup2(original, STDERR_FILENO);
    close(original);
    rewind(messages);
    return messages;
}

static long long field(const char* line, const char* label) {
    const char* found = strstr(line, label);
    CHECK(found != NULL);
    return strtoll(found + strlen(label), NULL, 10);
}

static void check_carrier(FILE* messages) {
    long long requests[ADAPTERS] = {0}, bytes[ADAPTERS] = {0}, all_bytes = 0;
    char line[500];
    while (fgets(line, sizeof line, messages) != NULL) {
        fputs(line, stderr);
        if (strstr(line, " doorbells=") != NULL) {
            long long adapter = field(line, strstr(line, ": mlx5_") ? ": mlx5_" : ": softhca");
            CHECK(adapter >= 0 && adapter < ADAPTERS);
            requests[adapter] += field(line, " requests=");
            bytes[adapter] += field(line, " bytes=");
            all_bytes += field(line, " bytes=");
        }
    }
    fclose(messages);
    long via = number("via", 0);
    for (int adapter = 0; adapter < ADAPTERS; adapter++) {
        describe("softhca%d", adapter);
        CHECK(adapter == via || requests[adapter] < requests[via]);
        CHECK(adapter == via || bytes[adapter] == 0 || number("rails", 0));
    }
    CHECK(all_bytes >= LARGE);
}

int main(int argc, char** argv) {
    const char* launcher_rank = getenv("PMI_RANK");
    CHECK(argc > 0 && launcher_rank != NULL);
    rank = (int)strtol(launcher_rank, NULL, 10);
    setenv("SOFTHCA_HOST", launcher_rank, 1);
    setenv("SOFTHCA_STATS", "1", 1);
    take_arguments(argv + 1);
    if (argument("near") != NULL) {
        make_sysfs(number("near", 0));
    }
    test_start(2);
    if (argument("near") != NULL) {
        CHECK_EQ(nftw(sysfs, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
    }

    send_messages();
    access_memory();
    if (argument("idle") != NULL) {
        CHECK_COUNTED(argument("idle"), 0);
    }
    if (argument("busy") != NULL) {
        CHECK_COUNTED_AT_LEAST(argument("busy"), 1);
    }
    reduce();
    CHECK(connections_seen > 0 && handles_seen > 0);
    CHECK_AS_TOLD("mtu", 128 << smallest_mtu);
    check_carrier(messages_of_finalize());
    return 0;
}
