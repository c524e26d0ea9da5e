/* RMA: making and freeing windows. */
#include "ib_rma_rma.h"
#include "mpidu_shm.h"

/* A program that announces longer accumulates is better served by CPUs than word by word. */
enum { MOST_ADAPTER_ATOMIC_BYTES = 256 };

void MPIDI_IB_RMA_window_progress(MPIR_Win* win) {
    const int vci = MPIDI_WIN(win, am_vci);
    if (unlikely(MPIDI_IB_RMA_global.vcis[vci].waits_to_review > 0)) {
        MPIDI_IB_RMA_review_window_wait(vci, win->comm_ptr);
    }
    const int mpi_errno = MPIDI_progress_test_vci(vci);
    if (mpi_errno != MPI_SUCCESS) {
        /* It concerns some other message, and must not cut an operation short. */
        MPIDI_IB_RMA_global.vcis[vci].handler_error = mpi_errno;
    }
    MPID_THREAD_CS_YIELD(GLOBAL, MPIR_THREAD_GLOBAL_ALLFUNC_MUTEX);
    MPID_THREAD_CS_YIELD(VCI, MPIDI_VCI(vci).lock);
}

int MPIDI_IB_RMA_await(MPIR_Win* win, int result) {
    while (result >= IB_RMA_PENDING) {
        MPIDI_IB_RMA_window_progress(win);
        result = ib_rma_test(LOCKS(win), result);
    }
    return MPIDI_IB_RMA_must(result);
}

static ib_rma_endpoint* connect_rank(void* context, int rank, ib_rma_locality* locality) {
    MPIR_Win* win = context;
    MPIDI_av_entry_t* av = MPIDIU_comm_rank_to_av(win->comm_ptr, rank);
    const bool is_self = rank == win->comm_ptr->rank;
    const bool is_shared = (MPIDI_WIN(win, winattr) & MPIDI_WINATTR_SHM_ALLOCATED) != 0;
    *locality = MPIDI_av_is_local(av) && (is_self || is_shared) ? IB_RMA_MAPPED
                : is_self || MPIDIU_av_is_local(av)             ? IB_RMA_ON_NODE
                                                                : IB_RMA_REMOTE;
    return MPIDI_IB_RMA_connect(av, MPIDI_WIN(win, am_vci), IB_RMA_SERVICE_VCI);
}

static void request_done(void* request) {
    MPIDI_Request_complete_fast(request);
}

int MPIDI_IB_RMA_window_error(MPIR_Win* win, int result) {
    static const struct {
        int class;
        const char* text;
    } errors[] = {
        [IB_RMA_OUT_OF_RANGE] = {MPI_ERR_RMA_RANGE,
                                 "the target's window does not contain all of the target buffer"},
        [IB_RMA_NO_EPOCH] = {MPI_ERR_RMA_SYNC,
                             "no lock, fence or MPI_Win_start has opened an epoch for the target"},
        [IB_RMA_UNDEFINED_OPERATION] = {MPI_ERR_OP,
                                        "the operation is not defined for these datatypes"},
        [IB_RMA_OVERLAP] = {MPI_ERR_RMA_ATTACH, "the memory overlaps some that is attached"},
    };
    if (result != 0) {
        return MPIDI_IB_RMA_error_code(errors[result].class, errors[result].text);
    }
    int* pending = &MPIDI_IB_RMA_global.vcis[MPIDI_WIN(win, am_vci)].handler_error;
    const int mpi_errno = *pending;
    *pending = MPI_SUCCESS;
    return mpi_errno;
}

static bool hints_exclude_adapter_atomics(const MPIDIG_win_info_args_t* hints) {
    const uint32_t one_step =
        1U << MPIDIU_win_acc_op_get_index(MPI_SUM) | 1U << MPIDIU_win_acc_op_get_index(MPI_OP_NULL);
    return hints->accumulate_max_bytes > MOST_ADAPTER_ATOMIC_BYTES ||
           (hints->which_accumulate_ops & one_step) == 0;
}

/* Null if each rank must keep its own. */
static uint64_t* share_gate(MPIR_Comm* node) {
    void* gate = NULL;
    return node != NULL && node->local_size > 1 &&
                   MPIDU_shm_alloc(node, sizeof(uint64_t), &gate) == MPI_SUCCESS
               ? gate
               : NULL;
}

