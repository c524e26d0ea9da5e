/* Non-blocking and persistent collectives. The core runs them, and a progress hook of MPICH's
 * carries out the steps that need MPICH. */
#include "ib_rma_coll_call.h"
#include "ib_rma_coll_requests.h"
#include "ib_rma_request.h"

enum { MOST_STEPS_PER_POLL = 64 };

typedef struct operation {
    MPIDI_IB_RMA_coll_call_t call; /* first, since the core hands back its address */
    ib_rma_coll_request core;
    MPI_Datatype types[2]; /* that it has references to, or a predefined one */
    /* These two change under the VCI's lock. */
    MPIR_Request* request; /* while it is under way */
    bool has_owner;        /* a persistent request */

    int step; /* that it waits for this file to carry out */
    bool has_started_transfers;
    MPIDI_IB_RMA_coll_transfers_t* transfers; /* null until it has any */
    struct operation *prev, *next;
} operation_t;

/* The operations that have a step for the hook, oldest first. A thread that takes one out has it
 * to itself. No other lock is taken under the mutex. */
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

static void destroy(operation_t* operation) {
    MPIR_Datatype_release_if_not_builtin(operation->types[0]);
    MPIR_Datatype_release_if_not_builtin(operation->types[1]);
    MPIR_Op_release_if_not_builtin(operation->call.op);
    MPL_free(operation);
}

/* Needs the VCI's lock. */
static void complete(operation_t* operation) {
    MPIR_Request* request = operation->request;
    if (unlikely(operation->call.core.failed)) {
        request->status.MPI_ERROR = MPIDI_IB_RMA_coll_error(&operation->call);
    }
    MPL_free(operation->transfers);
    operation->transfers = NULL;
    operation->request = NULL;
    if (!operation->has_owner) {
        destroy(operation);
    }
    MPID_Request_complete(request);
}

static void notify(ib_rma_coll_request* core, int step) {
    operation_t* operation = (operation_t*)core->call;
    if (step == IB_RMA_COLL_DONE) {
        complete(operation);
    } else {
        operation->step = step;
        enlist(operation);
    }
}

/* Null in a job on one node, even if that has opened an adapter to meet another. */
static ib_rma_vci* vci_of(const operation_t* operation) {
    return MPIDI_IB_RMA_job.is_networked ? MPIDI_IB_RMA_VCI(operation->call.vci) : NULL;
}

/* True if the step is over. */
static bool try_step(operation_t* operation) {
    if (operation->step == IB_RMA_COLL_COMBINE) {
        MPIDI_IB_RMA_coll_combine(&operation->call);
    }
    if (operation->step != IB_RMA_COLL_TRANSFER) {
        return true;
    }
    if (operation->transfers == NULL) {
        operation->transfers = MPL_calloc(1, sizeof(*operation->transfers), MPL_MEM_COLL);
        MPIR_Assertp(operation->transfers != NULL);
    }
    if (!operation->has_started_transfers) {
        MPIDI_IB_RMA_coll_start_transfers(&operation->call, operation->transfers);
    }
    operation->has_started_transfers =
        !MPIDI_IB_RMA_coll_test_transfers(&operation->call, operation->transfers);
    return !operation->has_started_transfers;
}

/* Takes the core's answer, under the VCI's lock. True if the caller is to try the next step, and
 * else the operation is no longer the caller's. */
static bool follow(operation_t* operation, int answer) {
    const int step = MPIDI_IB_RMA_must(answer);
    if (step == IB_RMA_COLL_TRANSFER || step == IB_RMA_COLL_COMBINE) {
        operation->step = step;
        return true;
    }
    if (step != IB_RMA_COLL_PENDING) {
        notify(&operation->core, step);
    }
    return false;
}

/* Takes it as far as it goes without waiting. True if any step ended. */
static bool advance(operation_t* operation) {
    const int vci = operation->call.vci;
    for (bool has_moved = false;; has_moved = true) {
        if (!try_step(operation)) {
            enlist(operation);
            return has_moved;
        }
        MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(vci).lock);
        const bool goes_on = follow(
            operation,
            ib_rma_coll_resume_request(vci_of(operation), &operation->core, operation->step));
        MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(vci).lock);
        if (!goes_on) {
            return true;
        }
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
        *made_progress |= advance(operation);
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

/* MPICH's own ways of forcing an algorithm come first. Its persistent collectives obey these too.
 */
