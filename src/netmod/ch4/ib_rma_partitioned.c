/* Partitioned sends and receives, made of tagged messages on contexts that no program can name.
 *
 * MPI_Psend_init sends a plan, which the matching MPI_Precv_init receives. The plan gives each
 * message of a round an envelope of its own. MPI_Start then posts a receive for each, and
 * MPI_Pready only sends. See docs/protocols.md. */
#include "ib_rma_request.h"

#include <stdatomic.h>

/* Above the bits of MPICH's contexts. */
enum { PARTITIONED_CONTEXT = 1 << 23, ODD_ROUND_CONTEXT = 1 << 22 };
_Static_assert(MPIR_CONTEXT_ID_BITS <= 22, "they are free");
enum { TAG_BITS = MPIR_TAG_BITS_DEFAULT - MPIR_TAG_ERROR_BITS };

/* Short partitions that one call makes ready travel in aligned groups of 8, 64 and so on. */
enum { GROUPING = 8, LONG_ENOUGH_BYTES = 32 * 1024 };

typedef struct {
    /* Each possible message has a number: the single partitions, then the groups, smallest first.
     * No number is used by two requests, so a receive that is left over can match nothing. */
    uint64_t first_number;
    uint64_t partitions; /* 1 if they are empty */
    uint64_t partition_bytes;
} plan_t;

/* Whether groups of this many partitions exist. */
static bool has_groups_of(const plan_t* plan, uint64_t width) {
    return width == 1 || (width <= plan->partitions &&
                          width / GROUPING * plan->partition_bytes < LONG_ENOUGH_BYTES);
}

static uint64_t count_groups_of(const plan_t* plan, uint64_t width) {
    return (plan->partitions + width - 1) / width;
}

static uint64_t count_numbers(const plan_t* plan) {
    uint64_t count = 0;
    for (uint64_t width = 1; has_groups_of(plan, width); width *= GROUPING) {
        count += count_groups_of(plan, width);
    }
    return count;
}

/* What the two ends have in common. All but the plan's numbers is under the VCI's lock. */
typedef struct {
    plan_t plan;
    ib_rma_envelope envelope; /* of the plan */
    int senders;              /* the size of the sender's group */
    int vci;
    bool is_odd_round;
} channel_t;

/* A number is longer than a tag. The rest is in the source, which is then beyond every rank. */
static ib_rma_envelope envelope_of(const channel_t* channel, uint64_t index) {
    const uint64_t number = channel->plan.first_number + index;
    return (ib_rma_envelope){
        channel->envelope.context | (channel->is_odd_round ? ODD_ROUND_CONTEXT : 0),
        channel->envelope.source + channel->senders * (int)(1 + (number >> TAG_BITS)),
        (int)(number % (1U << TAG_BITS))};
}

#define STATE(request) (MPIDI_PART_REQUEST(request, netmod).ib_rma.state)

static bool goes_natively(int peer) {
    return peer != MPI_PROC_NULL && MPIDI_IB_RMA_global.process != NULL &&
           MPIDI_IB_RMA_global.mode != IB_RMA_MODE_AM;
}

/* Before a session has joined the job, MPICH's shared memory makes a request, with no state. */
static bool is_native(const MPIR_Request* request) {
#ifndef MPIDI_CH4_DIRECT_NETMOD
    if (MPIDI_REQUEST(request, is_local)) {
        return false;
    }
#endif
    return goes_natively(request->kind == MPIR_REQUEST_KIND__PART_SEND
                             ? MPIDI_PART_REQUEST(request, u.send.dest)
                             : MPIDI_PART_REQUEST(request, u.recv.source));
}

static void* allocate(size_t bytes) {
    void* memory = MPL_calloc(1, bytes, MPL_MEM_BUFFER);
    if (memory == NULL) {
        MPIDI_IB_RMA_abort_with(
            "out of memory for a partitioned request. Use fewer partitions, or a receive type "
            "whose "
            "size divides the sender's partitions.");
    }
    return memory;
}

