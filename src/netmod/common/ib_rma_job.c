#include "ib_rma_job.h"

#include "ib_rma/summary.h"

#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "mpidu_init_shm.h"

MPIDI_IB_RMA_job_t MPIDI_IB_RMA_job;
int MPIDI_IB_RMA_agreed_vcis;

static const char see_above[] = "see the message above";

void MPIDI_IB_RMA_print(const char* text) {
    (void)fprintf(stderr, "ib-rma: rank %d: %s\n", MPIR_Process.rank, text);
}

/* A launcher that hears of the abort first may drop what it has not yet read from its pipe. */
static void let_launcher_read(int descriptor) {
    enum { MOST_MILLISECONDS = 2000 };
    struct stat file;
    int unread = fstat(descriptor, &file) == 0 && S_ISFIFO(file.st_mode);
    for (int waited = 0; unread != 0 && waited < MOST_MILLISECONDS; waited++) {
        if (ioctl(descriptor, FIONREAD, &unread) != 0) {
            return;
        }
        usleep(1000);
    }
}

void MPIDI_IB_RMA_abort_with(const char* text) {
    MPIDI_IB_RMA_print(text);
    (void)fflush(NULL);
    let_launcher_read(STDERR_FILENO);
    MPIR_pmi_abort(1, "ib-rma: see the message above");
    _exit(1);
}

int MPIDI_IB_RMA_report_error(void) {
    MPIDI_IB_RMA_print(ib_rma_error());
    let_launcher_read(STDERR_FILENO);
    return MPIR_Err_create_code(MPI_SUCCESS, MPIR_ERR_FATAL, __func__, __LINE__, MPI_ERR_OTHER,
                                "**ib_rma", "**ib_rma %s", see_above);
}

void MPIDI_IB_RMA_abort(void) {
    MPIDI_IB_RMA_abort_with(ib_rma_error());
}

int MPIDI_IB_RMA_error_code(int class, const char* text) {
    return MPIR_Err_create_code(MPI_SUCCESS, MPIR_ERR_RECOVERABLE, __func__, __LINE__, class,
                                "**ib_rma", "**ib_rma %s", text);
}

/* Zeros that the ranks of this node share, of which only what is touched takes memory. */
typedef struct {
    void* start;
    size_t size;
} segment_t;

static segment_t node_cache, inboxes;

static int share(segment_t* segment, size_t size) {
    segment->size = size;
    if (MPIR_Process.local_size > 1) {
        return MPIDU_Init_shm_alloc(size, &segment->start);
    }
    /* MPICH would take it from the heap, and not clear it. */
    void* own = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    segment->start = own != MAP_FAILED ? own : NULL;
    return own != MAP_FAILED
               ? MPI_SUCCESS
               : MPIDI_IB_RMA_error_code(MPI_ERR_NO_MEM, "out of memory. Give each rank more");
}

static void release(segment_t* segment) {
    if (segment->start != NULL) {
        (void)(MPIR_Process.local_size > 1 ? MPIDU_Init_shm_free(segment->start)
                                           : munmap(segment->start, segment->size));
    }
    segment->start = NULL;
}

int MPIDI_IB_RMA_open_node_cache(void) {
    enum { BYTES = 256 * 1024 }; /* an adapter takes about 1 KiB */
    const int mpi_errno = node_cache.start == NULL ? share(&node_cache, BYTES) : MPI_SUCCESS;
    ib_rma_set_node_cache(node_cache.start, mpi_errno == MPI_SUCCESS ? BYTES : 0);
    return mpi_errno;
}

void MPIDI_IB_RMA_close_node_cache(void) {
    ib_rma_set_node_cache(NULL, 0);
    release(&node_cache);
}

/* Ranks may reserve different numbers for streams. */
static int most_vcis_on_node(int own) {
    int most = own;
    MPIDU_Init_shm_put(&own, sizeof(own));
    MPIDU_Init_shm_barrier();
    for (int index = 0, other = 0; index < MPIR_Process.local_size; index++) {
        MPIDU_Init_shm_get(index, sizeof(other), &other);
        most = MPL_MAX(most, other);
    }
    MPIDU_Init_shm_barrier();
    return most;
}