#define BEGIN(NAME, comm, is_persistent)                                             \
    (MPIR_CVAR_I##NAME##_INTRA_ALGORITHM == MPIR_CVAR_I##NAME##_INTRA_ALGORITHM_auto \
         ? begin(IB_RMA_##NAME, comm, is_persistent)                                 \
         : NULL)

/* Null if the core has no say. Persistent calls come here under other netmods too. */
static operation_t* begin(ib_rma_collective collective, MPIR_Comm* comm, bool is_persistent) {
    ib_rma_coll_state* state = waiting.is_registered ? MPIDI_IB_RMA_coll_mapped_state(comm) : NULL;
    if (state == NULL) {
        return NULL;
    }
    operation_t* operation = MPL_malloc(sizeof(*operation), MPL_MEM_COLL);
    MPIR_Assertp(operation != NULL);
    *operation = (operation_t){
        .core = {.call = &operation->call.core, .notify = notify, .is_persistent = is_persistent},
        .has_owner = is_persistent};
    MPIDI_IB_RMA_coll_init_call(&operation->call, collective, comm, state);
    operation->core.vci = operation->call.vci;
    operation->call.op = MPI_NO_OP;
    return operation;
}

/* False if the call is left to MPICH. */
static bool issue(operation_t* operation, MPI_Datatype input_type, MPI_Datatype output_type,
                  MPIR_Request** request) {
    MPIDI_IB_RMA_coll_call_t* call = &operation->call;
    MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(call->vci).lock);
    const int answer = MPIDI_IB_RMA_must(ib_rma_coll_prepare(vci_of(operation), &operation->core));
    MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(call->vci).lock);
    if (answer == IB_RMA_COLL_HOSTS_CHOICE) {
        MPL_free(operation);
        return false;
    }
    if (operation->core.is_persistent) {
        call->core.tag = MPIR_Comm_next_persistent_tag(call->comm);
    } else {
        /* It fails only if one of MPICH's own schedules has stayed pending over 2^26 later ones. */
        MPIDI_IB_RMA_coll_note(call, MPIR_Sched_next_tag(call->comm, &call->core.tag));
    }
    /* The program may free these now. A type that describes no data need not be valid. */
    operation->types[0] = call->core.input.size != 0 ? input_type : MPI_BYTE;
    operation->types[1] = call->core.output.size != 0 ? output_type : MPI_BYTE;
    MPIR_Datatype_add_ref_if_not_builtin(operation->types[0]);
    MPIR_Datatype_add_ref_if_not_builtin(operation->types[1]);
    MPIR_Op_add_ref_if_not_builtin(call->op);
    *request = operation->core.is_persistent ? make_persistent(operation) : submit(operation);
    return true;
}

bool MPIDI_IB_RMA_request_barrier(MPIR_Comm* comm, bool is_persistent, MPIR_Request** request) {
    operation_t* operation = BEGIN(BARRIER, comm, is_persistent);
    return operation != NULL && issue(operation, MPI_BYTE, MPI_BYTE, request);
}

bool MPIDI_IB_RMA_request_bcast(void* buffer, MPI_Aint count, MPI_Datatype datatype, int root,
                                MPIR_Comm* comm, bool is_persistent, MPIR_Request** request) {
    operation_t* operation = BEGIN(BCAST, comm, is_persistent);
    if (operation == NULL) {
        return false;
    }
    operation->call.core.root = root;
    operation->call.core.output = MPIDI_IB_RMA_buffer(buffer, count, datatype);
    return issue(operation, datatype, datatype, request);
}

static bool request_reduction(operation_t* operation, const void* sendbuf, void* recvbuf,
                              MPI_Aint count, MPI_Datatype datatype, MPI_Op op, int root,
                              MPIR_Request** request) {
    if (operation == NULL) {
        return false;
    }
    operation->call.core.root = root;
    MPIDI_IB_RMA_coll_set_reduction(&operation->call, sendbuf, recvbuf, count, datatype, op);
    return issue(operation, datatype, datatype, request);
}

bool MPIDI_IB_RMA_request_reduce(const void* sendbuf, void* recvbuf, MPI_Aint count,
                                 MPI_Datatype datatype, MPI_Op op, int root, MPIR_Comm* comm,
                                 bool is_persistent, MPIR_Request** request) {
    return request_reduction(BEGIN(REDUCE, comm, is_persistent), sendbuf, recvbuf, count, datatype,
                             op, root, request);
}

bool MPIDI_IB_RMA_request_allreduce(const void* sendbuf, void* recvbuf, MPI_Aint count,
                                    MPI_Datatype datatype, MPI_Op op, MPIR_Comm* comm,
                                    bool is_persistent, MPIR_Request** request) {
    return request_reduction(BEGIN(ALLREDUCE, comm, is_persistent), sendbuf, recvbuf, count,
                             datatype, op, 0, request);
}

