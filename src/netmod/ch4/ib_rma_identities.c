/* Who is behind each of MPICH's address entries, in this job or in another. */
#include "ib_rma_glue.h"

typedef MPIDI_IB_RMA_identity_t identity_t;

/* A process of another job. Its table of addresses is kept until MPI_Finalize. */
typedef struct {
    identity_t identity;
    uint64_t gpid;
    const MPIDI_av_entry_t* av;
    UT_hash_handle by_address, by_av;
} stranger_t;

static stranger_t* strangers_by_address;
static stranger_t* strangers_by_av;
static pthread_mutex_t strangers_mutex = PTHREAD_MUTEX_INITIALIZER;

identity_t MPIDI_IB_RMA_identity_of(const MPIDI_av_entry_t* av) {
    const uintptr_t rank =
        ((uintptr_t)av - (uintptr_t)MPIDI_global.avt_mgr.av_table0->table) / sizeof(*av);
    if (likely(rank < (uintptr_t)MPIR_Process.size)) {
        return (identity_t){MPIDI_IB_RMA_job.ranks[rank].address, (int64_t)rank};
    }
    stranger_t* stranger = NULL;
    pthread_mutex_lock(&strangers_mutex);
    HASH_FIND(by_av, strangers_by_av, &av, sizeof(void*), stranger);
    pthread_mutex_unlock(&strangers_mutex);
    MPIR_Assertp(stranger != NULL);
    return stranger->identity;  // NOLINT(*.NullDereference): the assertion does not return
}

void MPIDI_IB_RMA_forget_strangers(void) {
    HASH_CLEAR(by_av, strangers_by_av);
    stranger_t* stranger = strangers_by_address;
    HASH_CLEAR(by_address, strangers_by_address);
    while (stranger != NULL) {
        stranger_t* next = stranger->by_address.next;
        MPL_free(stranger);
        stranger = next;
    }
}

int MPIDI_IB_RMA_comm_get_gpid(MPIR_Comm* comm_ptr, int idx, uint64_t* gpid_ptr, bool is_remote) {
    int table = 0;
    int index = 0;
    if (is_remote || comm_ptr->comm_kind == MPIR_COMM_KIND__INTRACOMM) {
        MPIDIU_comm_rank_to_pid(comm_ptr, idx, &index, &table);
    } else {
        MPIDIU_comm_rank_to_pid_local(comm_ptr, idx, &index, &table);
    }
    *gpid_ptr = MPIDIU_GPID_CREATE(table, index);
    return MPI_SUCCESS;
}

/* Only a leader calls this, but the others are in the same collective call, making progress. */
int MPIDI_IB_RMA_get_local_upids(MPIR_Comm* comm, int** local_upid_size, char** local_upids) {
    const int mpi_errno = MPIDI_IB_RMA_have_adapters_opened(comm);
    if (mpi_errno != MPI_SUCCESS) {
        return mpi_errno;
    }
    int* sizes = MPL_malloc(comm->local_size * sizeof(*sizes), MPL_MEM_ADDRESS);
    identity_t* identities = MPL_malloc(comm->local_size * sizeof(*identities), MPL_MEM_ADDRESS);
    MPIR_Assertp(sizes != NULL && identities != NULL);
    for (int rank = 0; rank < comm->local_size; rank++) {
        sizes[rank] = sizeof(*identities);
        // NOLINTNEXTLINE(*.NullDereference): the assertion does not return
        identities[rank] = MPIDI_IB_RMA_identity_of(MPIDIU_comm_rank_to_av(comm, rank));
    }
    *local_upid_size = sizes;
    *local_upids = (char*)identities;
    return MPI_SUCCESS;
}

static bool find_gpid(const identity_t* identity, uint64_t* gpid) {
    if (MPIDI_IB_RMA_is_of_this_job(&identity->address, (int)identity->rank)) {
        *gpid = MPIDIU_GPID_CREATE(0, identity->rank);
        return true;
    }
    stranger_t* stranger = NULL;
    HASH_FIND(by_address, strangers_by_address, &identity->address.words[0], sizeof(uint64_t),
              stranger);
    if (stranger != NULL) {
        *gpid = stranger->gpid;
    }
    return stranger != NULL;
}

static uint64_t add_stranger(const identity_t* identity, int table, int index) {
    stranger_t* stranger = MPL_malloc(sizeof(*stranger), MPL_MEM_ADDRESS);
    MPIR_Assertp(stranger != NULL);
    *stranger = (stranger_t){.identity = *identity,
                             .gpid = MPIDIU_GPID_CREATE(table, index),
                             .av = &MPIDIU_get_av(table, index)};
    HASH_ADD(by_address, strangers_by_address, identity.address.words[0], sizeof(uint64_t),
             stranger, MPL_MEM_ADDRESS);
    HASH_ADD(by_av, strangers_by_av, av, sizeof(void*), stranger, MPL_MEM_ADDRESS);
    return stranger->gpid;
}

int MPIDI_IB_RMA_upids_to_gpids(int size, int* remote_upid_size, char* remote_upids,
                                uint64_t* remote_gpids) {
    for (int i = 0; i < size; i++) {
        if (remote_upid_size[i] != sizeof(identity_t)) {
            return MPIDI_IB_RMA_error_code(
                MPI_ERR_PORT, "the port is damaged, or was not opened by this build of MPI");
        }
    }
    int table = 0;
    pthread_mutex_lock(&strangers_mutex);
    for (int i = 0; i < size; i++) {
        identity_t identity;
        memcpy(&identity, remote_upids + i * sizeof(identity), sizeof(identity));
        if (find_gpid(&identity, &remote_gpids[i])) {
            continue;
        }
        if (table == 0) {
            MPIDIU_new_avt(size, &table);
            MPIDIU_avt_add_ref(table);
        }
        remote_gpids[i] = add_stranger(&identity, table, i);
    }
    pthread_mutex_unlock(&strangers_mutex);
    return MPI_SUCCESS;
}
