/* The lists of blocks of the v, w and neighbourhood collectives. */
#include "ib_rma_coll_describe.h"

typedef MPIDI_IB_RMA_coll_call_t call_t;
typedef MPIDI_IB_RMA_blocks_t blocks_t;

static inline __attribute__((always_inline)) ib_rma_buffer block_of(const blocks_t* blocks,
                                                                    int index) {
    const MPI_Aint count = blocks->counts != NULL ? blocks->counts[index] : blocks->count;
    const MPI_Datatype type = blocks->types != NULL ? blocks->types[index] : blocks->type;
    if (count == 0) {
        return (ib_rma_buffer){0, 0, NULL}; /* its type need not be valid */
    }
    MPI_Aint unit = 0;
    MPIR_Datatype_get_extent_macro(blocks->type, unit);
    const MPI_Aint displacement = blocks->displacements != NULL ? blocks->displacements[index]
                                  : blocks->is_one_for_all      ? 0
                                                                : index * count;
    return MPIDI_IB_RMA_buffer((const void*)((uintptr_t)blocks->buffer + displacement * unit),
                               count, type);
}

static inline void make_room(call_t* call, int sends, int receives) {
    ib_rma_coll_block* room = call->few_blocks;
    if (room == NULL || sends + receives > MPIDI_IB_RMA_FEW_BLOCKS) {
        room = call->blocks = MPL_malloc((sends + receives + 1) * sizeof(*room), MPL_MEM_COLL);
        MPIR_Assertp(room != NULL);
    }
    call->core.sends = room;
    call->core.receives = room + sends;
}

static inline void add_send(call_t* call, int rank, ib_rma_buffer data) {
    call->core.sends[call->core.send_count++] = (ib_rma_coll_block){data, rank};
}

static inline void add_receive(call_t* call, int rank, ib_rma_buffer data) {
    call->core.receives[call->core.receive_count++] = (ib_rma_coll_block){data, rank};
}

void MPIDI_IB_RMA_list_by_rank(call_t* call, const blocks_t* in) {
    make_room(call, 0, call->core.ranks);
    for (int rank = 0; rank < call->core.ranks; rank++) {
        add_receive(call, rank, block_of(in, rank));
    }
}

/* Each rank starts with another peer. Nothing is sent for an empty block. */
void MPIDI_IB_RMA_list_all(call_t* call, const blocks_t* out, const blocks_t* in) {
    const int ranks = call->core.ranks;
    const int own = call->core.rank;
    make_room(call, out != NULL ? ranks : 0, in != NULL ? ranks : 0);
    for (int offset = 1; offset < ranks; offset++) {
        const int to = own + offset - (own + offset < ranks ? 0 : ranks);
        const int from = own - offset + (own < offset ? ranks : 0);
        const ib_rma_buffer sent = out != NULL ? block_of(out, to) : (ib_rma_buffer){0};
        const ib_rma_buffer received = in != NULL ? block_of(in, from) : (ib_rma_buffer){0};
        if (sent.size != 0) {
            add_send(call, to, sent);
        }
        if (received.size != 0) {
            add_receive(call, from, received);
        }
    }
    if (out != NULL) {
        call->core.input = block_of(out, own);
    }
    if (in != NULL) {
        call->core.output = block_of(in, own);
    }
}

void MPIDI_IB_RMA_list_root(call_t* call, int root, bool sends, ib_rma_buffer data) {
    call->core.input = call->core.output = (ib_rma_buffer){0};
    make_room(call, 1, 1);
    if (data.size != 0) {
        (sends ? add_send : add_receive)(call, root, data);
    }
}

bool MPIDI_IB_RMA_list_neighbours(call_t* call, const blocks_t* out, const blocks_t* in) {
    const MPIDI_IB_RMA_neighbours_t* all = MPIDI_IB_RMA_neighbours(call->comm);
    if (all == NULL) {
        return false;
    }
    const int* ranks = all->ranks;
    const int sources = all->sources;
    const int targets = all->targets;
    make_room(call, targets, sources);
    for (int index = 0; index < targets; index++) {
        if (ranks[sources + index] != MPI_PROC_NULL) {
            add_send(call, ranks[sources + index], block_of(out, index));
        }
    }
    /* In a grid, what is sent to the left arrives from the right, and those may be one rank. */
    const int other_side = all->is_grid ? 1 : 0;
    for (int turn = 0; turn < sources; turn++) {
        if (ranks[turn ^ other_side] != MPI_PROC_NULL) {
            add_receive(call, ranks[turn ^ other_side], block_of(in, turn ^ other_side));
        }
    }
    return true;
}
