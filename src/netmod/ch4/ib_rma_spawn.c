/* The first exchange between the roots of spawn, connect and accept.
 *
 * A caller may give up, and what it has sent cannot be taken back. So it only knocks, and once it
 * is invited follows that with its request, or else with a withdrawal. */
#include "ib_rma_glue.h"

enum { KNOCK = 1, INVITATION = 2, REQUEST = 4, WITHDRAWAL = 8, REPLY = 16 };

typedef struct {
    MPIDI_IB_RMA_identity_t sender;
    uint64_t ticket; /* names the caller's attempt */
    int kind;
    int tag; /* of the port */
    int size;
    char data[2 * MPI_MAX_PORT_NAME];
} note_t;

typedef struct letter {
    note_t note;
    struct letter *next, *prev;
} letter_t;

static letter_t* inbox; /* under the lock of VCI 0 */

/* MPICH sends and then receives, or receives and then sends, on one thread. */
static _Thread_local struct {
    MPIDI_IB_RMA_identity_t partner;
    uint64_t ticket;
    bool awaits_reply;
} attempt;

void MPIDI_IB_RMA_note_arrived(const ib_rma_active_message* message) {
    letter_t* letter = MPL_malloc(sizeof(*letter), MPL_MEM_OTHER);
    MPIR_Assertp(letter != NULL && message->header_size == sizeof(note_t));
    memcpy(&letter->note, message->header, sizeof(note_t));
    MPIR_Assertp((size_t)letter->note.size <= sizeof(letter->note.data));
    DL_APPEND(inbox, letter);
}

void MPIDI_IB_RMA_forget_notes(void) {
    while (inbox != NULL) {
        letter_t* letter = inbox;
        DL_DELETE(inbox, letter);
        MPL_free(letter);
    }
}

static int send_note(int kind, int tag, const void* data, int size) {
    note_t note = {MPIDI_IB_RMA_identity_of(&MPIDIU_get_av(0, MPIR_Process.rank)), attempt.ticket,
                   kind, tag, size};
    MPIR_Assertp((size_t)size <= sizeof(note.data));
    if (size != 0) {
        memcpy(note.data, data, size);
    }
    MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(0).lock);
    ib_rma_vci* vci = MPIDI_IB_RMA_VCI(0);
    ib_rma_endpoint* peer =
        ib_rma_connect(vci, &attempt.partner.address, (int)attempt.partner.rank, 0);
    if (peer != NULL) {
        MPIDI_IB_RMA_must(ib_rma_am_send(vci, peer, MPIDI_IB_RMA_NOTE_HANDLER, &note, sizeof(note),
                                         &(ib_rma_buffer){0}, NULL));
    }
    MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(0).lock);
    return peer != NULL ? MPI_SUCCESS : MPIDI_IB_RMA_error_code(MPI_ERR_PORT, ib_rma_error());
}

/* A knock is found by its tag, and anything else by the attempt's ticket. */
static bool take_note(int kinds, int tag, note_t* note) {
    letter_t* letter = NULL;
    DL_FOREACH(inbox, letter) {
        if ((letter->note.kind & kinds) != 0 &&
            (kinds == KNOCK ? letter->note.tag == tag : letter->note.ticket == attempt.ticket)) {
            *note = letter->note;
            DL_DELETE(inbox, letter);
            MPL_free(letter);
            return true;
        }
    }
    return false;
}

/* Null unless the partner is lost. */
static const char* watch_partner(void) {
    ib_rma_vci* vci = MPIDI_IB_RMA_VCI(0);
    ib_rma_loss loss;
    MPIDI_IB_RMA_must(ib_rma_watch(vci, &attempt.partner.address, (int)attempt.partner.rank, 0));
    return ib_rma_find_loss(vci, &attempt.partner.address, &loss) ? loss.reason : NULL;
}

