/* Lost peers: which ones this rank waits for, and what their loss does to the program. */
#include "ib_rma_request.h"

#include <search.h>

/* A wait that names no rank also checks on this many that follow in its communicator. */
enum { WATCHED_SUCCESSORS = 4 };
/* Of the waits that loop in the glue, this many take part in each review. */
enum { WAITS_PER_REVIEW = 64 };

static bool is_fatal(const MPIR_Comm* comm) {
    /* MPICH looks for a handler in this order. */
    if (comm == NULL || comm->errhandler == NULL) {
        comm = MPIR_Process.comm_self;
    }
    if (comm == NULL || comm->errhandler == NULL) {
        comm = MPIR_Process.comm_world;
    }
    return comm == NULL || comm->errhandler == NULL ||
           comm->errhandler->handle == MPI_ERRORS_ARE_FATAL ||
           comm->errhandler->handle == MPI_ERRORS_ABORT;
}

/* Two sets of pointers, for tsearch. No other lock is taken under theirs. */
static void *live_comms, *printed_reasons;
static pthread_mutex_t sets_mutex = PTHREAD_MUTEX_INITIALIZER;
static bool has_found_handler;

static int by_address(const void* left, const void* right) {
    return ((uintptr_t)left > (uintptr_t)right) - ((uintptr_t)left < (uintptr_t)right);
}

/* False if it was there already. */
static bool insert(void** set, const void* member) {
    pthread_mutex_lock(&sets_mutex);
    const bool is_new = tfind(member, set, by_address) == NULL;
    MPIR_Assertp(tsearch(member, set, by_address) != NULL);
    pthread_mutex_unlock(&sets_mutex);
    return is_new;
}

static void keep(void* member) {}

void MPIDI_IB_RMA_note_comm(const MPIR_Comm* comm) {
    insert(&live_comms, comm);
}

static void look_for_handler(const void* node, VISIT order, int depth) {
    has_found_handler |= !is_fatal(*(MPIR_Comm* const*)node);
}

static bool program_handles_errors(void) {
    pthread_mutex_lock(&sets_mutex);
    has_found_handler = false;
    twalk(live_comms, look_for_handler);
    const bool found = has_found_handler;
    pthread_mutex_unlock(&sets_mutex);
    return found;
}

static struct {
    uint32_t context;
    bool sends;
    MPIR_Comm* found;
} search;

static void look_for_context(const void* node, VISIT order, int depth) {
    MPIR_Comm* comm = *(MPIR_Comm* const*)node;
    if ((search.sends ? comm->context_id : comm->recvcontext_id) == search.context) {
        search.found = comm;
    }
}

/* A communicator cannot be freed while the mutex is held. */
static bool name_context(uint32_t context, bool sends, char* text, size_t size, int* rank) {
    pthread_mutex_lock(&sets_mutex);
    search.context = context & ((1U << MPIR_CONTEXT_ID_BITS) - 1) & ~MPIR_CONTEXT_SUFFIX_MASK;
    search.sends = sends;
    search.found = NULL;
    twalk(live_comms, look_for_context);
    MPIR_Comm* comm = search.found;
    int job = -1;
    if (comm != NULL && *rank >= 0 && *rank < comm->remote_size) {
        MPIDIU_comm_rank_to_pid(comm, *rank, rank, &job);
    }
    *rank = job == 0 ? *rank : -1;
    if (comm != NULL && comm->name[0] != '\0') {
        (void)snprintf(text, size, "%.*s", MPI_MAX_OBJECT_NAME, comm->name);
    } else if (comm != NULL) {
        (void)snprintf(text, size, "communicator %d of %d ranks",
                       MPIR_CONTEXT_READ_FIELD(PREFIX, search.context), comm->local_size);
    }
    pthread_mutex_unlock(&sets_mutex);
    return comm != NULL;
}

static void tell_once(const char* reason) {
    if (insert(&printed_reasons, reason)) {
        MPIDI_IB_RMA_print(reason);
    }
}

int MPIDI_IB_RMA_loss_error(const MPIR_Comm* comm, const char* reason) {
    if (is_fatal(comm)) {
        MPIDI_IB_RMA_abort_with(reason);
    }
    tell_once(reason);
    return MPIDI_IB_RMA_error_code(MPIX_ERR_PROC_FAILED,
                                   "the peer cannot be reached; see the message above");
}

/* A process that has finalized is not lost: a program may still probe it, or cancel a receive. */
static bool find_loss(int vci, MPIR_Comm* comm, int rank, ib_rma_loss* loss) {
    const MPIDI_IB_RMA_identity_t peer =
        MPIDI_IB_RMA_identity_of(MPIDIU_comm_rank_to_av(comm, rank));
    return ib_rma_find_loss(MPIDI_IB_RMA_VCI(vci), &peer.address, loss) && !loss->has_left;
}