static MPIR_Request* create_request(MPIR_Request_kind_t kind, const void* buffer, int partitions,
                                    MPI_Aint count, MPI_Datatype datatype, MPIR_Comm* comm,
                                    channel_t* channel) {
    MPIR_Request* request = MPIDI_IB_RMA_create_request(kind, channel->vci, 1);
    request->comm = comm;
    MPIR_Comm_add_ref(comm);
    MPIR_Comm_save_inactive_request(comm, request);
    MPIR_Datatype_add_ref_if_not_builtin(datatype);
    MPIDI_REQUEST_SET_LOCAL(request, 0, NULL);
    MPIDI_PART_REQUEST(request, buffer) = (void*)buffer;
    MPIDI_PART_REQUEST(request, count) = count;
    MPIDI_PART_REQUEST(request, datatype) = datatype;
    STATE(request) = channel;
    request->u.part.partitions = partitions;
    MPIR_Part_request_inactivate(request);
    MPIR_cc_set(request->cc_ptr, 0);
    return request;
}

static size_t element_bytes(const MPIR_Request* request) {
    MPI_Aint size = 0;
    MPIR_Datatype_get_size_macro(MPIDI_PART_REQUEST(request, datatype), size);
    return size;
}

static size_t partition_bytes(const MPIR_Request* request) {
    return element_bytes(request) * MPIDI_PART_REQUEST(request, count);
}

static void* element_at(const MPIR_Request* request, size_t index) {
    MPI_Aint extent = 0;
    MPIR_Datatype_get_extent_macro(MPIDI_PART_REQUEST(request, datatype), extent);
    return MPIR_get_contig_ptr(MPIDI_PART_REQUEST(request, buffer), (MPI_Aint)index * extent);
}

static ib_rma_buffer elements(const MPIR_Request* request, size_t first, size_t count) {
    return MPIDI_IB_RMA_buffer(element_at(request, first), (MPI_Aint)count,
                               MPIDI_PART_REQUEST(request, datatype));
}

static ib_rma_buffer all_elements(const MPIR_Request* request) {
    return elements(request, 0, MPIDI_PART_REQUEST(request, count) * request->u.part.partitions);
}

/* A region for each of many long messages would flush the registration cache in every round. A few
 * are left to pin their own pages, which their threads may want to be the first to touch. */
static void register_if_many(int vci, const plan_t* plan, const ib_rma_buffer* whole,
                             bool is_written) {
    enum { MANY = 128 };
    if (plan->partitions > MANY && whole->size > MANY * ib_rma_eager_limit()) {
        ib_rma_register_ahead(MPIDI_IB_RMA_VCI(vci), whole, is_written);
    }
}

/* ---- Sending. The request counts the messages under way, and one more until all are ready. */

typedef struct {
    channel_t channel;
    ib_rma_endpoint* peer;
    int unready;
    bool is_ready[];
} sender_t;

static bool sends_at_once(const sender_t* sender, const ib_rma_buffer* data,
                          const ib_rma_envelope* envelope) {
    return MPIDI_IB_RMA_must(ib_rma_send(MPIDI_IB_RMA_VCI(sender->channel.vci), sender->peer, data,
                                         envelope, false, NULL)) == IB_RMA_SENT;
}

static void send_plan(const sender_t* sender, MPIR_Comm* comm) {
    const channel_t* channel = &sender->channel;
    /* The program may free its own request before this leaves, so the plan is copied into another,
     * which ends by itself. */
    MPIR_Request* request = MPIDI_IB_RMA_create_request(MPIR_REQUEST_KIND__SEND, channel->vci, 1);
    request->comm = comm;
    MPIR_Comm_add_ref(comm);
    MPIDI_REQUEST_SET_LOCAL(request, 0, NULL);
    const void* copy = memcpy(MPIDI_IB_RMA_state_of(request), &channel->plan, sizeof(plan_t));
    MPIDI_IB_RMA_must(ib_rma_send(MPIDI_IB_RMA_VCI(channel->vci), sender->peer,
                                  &(ib_rma_buffer){(uintptr_t)copy, sizeof(plan_t), NULL},
                                  &channel->envelope, false, request));
}