static int make_native(MPIR_Win* win) {
    MPIR_Comm* node = win->comm_ptr->node_comm;
    const MPIDIG_win_info_args_t* hints = &MPIDIG_WIN(win, info_args);
    const ib_rma_window_spec spec = {.base = win->base,
                                     .size = win->size,
                                     .displacement_unit = win->disp_unit,
                                     .rank = win->comm_ptr->rank,
                                     .ranks = win->comm_ptr->local_size,
                                     .is_dynamic = win->create_flavor == MPI_WIN_FLAVOR_DYNAMIC,
                                     .no_locks = hints->no_locks,
                                     .same_size = hints->same_size,
                                     .same_displacement_unit = hints->same_disp_unit,
                                     .no_adapter_atomics = hints_exclude_adapter_atomics(hints),
                                     .same_operation = hints->accumulate_ops == MPIDIG_ACCU_SAME_OP,
                                     .node_gate = share_gate(node),
                                     .keeps_node_gate = node != NULL && node->rank == 0,
                                     .context = win->comm_ptr->context_id};
    const ib_rma_window_host host = {win, connect_rank, request_done};
    ib_rma_window* window = NULL;
    ib_rma_descriptors all;
    ENTER_WINDOW(win);
    const int result =
        ib_rma_window_create(MPIDI_IB_RMA_VCI(MPIDI_WIN(win, am_vci)), &spec, &host, &window, &all);
    WINDOW(win) = window;
    /* Shared memory's accumulates would exclude neither the adapter nor the service thread. */
    MPIDI_WIN(win, winattr) |= WINDOW_IS_NATIVE | MPIDI_WINATTR_ACCU_NO_SHM;
    /* Shortcuts would not count their bytes for the summary. */
    MPIDI_WIN(win, winattr) |= MPIDI_IB_RMA_job.summarizes ? 0 : WINDOW_TAKES_SHORTCUTS;
#ifdef MPIDI_CH4_LOCAL_RMA_VIA_NETMOD
    MPIDI_WIN(win, winattr) |= MPIDI_CH4_LOCAL_RMA_VIA_NETMOD;
#endif
    int mpi_errno = MPIDI_IB_RMA_leave(win, result);
    MPIR_ERR_CHECK(mpi_errno);

    mpi_errno = MPIR_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all.records, all.size, MPI_BYTE,
                               win->comm_ptr, MPIR_ERR_NONE);
    MPIR_ERR_CHECK(mpi_errno);
    ib_rma_window_open(WINDOW(win));
fn_fail:
    return mpi_errno;
}

static int make_shared_locks(MPIR_Win* win) {
    const size_t ranks = win->comm_ptr->local_size;
    void* words = NULL;
    const int mpi_errno =
        MPIDU_shm_alloc(win->comm_ptr->node_comm, (ranks + 1) * IB_RMA_LOCK_SPACING, &words);
    if (mpi_errno == MPI_SUCCESS) {
        MPIDI_IB_RMA_must(ib_rma_shared_locks_create(words, &EPOCHS(win)->locks));
        MPIDI_WIN(win, winattr) |= WINDOW_HAS_SHARED_LOCKS;
    }
    return mpi_errno;
}

static int adopt(MPIR_Win* win) {
    MPIR_Comm* comm = win->comm_ptr;
    /* For the report of what a rank waits for. Users do not know that it has a communicator. */
    (void)snprintf(comm->name, sizeof(comm->name), "window %d of %d ranks",
                   MPIR_CONTEXT_READ_FIELD(PREFIX, comm->context_id), comm->local_size);
    const bool is_on_one_node =
        comm->node_comm != NULL && comm->node_comm->local_size == comm->local_size;
    const bool may_be_ours = MPIDI_IB_RMA_global.mode == IB_RMA_MODE_NATIVE &&
                             comm->local_size > 1 && comm->local_size <= IB_RMA_MOST_WINDOW_RANKS;
    const bool is_shared = is_on_one_node && MPIDIG_WIN(win, mmap_addr) != NULL;
    if (may_be_ours && !is_shared && MPIDI_IB_RMA_job.has_adapter &&
        !(is_on_one_node && MPIR_Process.num_nodes == 1)) {
        return make_native(win);
    }
    const int mpi_errno = MPIDI_IB_RMA_track_epochs(win);
    /* Whatever no_locks says, since this is collective and that may differ between ranks. */
    return may_be_ours && is_shared && mpi_errno == MPI_SUCCESS ? make_shared_locks(win)
                                                                : mpi_errno;
}

int MPIDI_IB_RMA_mpi_win_create_hook(MPIR_Win* win) {
    return adopt(win);
}

int MPIDI_IB_RMA_mpi_win_allocate_hook(MPIR_Win* win) {
    return adopt(win);
}

int MPIDI_IB_RMA_mpi_win_allocate_shared_hook(MPIR_Win* win) {
    return adopt(win);
}

int MPIDI_IB_RMA_mpi_win_create_dynamic_hook(MPIR_Win* win) {
    return adopt(win);
}

int MPIDI_IB_RMA_mpi_win_attach_hook(MPIR_Win* win, void* base, MPI_Aint size) {
    if (!IS_NATIVE(win)) {
        return MPI_SUCCESS;
    }
    ENTER_WINDOW(win);
    return MPIDI_IB_RMA_leave(win, ib_rma_attach(WINDOW(win), base, size));
}