const char* MPIDI_IB_RMA_why_hopeless(int vci, MPIR_Comm* comm, int source) {
    ib_rma_loss loss = {0};
    if (source != MPI_ANY_SOURCE) {
        return find_loss(vci, comm, source, &loss) ? loss.reason : NULL;
    }
    /* A wildcard goes on while anyone could still match it, if the program handles errors. */
    const char* reason = NULL;
    int others = comm->remote_size - (comm->comm_kind == MPIR_COMM_KIND__INTRACOMM);
    for (int rank = 0; rank < comm->remote_size; rank++) {
        if (find_loss(vci, comm, rank, &loss)) {
            others--;
            reason = loss.reason;
        }
    }
    return others == 0 || is_fatal(comm) ? reason : NULL;
}

static void watch(int vci, MPIR_Comm* comm, int rank) {
    const MPIDI_IB_RMA_identity_t peer =
        MPIDI_IB_RMA_identity_of(MPIDIU_comm_rank_to_av(comm, rank));
    /* A process of another job that has never talked with this one leaves without a goodbye. */
    MPIDI_IB_RMA_must(MPIDI_IB_RMA_is_of_this_job(&peer.address, (int)peer.rank)
                          ? ib_rma_watch(MPIDI_IB_RMA_VCI(vci), &peer.address, (int)peer.rank, vci)
                          : ib_rma_watch_all(MPIDI_IB_RMA_VCI(vci)));
}

static void watch_source(int vci, MPIR_Comm* comm, int source) {
    if (source != MPI_ANY_SOURCE) {
        watch(vci, comm, source);
        return;
    }
    MPIDI_IB_RMA_must(ib_rma_watch_all(MPIDI_IB_RMA_VCI(vci)));
    const int size = comm->remote_size;
    for (int step = 1, watched = 0; step <= size && watched < WATCHED_SUCCESSORS; step++) {
        const int rank = (comm->rank + step) % size;
        if (!MPIDI_rank_is_local(rank, comm)) {
            watch(vci, comm, rank);
            watched++;
        }
    }
}

void MPIDI_IB_RMA_review_wait(int vci, MPIR_Comm* comm, int source) {
    MPIDI_IB_RMA_global.vcis[vci].waits_to_review--;
    watch_source(vci, comm, source);
}

void MPIDI_IB_RMA_review_window_wait(int vci, MPIR_Comm* comm) {
    MPIDI_IB_RMA_review_wait(vci, comm, MPI_ANY_SOURCE);
    /* Any rank of the window may be holding the lock or the turn that this one waits for. */
    for (int rank = 0; MPIDI_IB_RMA_global.vcis[vci].has_losses && rank < comm->local_size;
         rank++) {
        ib_rma_loss loss;
        if (find_loss(vci, comm, rank, &loss)) {
            MPIDI_IB_RMA_abort_with(loss.reason);
        }
    }
}

static MPIDI_IB_RMA_awaited_t awaited_by(ib_rma_receive* posted, const ib_rma_envelope* pattern) {
    if (MPIDI_IB_RMA_is_piece(posted)) {
        return MPIDI_IB_RMA_awaited_by_piece(posted);
    }
    MPIR_Request* request = MPIDI_IB_RMA_request_of(posted);
    return (MPIDI_IB_RMA_awaited_t){MPIDI_Request_get_vci(request), request->comm, pattern->source};
}

void MPIDI_IB_RMA_end_if_hopeless(ib_rma_receive* posted, const ib_rma_envelope* pattern) {
    const MPIDI_IB_RMA_awaited_t awaited = awaited_by(posted, pattern);
    const char* reason = MPIDI_IB_RMA_why_hopeless(awaited.vci, awaited.comm, awaited.source);
    if (reason == NULL) {
        return;
    }
    /* Not every one of MPICH's algorithms would pass the failure on to those who wait for it. */
    if (!MPIDI_IB_RMA_is_piece(posted) && pattern->context != awaited.comm->recvcontext_id) {
        MPIDI_IB_RMA_abort_with(reason);
    }
    ib_rma_cancel_receive(MPIDI_IB_RMA_VCI(awaited.vci), posted);
    MPIDI_IB_RMA_receive_failed(posted, &(ib_rma_status){pattern->source, pattern->tag, 0}, reason);
}

/* The end of MPICH's own shared memory would wait for it. */
static void end_if_on_one_node(const char* reason) {
    if (!MPIDI_IB_RMA_job.is_networked) {
        char text[400];
        (void)snprintf(text, sizeof(text), "%s A job on one node cannot go on without it.", reason);
        MPIDI_IB_RMA_abort_with(text);
    }
}