static bool request_exchange(operation_t* operation, const void* sendbuf, MPI_Aint sendcount,
                             MPI_Datatype sendtype, void* recvbuf, MPI_Aint recvcount,
                             MPI_Datatype recvtype, MPIR_Request** request) {
    if (operation == NULL) {
        return false;
    }
    MPIDI_IB_RMA_coll_set_buffers(&operation->call, sendbuf, sendcount, sendtype, recvbuf,
                                  recvcount * operation->call.core.ranks, recvtype);
    return issue(operation, sendtype, recvtype, request);
}

bool MPIDI_IB_RMA_request_allgather(const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype,
                                    void* recvbuf, MPI_Aint recvcount, MPI_Datatype recvtype,
                                    MPIR_Comm* comm, bool is_persistent, MPIR_Request** request) {
    return request_exchange(BEGIN(ALLGATHER, comm, is_persistent), sendbuf, sendcount, sendtype,
                            recvbuf, recvcount, recvtype, request);
}

bool MPIDI_IB_RMA_request_alltoall(const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype,
                                   void* recvbuf, MPI_Aint recvcount, MPI_Datatype recvtype,
                                   MPIR_Comm* comm, bool is_persistent, MPIR_Request** request) {
    return request_exchange(BEGIN(ALLTOALL, comm, is_persistent), sendbuf,
                            sendcount * comm->local_size, sendtype, recvbuf, recvcount, recvtype,
                            request);
}

int MPIDI_IB_RMA_mpi_ibarrier(MPIR_Comm* comm, MPIR_Request** request) {
    return MPIDI_IB_RMA_request_barrier(comm, false, request) ? MPI_SUCCESS
                                                              : MPIR_Ibarrier_impl(comm, request);
}

int MPIDI_IB_RMA_mpi_ibcast(void* buffer, MPI_Aint count, MPI_Datatype datatype, int root,
                            MPIR_Comm* comm, MPIR_Request** request) {
    return MPIDI_IB_RMA_request_bcast(buffer, count, datatype, root, comm, false, request)
               ? MPI_SUCCESS
               : MPIR_Ibcast_impl(buffer, count, datatype, root, comm, request);
}

int MPIDI_IB_RMA_mpi_ireduce(const void* sendbuf, void* recvbuf, MPI_Aint count,
                             MPI_Datatype datatype, MPI_Op op, int root, MPIR_Comm* comm,
                             MPIR_Request** request) {
    return MPIDI_IB_RMA_request_reduce(sendbuf, recvbuf, count, datatype, op, root, comm, false,
                                       request)
               ? MPI_SUCCESS
               : MPIR_Ireduce_impl(sendbuf, recvbuf, count, datatype, op, root, comm, request);
}

int MPIDI_IB_RMA_mpi_iallreduce(const void* sendbuf, void* recvbuf, MPI_Aint count,
                                MPI_Datatype datatype, MPI_Op op, MPIR_Comm* comm,
                                MPIR_Request** request) {
    return MPIDI_IB_RMA_request_allreduce(sendbuf, recvbuf, count, datatype, op, comm, false,
                                          request)
               ? MPI_SUCCESS
               : MPIR_Iallreduce_impl(sendbuf, recvbuf, count, datatype, op, comm, request);
}

int MPIDI_IB_RMA_mpi_iallgather(const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype,
                                void* recvbuf, MPI_Aint recvcount, MPI_Datatype recvtype,
                                MPIR_Comm* comm, MPIR_Request** request) {
    return MPIDI_IB_RMA_request_allgather(sendbuf, sendcount, sendtype, recvbuf, recvcount,
                                          recvtype, comm, false, request)
               ? MPI_SUCCESS
               : MPIR_Iallgather_impl(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype,
                                      comm, request);
}

int MPIDI_IB_RMA_mpi_ialltoall(const void* sendbuf, MPI_Aint sendcount, MPI_Datatype sendtype,
                               void* recvbuf, MPI_Aint recvcount, MPI_Datatype recvtype,
                               MPIR_Comm* comm, MPIR_Request** request) {
    return MPIDI_IB_RMA_request_alltoall(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype,
                                         comm, false, request)
               ? MPI_SUCCESS
               : MPIR_Ialltoall_impl(sendbuf, sendcount, sendtype, recvbuf, recvcount, recvtype,
                                     comm, request);
}