/* Sends the longest group that starts at `first` and stays before `end`, and returns its end. */
static uint64_t send_group(MPIR_Request* request, uint64_t first, uint64_t end) {
    sender_t* sender = STATE(request);
    const plan_t* plan = &sender->channel.plan;
    uint64_t width = 1;
    uint64_t smaller_groups = 0;
    while (has_groups_of(plan, width * GROUPING) && first % (width * GROUPING) == 0 &&
           MPL_MIN(first + width * GROUPING, plan->partitions) <= end) {
        smaller_groups += count_groups_of(plan, width);
        width *= GROUPING;
    }
    const uint64_t group_end = MPL_MIN(first + width, plan->partitions);
    const size_t count = MPIDI_PART_REQUEST(request, count);
    const ib_rma_buffer data = elements(request, first * count, (group_end - first) * count);
    const ib_rma_envelope envelope = envelope_of(&sender->channel, smaller_groups + first / width);
    /* With groups, some receives of a round stay posted until the receiver's next MPI call. The
     * next round has other envelopes, and this keeps the one after it from starting before they go.
     */
    const bool synchronous =
        sender->unready == 0 && group_end == end && has_groups_of(plan, GROUPING);
    ib_rma_vci* vci = MPIDI_IB_RMA_VCI(sender->channel.vci);
    ib_rma_count_partitions(
        vci, plan->partition_bytes != 0 ? group_end - first : (size_t)request->u.part.partitions);
    /* A rank that only sends never polls otherwise, and so frees no slot of its send queue. */
    if (synchronous ||
        !(sends_at_once(sender, &data, &envelope) ||
          (MPIDI_IB_RMA_must(ib_rma_poll(vci)) != 0 && sends_at_once(sender, &data, &envelope)))) {
        MPIR_cc_inc(request->cc_ptr);
        MPIDI_IB_RMA_must(ib_rma_send(vci, sender->peer, &data, &envelope, synchronous, request));
    }
    return group_end;
}

static int send_partitions(MPIR_Request* request, int first, int end) {
    sender_t* sender = STATE(request);
    if (sender->unready == 0 || memchr(&sender->is_ready[first], true, end - first) != NULL) {
        return MPIDI_IB_RMA_error_code(
            MPI_ERR_ARG, "a partition is ready already. Mark each once after each MPI_Start");
    }
    memset(&sender->is_ready[first], true, end - first);
    sender->unready -= end - first;
    if (sender->channel.plan.partition_bytes != 0) {
        for (uint64_t next = first; next < (uint64_t)end;) {
            next = send_group(request, next, end);
        }
    } else if (sender->unready == 0) {
        send_group(request, 0, 1);
    }
    if (sender->unready == 0) {
        MPIDI_Request_complete_fast(request);
    }
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_psend_init(const void* buf, int partitions, MPI_Aint count,
                                MPI_Datatype datatype, int rank, int tag, MPIR_Comm* comm,
                                MPIR_Info* info, MPIDI_av_entry_t* av, MPIR_Request** req_p) {
    if (!goes_natively(rank)) {
        return MPIDIG_mpi_psend_init(buf, partitions, count, datatype, rank, tag, comm, info,
                                     req_p);
    }
    static _Atomic uint64_t numbers_used;
    MPI_Aint bytes = 0;
    MPIR_Datatype_get_size_macro(datatype, bytes);
    bytes *= count;
    plan_t plan = {0, bytes != 0 ? partitions : 1, bytes};
    plan.first_number = atomic_fetch_add(&numbers_used, count_numbers(&plan));
    if ((plan.first_number + count_numbers(&plan)) >> TAG_BITS >=
        (uint64_t)INT_MAX / comm->local_size - 1) {
        return MPIDI_IB_RMA_error_code(
            MPI_ERR_OTHER,
            "too many partitions have been set up for a communicator of "
            "this size. Start requests again, rather than make new ones");
    }
    const MPIDI_IB_RMA_vcis_t vcis =
        MPIDI_IB_RMA_vcis_of(MPIDI_IB_RMA_SENDING, comm, 0, comm->rank, rank, tag);
    sender_t* sender = allocate(sizeof(*sender) + partitions);
    sender->channel = (channel_t){plan,
                                  {comm->context_id | PARTITIONED_CONTEXT, comm->rank, tag},
                                  comm->local_size,
                                  vcis.sender};
    MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(vcis.sender).lock);
    sender->peer = MPIDI_IB_RMA_endpoint(av, vcis.sender, vcis.receiver);
    *req_p = create_request(MPIR_REQUEST_KIND__PART_SEND, buf, partitions, count, datatype, comm,
                            &sender->channel);
    MPIDI_PART_REQUEST(*req_p, u.send.dest) = rank;
    send_plan(sender, comm);
    MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(vcis.sender).lock);
    return MPI_SUCCESS;
}