/* A timeout of 0 waits for ever. Leaves the note's kind 0 if the partner is lost. */
static int await_note(int kinds, int tag, int timeout, note_t* note, const char** loss) {
    const time_t start = time(NULL);
    note->kind = 0;
    for (;;) {
        MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(0).lock);
        const bool found = take_note(kinds, tag, note);
        *loss = found || kinds == KNOCK ? NULL : watch_partner();
        MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(0).lock);
        if (found || *loss != NULL) {
            return MPI_SUCCESS;
        }
        if (timeout > 0 && time(NULL) - start > timeout) {
            return MPIDI_IB_RMA_error_code(
                MPI_ERR_PORT,
                "the other side did not come to the port in time. To wait longer, set the info key "
                "timeout or MPIR_CVAR_CH4_COMM_CONNECT_TIMEOUT");
        }
        const int mpi_errno = MPID_Progress_test(NULL);
        if (mpi_errno != MPI_SUCCESS) {
            return mpi_errno;
        }
        MPID_THREAD_CS_YIELD(GLOBAL, MPIR_THREAD_GLOBAL_ALLFUNC_MUTEX);
    }
}

/* For the caller, to whom a lost partner is an error. */
static int await_answer(int kind, int timeout, note_t* note) {
    const char* loss = NULL;
    const int mpi_errno = await_note(kind, 0, timeout, note, &loss);
    if (loss == NULL) {
        return mpi_errno;
    }
    MPIDI_IB_RMA_print(loss);
    return MPIDI_IB_RMA_error_code(MPI_ERR_PORT,
                                   "the port's process cannot be reached; see the message above");
}

int MPIDI_IB_RMA_dynamic_send(uint64_t remote_gpid, int tag, const void* buf, int size,
                              int timeout) {
    static MPL_atomic_int_t attempts;
    if (size == sizeof(MPIR_Context_id_t)) {
        return send_note(REPLY, tag, buf, size);
    }
    attempt.partner = MPIDI_IB_RMA_identity_of(
        &MPIDIU_get_av(MPIDIU_GPID_GET_AVTID(remote_gpid), MPIDIU_GPID_GET_LPID(remote_gpid)));
    /* An address starts with a random key. */
    attempt.ticket = MPIDI_IB_RMA_job.ranks[MPIR_Process.rank].address.words[0] +
                     MPL_atomic_fetch_add_int(&attempts, 1);
    int mpi_errno = send_note(KNOCK, tag, NULL, 0);
    if (mpi_errno != MPI_SUCCESS) {
        return mpi_errno;
    }
    note_t invitation;
    mpi_errno = await_answer(INVITATION, timeout, &invitation);
    attempt.awaits_reply = mpi_errno == MPI_SUCCESS;
    send_note(attempt.awaits_reply ? REQUEST : WITHDRAWAL, tag, buf, size);
    return mpi_errno;
}

static int await_request(int tag, int timeout, note_t* note) {
    const char* loss = NULL;
    int mpi_errno = MPIDI_IB_RMA_have_adapters_opened(MPIR_Process.comm_self);
    for (note->kind = 0; mpi_errno == MPI_SUCCESS && note->kind != REQUEST;) {
        mpi_errno = await_note(KNOCK, tag, timeout, note, &loss);
        if (mpi_errno == MPI_SUCCESS) {
            attempt.partner = note->sender;
            attempt.ticket = note->ticket;
            mpi_errno = send_note(INVITATION, tag, NULL, 0);
        }
        if (mpi_errno == MPI_SUCCESS) {
            mpi_errno = await_note(REQUEST | WITHDRAWAL, tag, 0, note, &loss);
        }
    }
    return mpi_errno;
}

int MPIDI_IB_RMA_dynamic_recv(int tag, void* buf, int size, int timeout) {
    note_t note;
    const int mpi_errno =
        attempt.awaits_reply ? await_answer(REPLY, 0, &note) : await_request(tag, timeout, &note);
    attempt.awaits_reply = false;
    if (mpi_errno == MPI_SUCCESS) {
        memcpy(buf, note.data, MPL_MIN(size, note.size));
    }
    return mpi_errno;
}
