/* Nemesis's table of netmod functions: start-up, progress and shut-down. */
#include "ib_rma_nem.h"

MPIDI_IB_RMA_nem_t MPIDI_IB_RMA_nem;

static int open_adapter(ib_rma_address* own_address) {
    ib_rma_host host = {0};
    MPIDI_IB_RMA_nem_add_packet_services(&host);
    MPIDI_IB_RMA_nem_add_large_services(&host);
    MPIDI_IB_RMA_nem_add_fault_services(&host);
    const int mpi_errno = MPIDI_IB_RMA_open_core(&host, 1, false, own_address);
    if (mpi_errno == MPI_SUCCESS) {
        MPIDI_IB_RMA_nem.vci = ib_rma_vci_of(MPIDI_IB_RMA_job.process, 0);
    }
    return mpi_errno;
}

/* Nobody reads it, but Nemesis publishes it, and PMI takes no empty value. */
static int get_business_card(int rank, char** text, int* room) {
    return MPL_str_add_string_arg(text, room, "netmod", "ib-rma") == MPL_SUCCESS
               ? MPI_SUCCESS
               : MPIDI_IB_RMA_error_code(MPI_ERR_INTERN, "no room for the business card");
}

static int init(MPIDI_PG_t* group, int rank, char** business_card, int* room) {
    ib_rma_address address = {0};
    int mpi_errno = MPIDI_IB_RMA_apply_settings();
    MPIR_ERR_CHECK(mpi_errno);
    if (MPIR_Process.num_nodes > 1) {
        mpi_errno = MPIDI_IB_RMA_open_node_cache();
        MPIR_ERR_CHECK(mpi_errno);
        mpi_errno = open_adapter(&address);
        MPIR_ERR_CHECK(mpi_errno);
    }
    mpi_errno = MPIDI_IB_RMA_exchange_addresses(&address);
    MPIR_ERR_CHECK(mpi_errno);
    mpi_errno = get_business_card(rank, business_card, room);
fn_fail:
    return mpi_errno;
}

static int finalize(void) {
    const int mpi_errno = MPIDI_IB_RMA_leave_job(NULL);
    MPIDI_IB_RMA_forget_layouts();
    MPIDI_IB_RMA_nem = (MPIDI_IB_RMA_nem_t){0};
    return mpi_errno;
}

static void yield_if_idle(bool busy) {
    static unsigned idle_polls;
    static int earlier_completions;
    /* This also counts the requests that shared memory completes. */
    const int completions = MPL_atomic_relaxed_load_int(&MPIDI_CH3I_progress_completion_count);
    MPIDI_IB_RMA_yield_if_idle(&idle_polls, busy || completions != earlier_completions);
    earlier_completions = completions;
}

static int poll_network(int is_blocking) {
    MPIDI_IB_RMA_nem_t* state = &MPIDI_IB_RMA_nem;
    const bool busy = state->vci != NULL && MPIDI_IB_RMA_must(ib_rma_poll(state->vci));
    if (unlikely(MPIDI_IB_RMA_job.yields)) {
        yield_if_idle(busy);
    }
    const int mpi_errno = state->handler_error;
    state->handler_error = MPI_SUCCESS;
    return mpi_errno;
}

static int connect_to_root(const char* business_card, MPIDI_VC_t* vc) {
    return MPIDI_IB_RMA_nem_check_other_jobs();
}

static int vc_init(MPIDI_VC_t* vc) {
    *MPIDI_IB_RMA_nem_peer_in(vc) = NULL;
    MPIDI_IB_RMA_nem_route_packets(vc);
    MPIDI_IB_RMA_nem_route_large(vc);
    return MPI_SUCCESS;
}

/* The core owns its connections until the adapter closes. */
static int vc_destroy(MPIDI_VC_t* vc) {
    return MPI_SUCCESS;
}

static int get_ordering(int* is_ordered) {
    *is_ordered = 1;
    return MPI_SUCCESS;
}

MPID_nem_netmod_funcs_t MPIDI_nem_ib_rma_funcs = {
    .init = init,
    .finalize = finalize,
    .poll = poll_network,
    .get_business_card = get_business_card,
    .connect_to_root = connect_to_root,
    .vc_init = vc_init,
    .vc_destroy = vc_destroy,
    .vc_terminate = MPIDI_IB_RMA_nem_terminate,
    .get_ordering = get_ordering,
};

int MPIDI_IB_RMA_nem_check_other_jobs(void) {
    if (MPID_nem_netmod_func != &MPIDI_nem_ib_rma_funcs) {
        return MPI_SUCCESS;
    }
    return MPIDI_IB_RMA_error_code(
        MPI_ERR_UNSUPPORTED_OPERATION,
        "CH3 has no spawn, connect or accept on this netmod. Use ch4:ib-rma, or the tcp netmod");
}