static void peer_lost(int vci, const ib_rma_loss* loss) {
    const bool is_of_this_job = MPIDI_IB_RMA_is_of_this_job(&loss->address, loss->rank);
    MPIDI_IB_RMA_job.has_lost_ranks |= is_of_this_job;
    if (loss->has_left) {
        return;
    }
    /* A process of another job may have disconnected long ago. */
    if (is_of_this_job) {
        end_if_on_one_node(loss->reason);
        if (!program_handles_errors()) {
            MPIDI_IB_RMA_abort_with(loss->reason);
        }
        tell_once(loss->reason);
    }
    /* What waits inside MPICH's own protocols cannot be made to fail. */
    if (MPIDI_IB_RMA_global.uses_generic_protocols) {
        MPIDI_IB_RMA_abort_with(loss->reason);
    }
    MPIDI_IB_RMA_global.shortcuts = MPIDI_IB_RMA_NO_SHORTCUTS;
    MPIDI_IB_RMA_global.vcis[vci].has_losses = true;
    MPIDI_IB_RMA_global.vcis[vci].waits_to_review = WAITS_PER_REVIEW;
    ib_rma_each_posted(MPIDI_IB_RMA_VCI(vci), MPIDI_IB_RMA_end_if_hopeless);
}

static void note_death(int rank) {
    MPIDI_IB_RMA_job_t* job = &MPIDI_IB_RMA_job;
    char reason[100];
    (void)snprintf(reason, sizeof(reason),
                   "rank %d is lost: the launcher reports that its process has died.", rank);
    end_if_on_one_node(reason);
    job->has_lost_ranks = true;
    MPIDI_IB_RMA_must(ib_rma_declare_lost(job->process, &job->ranks[rank].address, rank,
                                          "the launcher reports that its process has died."));
}

/* Hydra signals a death that it does not clean up after, and lists the dead like 1,3-5. */
void MPIDI_IB_RMA_ask_launcher(void) {
    static int signals_handled;
    if (signals_handled == MPIDI_global.sigusr1_count) {
        return;
    }
    signals_handled = MPIDI_global.sigusr1_count;
    MPID_THREAD_CS_ENTER(VCI, MPIR_THREAD_VCI_PMI_MUTEX);
    char* list = MPIR_pmi_get_jobattr("PMI_dead_processes");
    MPID_THREAD_CS_EXIT(VCI, MPIR_THREAD_VCI_PMI_MUTEX);
    for (char* rest = list; rest != NULL && isdigit(*rest); rest += *rest == ',') {
        const long first = strtol(rest, &rest, 10);
        const long last = *rest == '-' ? strtol(rest + 1, &rest, 10) : first;
        for (int rank = (int)first; rank <= last && rank < MPIR_Process.size; rank++) {
            note_death(rank);
        }
    }
    MPL_free(list);
}

/* By the time that the netmod closes, the communicators and their error handlers are gone. */
int MPIDI_IB_RMA_mpi_comm_free_hook(MPIR_Comm* comm) {
    MPIDI_IB_RMA_coll_forget(comm);
    if (comm == &MPIR_Comm_builtin[0] || comm == &MPIR_Comm_builtin[1]) {
        MPIDI_IB_RMA_job.tolerates_losses |= !is_fatal(comm) || program_handles_errors();
    }
    pthread_mutex_lock(&sets_mutex);
    tdelete(comm, &live_comms, by_address);
    pthread_mutex_unlock(&sets_mutex);
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_leave_despite_losses(void) {
    MPIDI_IB_RMA_ask_launcher();
    const int mpi_errno = MPIDI_IB_RMA_leave_job(MPIDI_IB_RMA_ask_launcher);
    tdestroy(printed_reasons, keep);
    tdestroy(live_comms, keep);
    printed_reasons = live_comms = NULL;
    return mpi_errno;
}

static void watch_posted(ib_rma_receive* receive, const ib_rma_envelope* pattern) {
    const MPIDI_IB_RMA_awaited_t awaited = awaited_by(receive, pattern);
    watch_source(awaited.vci, awaited.comm, awaited.source);
}

/* Others may wait for that rank without having met it, and cannot tell whether it is stopped or
 * dead. This one has met it at the start. */
static void watch_next_rank(void) {
    MPIR_Comm* world = MPIR_Process.comm_world;
    const int next = (MPIR_Process.rank + 1) % MPIR_Process.size;
    if (world != NULL) {
        watch(0, world, next);
    }
}

static void review(int vci, bool is_idle) {
    MPIDI_IB_RMA_global.vcis[vci].waits_to_review = WAITS_PER_REVIEW;
    ib_rma_each_posted(MPIDI_IB_RMA_VCI(vci), watch_posted);
    if (is_idle && MPIDI_IB_RMA_global.uses_generic_protocols) {
        watch_source(vci, MPIR_Process.comm_world, MPI_ANY_SOURCE);
    }
    if (vci == 0) {
        watch_next_rank();
        MPIDI_IB_RMA_ask_launcher();
    }
}

void MPIDI_IB_RMA_add_fault_services(ib_rma_host* host) {
    host->peer_lost = peer_lost;
    host->review = review;
    host->name_context = name_context;
}