int MPIDI_IB_RMA_mpi_pready_range(int partition_low, int partition_high, MPIR_Request* request) {
    if (!is_native(request)) {
        return MPIDIG_mpi_pready_range(partition_low, partition_high, request);
    }
    const int vci = MPIDI_Request_get_vci(request);
    MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(vci).lock);
    const int mpi_errno = send_partitions(request, partition_low, partition_high + 1);
    MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(vci).lock);
    return mpi_errno;
}

int MPIDI_IB_RMA_mpi_pready_list(int length, const int array_of_partitions[],
                                 MPIR_Request* request) {
    if (!is_native(request)) {
        return MPIDIG_mpi_pready_list(length, array_of_partitions, request);
    }
    int mpi_errno = MPI_SUCCESS;
    for (int index = 0; index < length && mpi_errno == MPI_SUCCESS; index++) {
        const int low = array_of_partitions[index];
        while (index + 1 < length &&
               array_of_partitions[index + 1] == array_of_partitions[index] + 1) {
            index++;
        }
        mpi_errno = MPIDI_IB_RMA_mpi_pready_range(low, array_of_partitions[index], request);
    }
    return mpi_errno;
}

/* ---- Receiving */

typedef struct receiver receiver_t;

/* The receive of the plan, or of one of the messages that a round may have. */
typedef struct {
    MPIDI_IB_RMA_request_state_t state;
    receiver_t* receiver;
    uint32_t first, end; /* of the sender's partitions */
    bool is_pending;
} piece_t;

struct receiver {
    channel_t channel;
    MPIR_Comm* comm;       /* with a reference while the plan is awaited */
    MPIR_Request* request; /* null unless a round is under way */
    piece_t plan_piece;
    piece_t* pieces; /* by number; null until a round has the plan */
    /* Takes the data if the sender's partitions end inside the elements of a derived datatype. */
    char* packed;
    size_t pending;   /* receives, and one more while they are being posted */
    uint64_t lacking; /* of the sender's partitions */
    const char* loss; /* why some will never come */
    bool is_freed;
    size_t missing[]; /* bytes of each of the receiver's partitions */
};

static size_t sent_bytes(const receiver_t* receiver) {
    return receiver->channel.plan.partitions * receiver->channel.plan.partition_bytes;
}

static size_t expected_bytes(const MPIR_Request* request) {
    return partition_bytes(request) * request->u.part.partitions;
}

/* Unequal sizes are an error, but like MPICH this delivers what fits. */
static size_t taken_bytes(const receiver_t* receiver) {
    return MPL_MIN(sent_bytes(receiver), expected_bytes(receiver->request));
}

static void destroy(receiver_t* receiver) {
    MPL_free(receiver->pieces);
    MPL_free(receiver->packed);
    MPL_free(receiver);
}

static void cancel_unused(receiver_t* receiver) {
    const uint64_t count = count_numbers(&receiver->channel.plan);
    for (uint64_t index = count; index-- > 0 && receiver->pending != 0;) {
        piece_t* piece = &receiver->pieces[index];
        if (piece->is_pending &&
            ib_rma_cancel_receive(MPIDI_IB_RMA_VCI(receiver->channel.vci), &piece->state.receive)) {
            piece->is_pending = false;
            receiver->pending--;
        }
    }
}