int MPIDI_IB_RMA_mpi_win_detach_hook(MPIR_Win* win, const void* base) {
    if (!IS_NATIVE(win)) {
        return MPI_SUCCESS;
    }
    ENTER_WINDOW(win);
    return MPIDI_IB_RMA_leave(win, ib_rma_detach(WINDOW(win), base));
}

static int free_core_part(MPIR_Win* win) {
    ENTER_WINDOW(win);
    if (IS_NATIVE(win)) {
        MPIDI_IB_RMA_await(win, ib_rma_flush(WINDOW(win), IB_RMA_ALL_RANKS, true));
    }
    uint64_t* shared = ib_rma_window_free(LOCKS(win));
    const int mpi_errno = MPIDI_IB_RMA_leave(win, 0);
    return shared != NULL && mpi_errno == MPI_SUCCESS ? MPIDU_shm_free(shared) : mpi_errno;
}

int MPIDI_IB_RMA_mpi_win_free_hook(MPIR_Win* win) {
    const int mpi_errno = HAS_OUR_LOCKS(win) ? free_core_part(win) : MPI_SUCCESS;
    if ((MPIDI_WIN(win, winattr) & WINDOW_HAS_EPOCHS) != 0) {
        MPIDI_IB_RMA_untrack_epochs(win);
    }
    return mpi_errno;
}

int MPIDI_IB_RMA_mpi_win_shared_query(MPIR_Win* win, int rank, MPI_Aint* size_p, int* disp_unit_p,
                                      void* baseptr) {
    return MPIDIG_mpi_win_shared_query(win, rank, size_p, disp_unit_p, baseptr);
}

/* accumulate_ops chooses between the adapter and the target's CPU, which must never overlap. */
static int renew_same_operation(MPIR_Win* win) {
    ENTER_WINDOW(win);
    int mpi_errno = MPIDI_IB_RMA_leave(win, ib_rma_flush(WINDOW(win), IB_RMA_ALL_RANKS, true));
    MPIR_ERR_CHECK(mpi_errno);
    int is_same = MPIDIG_WIN(win, info_args).accumulate_ops == MPIDIG_ACCU_SAME_OP;
    mpi_errno =
        MPIR_Allreduce(MPI_IN_PLACE, &is_same, 1, MPI_INT, MPI_MIN, win->comm_ptr, MPIR_ERR_NONE);
    MPIR_ERR_CHECK(mpi_errno);
    ENTER_WINDOW(win);
    ib_rma_set_same_operation(WINDOW(win), is_same);
    EXIT_WINDOW(win);
fn_fail:
    return mpi_errno;
}

int MPIDI_IB_RMA_mpi_win_set_info(MPIR_Win* win, MPIR_Info* info) {
    const int mpi_errno = MPIDIG_mpi_win_set_info(win, info);
    return mpi_errno == MPI_SUCCESS && IS_NATIVE(win) ? renew_same_operation(win) : mpi_errno;
}

int MPIDI_IB_RMA_mpi_win_get_info(MPIR_Win* win, MPIR_Info** info_p) {
    return MPIDIG_mpi_win_get_info(win, info_p);
}

int MPIDI_IB_RMA_mpi_win_free(MPIR_Win** win_p) {
    return MPIDIG_mpi_win_free(win_p);
}

int MPIDI_IB_RMA_mpi_win_create(void* base, MPI_Aint length, int disp_unit, MPIR_Info* info,
                                MPIR_Comm* comm_ptr, MPIR_Win** win_p) {
    return MPIDIG_mpi_win_create(base, length, disp_unit, info, comm_ptr, win_p);
}

int MPIDI_IB_RMA_mpi_win_attach(MPIR_Win* win, void* base, MPI_Aint size) {
    return MPIDIG_mpi_win_attach(win, base, size);
}

int MPIDI_IB_RMA_mpi_win_detach(MPIR_Win* win, const void* base) {
    return MPIDIG_mpi_win_detach(win, base);
}

int MPIDI_IB_RMA_mpi_win_allocate_shared(MPI_Aint size, int disp_unit, MPIR_Info* info,
                                         MPIR_Comm* comm_ptr, void** baseptr_p, MPIR_Win** win_p) {
    return MPIDIG_mpi_win_allocate_shared(size, disp_unit, info, comm_ptr, baseptr_p, win_p);
}

int MPIDI_IB_RMA_mpi_win_allocate(MPI_Aint size, int disp_unit, MPIR_Info* info, MPIR_Comm* comm,
                                  void* baseptr, MPIR_Win** win_p) {
    return MPIDIG_mpi_win_allocate(size, disp_unit, info, comm, baseptr, win_p);
}

int MPIDI_IB_RMA_mpi_win_create_dynamic(MPIR_Info* info, MPIR_Comm* comm, MPIR_Win** win_p) {
    return MPIDIG_mpi_win_create_dynamic(info, comm, win_p);
}
