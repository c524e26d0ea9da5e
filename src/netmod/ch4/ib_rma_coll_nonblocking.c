/* Non-blocking and persistent collectives. The core runs them, and a progress hook of MPICH's
 * carries out the reductions that need MPICH. */
#include "ib_rma_coll_describe.h"
#include "ib_rma_coll_requests.h"
#include "ib_rma_request.h"

enum { MOST_STEPS_PER_POLL = 64 };

typedef struct operation {
    MPIDI_IB_RMA_coll_call_t call; /* first, since the core hands back its address */
    ib_rma_coll_request core;
    /* These two change under the VCI's lock. */
    MPIR_Request* request; /* while it is under way */
    bool has_owner;        /* a persistent request */

    struct operation *prev, *next;
} operation_t;

/* The operations that have a reduction for the hook, oldest first. A thread that takes one out has
 * it to itself. No other lock is taken under the mutex. */
static struct {
    pthread_mutex_t mutex;
    operation_t* list;
    int length;
    int hook;
    bool is_registered, is_active;
} waiting = {.mutex = PTHREAD_MUTEX_INITIALIZER};

static void lock_waiting(void) {
    if (MPIR_IS_THREADED) {
        pthread_mutex_lock(&waiting.mutex);
    }
}

static void unlock_waiting(void) {
    if (MPIR_IS_THREADED) {
        pthread_mutex_unlock(&waiting.mutex);
    }
}

static void enlist(operation_t* operation) {
    lock_waiting();
    DL_APPEND(waiting.list, operation);
    waiting.length++;
    if (!waiting.is_active) {
        waiting.is_active = true;
        MPIR_Progress_hook_activate(waiting.hook);
    }
    unlock_waiting();
}

static void each_layout(const ib_rma_coll_call* call, void (*action)(const ib_rma_layout* layout)) {
    const ib_rma_coll_block own[] = {{call->input}, {call->output}};
    const ib_rma_coll_block* lists[] = {own, call->sends, call->receives};
    const int counts[] = {2, call->send_count, call->receive_count};
    for (int list = 0; list < 3; list++) {
        for (int index = 0; index < counts[list]; index++) {
            if (lists[list][index].buffer.layout != NULL) {
                action(lists[list][index].buffer.layout);
            }
        }
    }
}

static void discard(operation_t* operation) {
    MPL_free(operation->call.blocks);
    MPL_free(operation);
}

static void destroy(operation_t* operation) {
    each_layout(&operation->call.core, ib_rma_layout_release);
    MPIR_Datatype_release_if_not_builtin(operation->call.datatype);
    MPIR_Op_release_if_not_builtin(operation->call.op);
    discard(operation);
}

/* Needs the VCI's lock. */
static void complete(operation_t* operation) {
    MPIR_Request* request = operation->request;
    if (unlikely(operation->call.core.failed)) {
        request->status.MPI_ERROR = MPIDI_IB_RMA_coll_error(&operation->call);
    }
    operation->request = NULL;
    if (!operation->has_owner) {
        destroy(operation);
    }
    MPID_Request_complete(request);
}

static void notify(ib_rma_coll_request* core, int step) {
    operation_t* operation = (operation_t*)core->call;
    step == IB_RMA_COLL_DONE ? complete(operation) : enlist(operation);
}

static ib_rma_vci* vci_of(const operation_t* operation) {
    return MPIDI_IB_RMA_VCI(operation->call.vci);
}

/* Takes the core's answer, under the VCI's lock. True if the caller is to combine, and else the
 * operation is no longer the caller's. */
static bool follow(operation_t* operation, int answer) {
    if (MPIDI_IB_RMA_must(answer) == IB_RMA_COLL_DONE) {
        complete(operation);
    }
    return answer == IB_RMA_COLL_COMBINE;
}

/* Combines, and takes it as far as it then goes without waiting. */
static void advance(operation_t* operation) {
    const int vci = operation->call.vci;
    for (bool goes_on = true; goes_on;) {
        MPIDI_IB_RMA_coll_combine(&operation->call);
        MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(vci).lock);
        goes_on =
            follow(operation, ib_rma_coll_resume_request(vci_of(operation), &operation->core));
        MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(vci).lock);
    }
}

static int progress(int* made_progress) {
    lock_waiting();
    for (int turns = MPL_MIN(waiting.length, MOST_STEPS_PER_POLL);
         turns > 0 && waiting.list != NULL; turns--) {
        operation_t* operation = waiting.list;
        DL_DELETE(waiting.list, operation);
        waiting.length--;
        unlock_waiting();
        advance(operation);
        *made_progress = true;
        lock_waiting();
    }
    if (waiting.list == NULL && waiting.is_active) {
        waiting.is_active = false;
        MPIR_Progress_hook_deactivate(waiting.hook);
    }
    unlock_waiting();
    return MPI_SUCCESS;
}

static int close_requests(void* unused) {
    waiting.list = NULL;
    waiting.length = 0;
    waiting.is_registered = waiting.is_active = false;
    return MPIR_Progress_hook_deregister(waiting.hook);
}

int MPIDI_IB_RMA_coll_open_requests(void) {
    const int mpi_errno = MPIR_Progress_hook_register(progress, &waiting.hook);
    if (mpi_errno == MPI_SUCCESS) {
        waiting.is_registered = true;
        MPIR_Add_finalize(close_requests, NULL, MPIR_FINALIZE_CALLBACK_DEFAULT_PRIO);
    }
    return mpi_errno;
}

/* ---- Starting */

