#include "ib_rma_job.h"

#include <sys/ioctl.h>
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

int MPIDI_IB_RMA_open_adapter(const ib_rma_host* host, int vcis, ib_rma_address* own_address) {
    MPIDI_IB_RMA_job_t* job = &MPIDI_IB_RMA_job;
    if (ib_rma_open(host, MPIR_Process.rank, MPIR_Process.size, vcis, &job->process) != 0) {
        return MPIDI_IB_RMA_report_error();
    }
    ib_rma_own_address(job->process, own_address);
    return MPI_SUCCESS;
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
        job->ranks[MPIR_Process.rank] = own;
    } else {
        mpi_errno =
            MPIR_pmi_allgather_shm(&own, sizeof(own), job->ranks, sizeof(own), MPIR_PMI_DOMAIN_ALL);
        MPIR_ERR_CHECK(mpi_errno);
    }
    mpi_errno = MPIDU_Init_shm_barrier();
    MPIR_ERR_CHECK(mpi_errno);
    job->is_networked = job->process != NULL;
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

static bool await_all_ranks(int* mpi_errno) {
    const MPIDI_IB_RMA_job_t* job = &MPIDI_IB_RMA_job;
    const int next = (MPIR_Process.rank + 1) % MPIR_Process.size;
    const ib_rma_barrier barrier = {MPIR_pmi_barrier, MPIDI_IB_RMA_is_of_this_job,
                                    &job->ranks[next].address, next};
    ib_rma_loss absentee;
    if (MPIDI_IB_RMA_must(ib_rma_poll_during(job->process, &barrier, mpi_errno, &absentee))) {
        return true;
    }
    if (!absentee.has_left) {
        (job->tolerates_losses ? MPIDI_IB_RMA_print : MPIDI_IB_RMA_abort_with)(absentee.reason);
    }
    return false;
}

int MPIDI_IB_RMA_leave_job(void) {
    MPIDI_IB_RMA_job_t* job = &MPIDI_IB_RMA_job;
    int mpi_errno = MPI_SUCCESS;
    if (job->process != NULL) {
        /* Until every rank has come this far, one of them may need something of this one. But a
         * dead rank never comes, and other jobs are not in the barrier: then peers are told. */
        const bool may_lack_ranks = job->has_lost_ranks || MPIR_CVAR_NO_COLLECTIVE_FINALIZE;
        const bool all_came = !job->is_networked || MPIR_Process.size == 1 ||
                              (!may_lack_ranks && await_all_ranks(&mpi_errno));
        MPIDI_IB_RMA_must(
            ib_rma_finish_sends(job->process, all_came ? is_of_another_job : is_anyone));
        MPIDI_IB_RMA_must(ib_rma_say_goodbye(
            job->process, all_came && job->is_networked ? is_of_another_job : is_anyone));
    }
    ib_rma_counters_report(job->process, MPIR_Process.rank);
    if (job->process != NULL) {
        ib_rma_close(job->process);
    }
    if (job->ranks != NULL && mpi_errno == MPI_SUCCESS) {
        mpi_errno = MPIDU_Init_shm_free(job->ranks);
    }
    *job = (MPIDI_IB_RMA_job_t){0};
    return mpi_errno;
}