static void end_round(receiver_t* receiver) {
    MPIR_Request* request = receiver->request;
    const ib_rma_envelope* envelope = &receiver->channel.envelope;
    const size_t sent = sent_bytes(receiver);
    MPIDI_IB_RMA_set_status(&request->status, &(ib_rma_status){envelope->source, envelope->tag},
                            receiver->lacking == 0 ? taken_bytes(receiver) : 0);
    if (receiver->lacking != 0) {
        request->status.MPI_ERROR = MPIDI_IB_RMA_loss_error(receiver->comm, receiver->loss);
    } else if (sent != expected_bytes(request)) {
        request->status.MPI_ERROR = MPIR_Err_create_code(
            MPI_SUCCESS, MPIR_ERR_RECOVERABLE, __func__, __LINE__, MPI_ERR_OTHER,
            "**ch4|partmismatchsize", "**ch4|partmismatchsize %d %d",
            (int)MPL_MIN(expected_bytes(request), INT_MAX), (int)MPL_MIN(sent, INT_MAX));
    }
    receiver->request = NULL;
    MPIDI_Request_complete_fast(request);
}

/* Takes one off `pending`. The receiver may be gone afterwards. */
static void settle(receiver_t* receiver) {
    if (--receiver->pending != 0) {
        return;
    }
    if (receiver->request != NULL) {
        end_round(receiver);
    }
    if (receiver->is_freed) {
        destroy(receiver);
    }
}

static void post(piece_t* piece, const ib_rma_buffer* buffer, const ib_rma_envelope* envelope) {
    receiver_t* receiver = piece->receiver;
    const int vci = receiver->channel.vci;
    piece->state.element_size = MPIDI_IB_RMA_PARTITIONED;
    piece->is_pending = true;
    receiver->pending++;
    if (MPIDI_IB_RMA_must(ib_rma_post_receive(MPIDI_IB_RMA_VCI(vci), &piece->state.receive, buffer,
                                              envelope->context, envelope->source,
                                              envelope->tag)) == IB_RMA_POSTED &&
        unlikely(MPIDI_IB_RMA_global.vcis[vci].has_losses)) {
        MPIDI_IB_RMA_end_if_hopeless(&piece->state.receive, envelope);
    }
}

static void lay_out_pieces(receiver_t* receiver) {
    const plan_t* plan = &receiver->channel.plan;
    const MPIR_Request* request = receiver->request;
    piece_t* piece = receiver->pieces = allocate(count_numbers(plan) * sizeof(*piece));
    for (uint64_t width = 1; has_groups_of(plan, width); width *= GROUPING) {
        for (uint64_t first = 0; first < plan->partitions; first += width, piece++) {
            piece->receiver = receiver;
            piece->first = (uint32_t)first;
            piece->end = (uint32_t)MPL_MIN(first + width, plan->partitions);
        }
    }
    if (all_elements(request).layout != NULL &&
        plan->partition_bytes % element_bytes(request) != 0) {
        receiver->packed = allocate(taken_bytes(receiver));
    }
}

/* The caller holds one of `pending`. */
static void post_round(receiver_t* receiver) {
    const plan_t* plan = &receiver->channel.plan;
    const MPIR_Request* request = receiver->request;
    if (receiver->pieces == NULL) {
        lay_out_pieces(receiver);
    }
    const size_t taken = taken_bytes(receiver);
    const ib_rma_buffer whole = receiver->packed != NULL
                                    ? (ib_rma_buffer){(uintptr_t)receiver->packed, taken, NULL}
                                    : all_elements(request);
    register_if_many(receiver->channel.vci, plan, &whole, true);
    const size_t element = element_bytes(request);
    receiver->lacking = plan->partitions;
    const uint64_t count = count_numbers(plan);
    for (uint64_t index = 0; index < count && receiver->lacking != 0; index++) {
        piece_t* piece = &receiver->pieces[index];
        const size_t offset = MPL_MIN(piece->first * plan->partition_bytes, taken);
        const size_t bytes = MPL_MIN(piece->end * plan->partition_bytes, taken) - offset;
        const ib_rma_buffer buffer = whole.layout != NULL
                                         ? elements(request, offset / element, bytes / element)
                                         : (ib_rma_buffer){whole.address + offset, bytes, NULL};
        const ib_rma_envelope envelope = envelope_of(&receiver->channel, index);
        post(piece, &buffer, &envelope);
    }
}