/* Needs the VCI's lock. A wait polls the VCI of its request's pool. */
static MPIR_Request* create_request(const operation_t* operation, MPIR_Request_kind_t kind,
                                    int references) {
    MPIR_Request* request = MPIDI_IB_RMA_create_request(kind, operation->call.vci, references);
    request->comm = operation->call.comm;
    MPIR_Comm_add_ref(request->comm);
    MPIR_Status_set_empty(&request->status);
    return request;
}

static MPIR_Request* submit(operation_t* operation) {
    const int vci = operation->call.vci;
    MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(vci).lock);
    MPIR_Request* request = operation->request =
        create_request(operation, MPIR_REQUEST_KIND__COLL, 2);
    const bool goes_on = follow(operation, ib_rma_coll_submit(vci_of(operation), &operation->core));
    MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(vci).lock);
    if (goes_on) {
        advance(operation);
    }
    return request;
}

static MPIR_Request* make_persistent(operation_t* operation) {
    MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(operation->call.vci).lock);
    MPIR_Request* request = create_request(operation, MPIR_REQUEST_KIND__PREQUEST_COLL, 1);
    MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(operation->call.vci).lock);
    MPIR_Comm_save_inactive_request(request->comm, request);
    request->u.persist_coll.real_request = NULL;
    request->u.persist_coll.sched_type = MPIR_SCHED_INVALID; /* none of MPICH's */
    request->u.persist_coll.sched = operation;
    return request;
}

MPIR_Request* MPIDI_IB_RMA_coll_start(void* schedule) {
    operation_t* operation = schedule;
    MPIDI_IB_RMA_coll_call_t* call = &operation->call;
    call->core.failed = false;
    call->core.found_size = call->core.expected_size = 0;
    call->errflag = MPIR_ERR_NONE;
    call->mpi_errno = MPI_SUCCESS;
    return submit(operation);
}

void MPIDI_IB_RMA_coll_free(void* schedule) {
    operation_t* operation = schedule;
    operation->has_owner = false;
    if (operation->request == NULL) {
        destroy(operation);
    }
}

/* Null if the core has no say. Persistent calls come here under other netmods too. */
static operation_t* begin(ib_rma_collective collective, MPIR_Comm* comm, bool is_persistent) {
    ib_rma_coll_state* state = waiting.is_registered ? MPIDI_IB_RMA_coll_state(comm) : NULL;
    if (state == NULL) {
        return NULL;
    }
    operation_t* operation = MPL_malloc(sizeof(*operation), MPL_MEM_COLL);
    MPIR_Assertp(operation != NULL);
    *operation = (operation_t){
        .core = {.call = &operation->call.core, .notify = notify, .is_persistent = is_persistent},
        .has_owner = is_persistent};
    MPIDI_IB_RMA_coll_init_call(&operation->call, collective, comm, state);
    operation->call.datatype = MPI_BYTE;
    operation->call.op = MPI_NO_OP;
    return operation;
}

/* False if the call is left to MPICH. */
static bool issue(operation_t* operation, bool is_described, MPIR_Request** request) {
    MPIDI_IB_RMA_coll_call_t* call = &operation->call;
    MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(call->vci).lock);
    const int answer =
        is_described ? MPIDI_IB_RMA_must(ib_rma_coll_prepare(vci_of(operation), &operation->core))
                     : IB_RMA_COLL_HOSTS_CHOICE;
    MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(call->vci).lock);
    if (answer == IB_RMA_COLL_HOSTS_CHOICE) {
        discard(operation);
        return false;
    }
    if (operation->core.is_persistent) {
        call->core.tag = MPIR_Comm_next_persistent_tag(call->comm);
    } else {
        /* It fails only if one of MPICH's own schedules has stayed pending over 2^26 later ones. */
        MPIDI_IB_RMA_coll_note(call, MPIR_Sched_next_tag(call->comm, &call->core.tag));
    }
    /* The program may free these now. */
    each_layout(&call->core, ib_rma_layout_hold);
    MPIR_Datatype_add_ref_if_not_builtin(call->datatype);
    MPIR_Op_add_ref_if_not_builtin(call->op);
    *request = operation->core.is_persistent ? make_persistent(operation) : submit(operation);
    return true;
}

/* MPICH's own ways of forcing an algorithm come first. Its persistent collectives obey these too.
 */
#define BODY(name, NAME, kind, arguments, is_persistent, mpichs)                             \
    {                                                                                        \
        operation_t* operation =                                                             \
            MPIR_CVAR_I##NAME##_INTRA_ALGORITHM == MPIR_CVAR_I##NAME##_INTRA_ALGORITHM_auto  \
                ? begin(IB_RMA_##kind, comm, is_persistent)                                  \
                : NULL;                                                                      \
        const bool is_ours =                                                                 \
            operation != NULL &&                                                             \
            issue(operation, describe_##name(&operation->call, MPIDI_IB_RMA_LIST arguments), \
                  request);                                                                  \
        return is_ours ? MPI_SUCCESS : (mpichs);                                             \
    }

#define BOTH_FORMS(ENTRY, name, Name, NAME, kind, parameters, arguments)                         \
    int MPIDI_IB_RMA_mpi_i##name MPIDI_IB_RMA_AND(parameters, MPIR_Request** request) BODY(      \
        name, NAME, kind, arguments, false,                                                      \
        MPIR_I##name##_impl MPIDI_IB_RMA_AND(arguments, request)) int MPIDI_IB_RMA_##name##_init \
    MPIDI_IB_RMA_AND(parameters, MPIR_Info* info, MPIR_Request** request)                        \
        BODY(name, NAME, kind, arguments, true,                                                  \
             MPIR_##Name##_init_impl MPIDI_IB_RMA_AND(arguments, info, request))

MPIDI_IB_RMA_COLLECTIVES(BOTH_FORMS, )
MPIDI_IB_RMA_NEIGHBOUR_COLLECTIVES(BOTH_FORMS, )