int MPIDI_IB_RMA_open_core(const ib_rma_host* host, int vcis, bool serves_node,
                           ib_rma_address* own_address) {
    const int most = serves_node && MPIR_Process.local_size > 1 ? most_vcis_on_node(vcis) : vcis;
    const int mpi_errno = serves_node
                              ? share(&inboxes, ib_rma_node_bytes(MPIR_Process.local_size, most))
                              : MPI_SUCCESS;
    if (mpi_errno != MPI_SUCCESS) {
        return mpi_errno;
    }
    const ib_rma_job job = {.rank = MPIR_Process.rank,
                            .size = MPIR_Process.size,
                            .index_on_node = MPIR_Process.local_rank,
                            .ranks_on_node = MPIR_Process.local_size,
                            .vcis = vcis,
                            .most_vcis_on_node = most,
                            .node_memory = inboxes.start,
                            .needs_adapter = !serves_node || MPIR_Process.num_nodes > 1};
    if (ib_rma_open(host, &job, &MPIDI_IB_RMA_job.process) != 0) {
        return MPIDI_IB_RMA_report_error();
    }
    MPIDI_IB_RMA_job.has_adapter = MPIDI_IB_RMA_job.is_networked = job.needs_adapter;
    ib_rma_own_address(MPIDI_IB_RMA_job.process, own_address);
    return MPI_SUCCESS;
}

/* Neighbouring ranks of one node publish their addresses as one value, since each look-up is a
 * round trip to the launcher. Returns the end of the run that starts at `first`. */
static int end_of_run(int first) {
    const int most = (MPIR_pmi_max_val_size() - 2) / (2 * (int)sizeof(MPIDI_IB_RMA_rank_t));
    int end = first + 1;
    while (end < MPIR_Process.size && end - first < most &&
           MPIR_Process.node_map[end] == MPIR_Process.node_map[first]) {
        end++;
    }
    return end;
}

static int publish_run(char* text) {
    int first = MPIR_Process.node_local_map[0];
    while (end_of_run(first) <= MPIR_Process.rank) {
        first = end_of_run(first);
    }
    if (first != MPIR_Process.rank) {
        return MPI_SUCCESS;
    }
    char key[MPIDI_IB_RMA_KEY_BYTES];
    const MPIDI_IB_RMA_rank_t* run = &MPIDI_IB_RMA_job.ranks[first];
    MPL_hex_encode((end_of_run(first) - first) * (int)sizeof(*run), run, text);
    return MPIR_pmi_kvs_put(MPIDI_IB_RMA_key("addresses", first, key), text);
}

/* The ranks of this node take turns. */
static int fetch_runs(char* text) {
    int turn = 0;
    for (int first = 0; first < MPIR_Process.size; first = end_of_run(first)) {
        if (MPIR_Process.node_map[first] == MPIR_Process.node_map[MPIR_Process.rank] ||
            turn++ % MPIR_Process.local_size != MPIR_Process.local_rank) {
            continue;
        }
        char key[MPIDI_IB_RMA_KEY_BYTES];
        const int mpi_errno = MPIR_pmi_kvs_get(first, MPIDI_IB_RMA_key("addresses", first, key),
                                               text, MPIR_pmi_max_val_size());
        if (mpi_errno != MPI_SUCCESS) {
            return mpi_errno;
        }
        MPIDI_IB_RMA_rank_t* run = &MPIDI_IB_RMA_job.ranks[first];
        if (MPL_hex_decode((end_of_run(first) - first) * (int)sizeof(*run), text, run) != 0) {
            return MPIDI_IB_RMA_error_code(
                MPI_ERR_OTHER,
                "the ranks' addresses do not fit. Run one build of MPI on all nodes");
        }
    }
    return MPI_SUCCESS;
}

static int gather_other_nodes(void) {
    char* text = MPL_malloc(MPIR_pmi_max_val_size(), MPL_MEM_ADDRESS);
    MPIR_Assertp(text != NULL);
    int mpi_errno = publish_run(text);
    MPIR_ERR_CHECK(mpi_errno);
    mpi_errno = MPIR_pmi_barrier();
    MPIR_ERR_CHECK(mpi_errno);
    mpi_errno = fetch_runs(text);
    MPIR_ERR_CHECK(mpi_errno);
    mpi_errno = MPIDU_Init_shm_barrier();
fn_fail:
    MPL_free(text);
    return mpi_errno;
}