static void unpack_partition(const receiver_t* receiver, size_t partition, size_t bytes) {
    const MPIR_Request* request = receiver->request;
    const MPI_Aint count = MPIDI_PART_REQUEST(request, count);
    MPI_Aint unpacked = 0;
    const int mpi_errno = MPIR_Typerep_unpack(
        receiver->packed + partition * partition_bytes(request), (MPI_Aint)bytes,
        element_at(request, partition * count), count, MPIDI_PART_REQUEST(request, datatype), 0,
        &unpacked, MPIR_TYPEREP_FLAG_NONE);
    if (mpi_errno != MPI_SUCCESS) {
        receiver->request->status.MPI_ERROR = mpi_errno;
    }
}

static void note_arrival(receiver_t* receiver, size_t offset, size_t bytes) {
    const size_t each = partition_bytes(receiver->request);
    for (const size_t end = offset + bytes; offset < end;) {
        const size_t partition = offset / each;
        const size_t share = MPL_MIN(end, (partition + 1) * each) - offset;
        offset += share;
        receiver->missing[partition] -= share;
        const size_t arrived = each - receiver->missing[partition];
        if (receiver->packed != NULL &&
            arrived == MPL_MIN(each, taken_bytes(receiver) - partition * each)) {
            unpack_partition(receiver, partition, arrived);
        }
    }
}

void MPIDI_IB_RMA_piece_done(ib_rma_receive* receive, size_t received, const char* loss) {
    piece_t* piece = (piece_t*)receive;
    receiver_t* receiver = piece->receiver;
    const bool is_plan = piece == &receiver->plan_piece;
    MPIR_Comm* comm = receiver->comm;
    piece->is_pending = false;
    if (loss != NULL) {
        receiver->loss = loss;
        if (is_plan) {
            receiver->channel.plan = (plan_t){0};
        }
    } else if (!is_plan) {
        note_arrival(receiver, piece->first * receiver->channel.plan.partition_bytes, received);
        receiver->lacking -= piece->end - piece->first;
        if (receiver->lacking == 0 && has_groups_of(&receiver->channel.plan, GROUPING)) {
            cancel_unused(receiver);
        }
    } else if (receiver->request != NULL) {
        post_round(receiver);
    }
    settle(receiver);
    if (is_plan) {
        MPIR_Comm_release(comm);
    }
}

MPIDI_IB_RMA_awaited_t MPIDI_IB_RMA_awaited_by_piece(const ib_rma_receive* receive) {
    const receiver_t* receiver = ((const piece_t*)receive)->receiver;
    return (MPIDI_IB_RMA_awaited_t){receiver->channel.vci, receiver->comm,
                                    receiver->channel.envelope.source};
}

int MPIDI_IB_RMA_mpi_precv_init(void* buf, int partitions, MPI_Aint count, MPI_Datatype datatype,
                                int rank, int tag, MPIR_Comm* comm, MPIR_Info* info,
                                MPIDI_av_entry_t* av, MPIR_Request** req_p) {
    if (!goes_natively(rank)) {
        return MPIDIG_mpi_precv_init(buf, partitions, count, datatype, rank, tag, comm, info,
                                     req_p);
    }
    const int vci =
        MPIDI_IB_RMA_vcis_of(MPIDI_IB_RMA_RECEIVING, comm, 0, rank, comm->rank, tag).receiver;
    receiver_t* receiver = allocate(sizeof(*receiver) + partitions * sizeof(*receiver->missing));
    channel_t* channel = &receiver->channel;
    *channel = (channel_t){
        {0}, {comm->recvcontext_id | PARTITIONED_CONTEXT, rank, tag}, comm->remote_size, vci};
    receiver->comm = comm;
    receiver->plan_piece.receiver = receiver;
    MPIR_Comm_add_ref(comm);
    MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(vci).lock);
    *req_p = create_request(MPIR_REQUEST_KIND__PART_RECV, buf, partitions, count, datatype, comm,
                            channel);
    MPIDI_PART_REQUEST(*req_p, u.recv.source) = rank;
    post(&receiver->plan_piece, &(ib_rma_buffer){(uintptr_t)&channel->plan, sizeof(plan_t), NULL},
         &channel->envelope);
    MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(vci).lock);
    return MPI_SUCCESS;
}