int MPIDI_IB_RMA_exchange_addresses(const ib_rma_address* own_address) {
    MPIDI_IB_RMA_job_t* job = &MPIDI_IB_RMA_job;
    MPIDI_IB_RMA_rank_t own = {.address = *own_address};
    ib_rma_own_placement(&own.placement);
    const size_t size = MPIR_Process.size;
    const size_t flag_bytes = MPIR_Process.num_nodes == 1 ? size * sizeof(*job->flags) : 0;

    int mpi_errno = MPIDU_Init_shm_alloc(size * sizeof(own) + flag_bytes, (void**)&job->ranks);
    MPIR_ERR_CHECK(mpi_errno);
    if (flag_bytes != 0) {
        job->flags = (MPL_atomic_int_t*)(job->ranks + size);
        MPL_atomic_store_int(&job->flags[MPIR_Process.rank], 0);
    }
    job->ranks[MPIR_Process.rank] = own;
    mpi_errno = MPIDU_Init_shm_barrier();
    MPIR_ERR_CHECK(mpi_errno);
    mpi_errno = MPIR_Process.num_nodes > 1 ? gather_other_nodes() : MPI_SUCCESS;
    MPIR_ERR_CHECK(mpi_errno);
    job->yields = ib_rma_should_yield(&job->ranks->placement, MPIR_Process.size, sizeof(own));
    if (job->is_networked && ib_rma_meet_neighbours(job->process, &job->ranks->address,
                                                    MPIR_Process.size, sizeof(own)) != 0) {
        mpi_errno = MPIDI_IB_RMA_report_error();
    }
fn_fail:
    return mpi_errno;
}

static bool is_anyone(const ib_rma_address* address, int rank) {
    return true;
}

static bool is_of_another_job(const ib_rma_address* address, int rank) {
    return !MPIDI_IB_RMA_is_of_this_job(address, rank);
}

static bool await_all_ranks(void (*ask_launcher)(void)) {
    const MPIDI_IB_RMA_job_t* job = &MPIDI_IB_RMA_job;
    const int next = (MPIR_Process.rank + 1) % MPIR_Process.size;
    const ib_rma_barrier barrier = {MPIR_pmi_barrier, MPIDI_IB_RMA_is_of_this_job,
                                    &job->ranks[next].address, next, ask_launcher};
    ib_rma_loss absentee;
    int mpi_errno = MPI_SUCCESS;
    if (MPIDI_IB_RMA_must(ib_rma_poll_during(job->process, &barrier, &mpi_errno, &absentee))) {
        /* Hydra fails the barrier when a rank dies. */
        if (mpi_errno != MPI_SUCCESS && ask_launcher != NULL) {
            ask_launcher();
        }
        return mpi_errno == MPI_SUCCESS;
    }
    if (!absentee.has_left) {
        (job->tolerates_losses ? MPIDI_IB_RMA_print : MPIDI_IB_RMA_abort_with)(absentee.reason);
    }
    return false;
}

/* It follows the barrier, so all ranks are alive and have nothing else to do. */
static void summarize(void) {
    const MPIDI_IB_RMA_job_t* job = &MPIDI_IB_RMA_job;
    /* A spawned job has its parent's settings. */
    char suffix[32] = "";
    if (MPIR_Process.has_parent) {
        (void)snprintf(suffix, sizeof(suffix), "-%d", (int)getpid());
    }
    MPIDI_IB_RMA_must(
        ib_rma_summarize(job->process, &job->ranks->address, sizeof(*job->ranks), suffix));
}

int MPIDI_IB_RMA_leave_job(void (*ask_launcher)(void)) {
    MPIDI_IB_RMA_job_t* job = &MPIDI_IB_RMA_job;
    int mpi_errno = MPI_SUCCESS;
    if (job->process != NULL) {
        /* Until every rank has come this far, one of them may need something of this one. But a
         * dead rank never comes, and other jobs are not in the barrier: then peers are told. */
        const bool may_lack_ranks = job->has_lost_ranks || MPIR_CVAR_NO_COLLECTIVE_FINALIZE;
        bool all_came =
            MPIR_Process.size == 1 || (!may_lack_ranks && await_all_ranks(ask_launcher));
        if (all_came && job->summarizes) {
            summarize();
            all_came = MPIR_Process.size == 1 || await_all_ranks(ask_launcher);
        }
        /* Deaths seldom come alone, and a probe would take long to show the next. */
        MPIDI_IB_RMA_must(
            ib_rma_say_goodbye(job->process, all_came ? is_of_another_job : is_anyone,
                               job->has_lost_ranks && job->is_networked ? ask_launcher : NULL));
    }
    ib_rma_counters_report(job->process, MPIR_Process.rank);
    if (job->process != NULL) {
        ib_rma_close(job->process);
    }
    MPIDI_IB_RMA_close_node_cache();
    release(&inboxes);
    if (job->ranks != NULL) {
        mpi_errno = MPIDU_Init_shm_free(job->ranks);
    }
    *job = (MPIDI_IB_RMA_job_t){0};
    return mpi_errno;
}