static void start_receiving(receiver_t* receiver, MPIR_Request* request) {
    /* A plan that has come but is not seen now would wait for the program's next call. */
    enum { MOST_POLLS = 16 };
    for (int polls = 0; receiver->plan_piece.is_pending && polls < MOST_POLLS; polls++) {
        MPIDI_IB_RMA_must(ib_rma_poll(MPIDI_IB_RMA_VCI(receiver->channel.vci)));
    }
    const size_t bytes = partition_bytes(request);
    for (int partition = 0; partition < request->u.part.partitions; partition++) {
        receiver->missing[partition] = bytes;
    }
    receiver->request = request;
    receiver->lacking = 1; /* until the plan says */
    receiver->pending++;
    if (!receiver->plan_piece.is_pending && receiver->channel.plan.partitions != 0) {
        post_round(receiver);
    }
    settle(receiver);
}

int MPIDI_IB_RMA_mpi_parrived(MPIR_Request* request, int partition, int* flag) {
    if (!is_native(request)) {
        return MPIDIG_mpi_parrived(request, partition, flag);
    }
    const receiver_t* receiver = STATE(request);
    const int vci = receiver->channel.vci;
    int mpi_errno = MPI_SUCCESS;
    MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(vci).lock);
    if (receiver->missing[partition] != 0) {
        mpi_errno = receiver->request != NULL ? MPIDI_progress_test_vci(vci)
                                              : request->status.MPI_ERROR; /* it will never come */
    }
    *flag = receiver->missing[partition] == 0;
    MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(vci).lock);
    return mpi_errno;
}

/* ---- Either end */

int MPIDI_IB_RMA_part_start(MPIR_Request* request) {
    if (!is_native(request)) {
        return MPIDIG_part_start(request);
    }
    channel_t* channel = STATE(request);
    const int vci = channel->vci;
    MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(vci).lock);
    channel->is_odd_round = !channel->is_odd_round;
    request->status.MPI_ERROR = MPI_SUCCESS;
    MPIR_cc_set(request->cc_ptr, 1);
    MPIR_Request_add_ref(request); /* until it is complete */
    MPIR_Part_request_activate(request);
    if (request->kind == MPIR_REQUEST_KIND__PART_SEND) {
        sender_t* sender = STATE(request);
        sender->unready = request->u.part.partitions;
        memset(sender->is_ready, false, sender->unready);
        const ib_rma_buffer whole = all_elements(request);
        register_if_many(vci, &channel->plan, &whole, false);
    } else {
        start_receiving(STATE(request), request);
    }
    MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(vci).lock);
    return MPI_SUCCESS;
}

void MPIDI_IB_RMA_free_partitioned(MPIR_Request* request) {
    if (!is_native(request)) {
        return;
    }
    if (request->kind == MPIR_REQUEST_KIND__PART_SEND) {
        MPL_free(STATE(request));
        return;
    }
    /* The plan's receive stays posted, or else the next request would take this one's plan. */
    receiver_t* receiver = STATE(request);
    const int vci = receiver->channel.vci;
    MPID_THREAD_CS_ENTER(VCI, MPIDI_VCI(vci).lock);
    receiver->is_freed = true;
    if (receiver->pending == 0) {
        destroy(receiver);
    }
    MPID_THREAD_CS_EXIT(VCI, MPIDI_VCI(vci).lock);
}
