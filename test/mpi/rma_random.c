// Random epochs of random operations, checked against a sequential model. Every rank draws the
// whole plan from the seed, follows it in the model, and issues its own share.
//
// RUN: ranks=3 on=ib,roce,adversarial
// RUN: name=pair ranks=2 on=adversarial
// RUN: name=shm ranks=4 layout=cliques on=adversarial
// RUN: name=short ranks=2 on=rxe args=1
// RUN: name=guest ranks=4 layout=cliques on=rxe timeout=300 full
// RUN: name=no-atomics ranks=3 on=adversarial softhca='--no-atomics --no-srq'
//      except=connectx
// RUN: name=unpinned ranks=3 on=adversarial MPIR_CVAR_CH4_IB_RMA_RMA_PIN_WINDOWS=0
// RUN: name=adapters ranks=3 on=adversarial softhca='--adapters 2'
//      MPIR_CVAR_CH4_IB_RMA_SEND_QUEUE_DEPTH=8
// RUN: name=long ranks=5 layout=cliques on=adversarial args=300 timeout=600 full
// RUN: name=closing ranks=5 on=ib except=connectx args=1 ours expect='connections_closed [1-9]'
//      MPIR_CVAR_CH4_NUM_VCIS=1 MPIR_CVAR_CH4_IB_RMA_MAX_QUEUE_PAIRS=5
//      MPIR_CVAR_CH4_IB_RMA_REPORT=1
// RUN: name=dc ranks=5 on=connectx softhca='--max-qp 5' args=1 ours expect='dc_requests [1-9]'
//      MPIR_CVAR_CH4_NUM_VCIS=1 MPIR_CVAR_CH4_IB_RMA_REPORT=1
// RUN: name=max-qp ranks=8 on=adversarial softhca='--max-qp 8' ours timeout=600 full
//      expect='(connections_closed|dc_requests) [1-9]'
//      MPIR_CVAR_CH4_NUM_VCIS=1 MPIR_CVAR_CH4_IB_RMA_REPORT=1
// RUN: name=guest-closing ranks=6 on=rxe args=1 ours timeout=300 full
//      expect='connections_closed [1-9]'
//      MPIR_CVAR_CH4_NUM_VCIS=1 MPIR_CVAR_CH4_IB_RMA_MAX_QUEUE_PAIRS=9
//      MPIR_CVAR_CH4_IB_RMA_REPORT=1
#include "check.h"
#include "windows.h"

/* In each epoch a cell has one use and one type, so that the outcome is defined. */
enum { CELLS = 10, CELL_BYTES = 24 * KIB, WINDOW_BYTES = CELLS * CELL_BYTES };
enum { MOST_RANKS = 8, MOST_STEPS = 8, MOST_CALLS = MOST_RANKS * CELLS * MOST_STEPS };
enum use { PUT, GET, SEQUENCE, CONTENDED, USES };

static const struct element {
    MPI_Datatype type;
    int size;
    int misalignment;
} elements[] = {{MPI_INT64_T, 8, 0}, {MPI_INT64_T, 8, 0}, {MPI_UINT64_T, 8, 0}, {MPI_INT64_T, 8, 4},
                {MPI_INT32_T, 4, 0}, {MPI_UINT8_T, 1, 0}, {MPI_DOUBLE, 8, 0}};

/* `count` elements in blocks, with a gap of one element after each. */
struct shape {
    int count;
    int block;
};

struct call {
    int origin, target;
    size_t offset;
    const struct element* element;
    struct shape remote, local;
    enum { DO_PUT, DO_GET, DO_ACCUMULATE, DO_FETCH, DO_SWAP } verb;
    MPI_Op op;
    bool result_is_known;
    char *operands, *results, *expected, compare[8];
    MPI_Request request;
};

static uint64_t seed, draws;
static char model[MOST_RANKS][WINDOW_BYTES];
static struct call calls[MOST_CALLS];
static int call_count;

static int draw(int choices) {
    return (int)(hash(seed * 1000003 + draws++) % choices);
}

static size_t place(const struct call* call, struct shape shape, int i) {
    return (size_t)(i + i / shape.block) * call->element->size;
}

static struct shape draw_shape(int count) {
    int block = draw(2) ? count : 1 + draw(draw(2) ? 3 : count);
    while (count % block != 0) {
        block--;
    }
    return (struct shape){count, block};
}

static void store(const struct element* element, char* to, uint64_t value) {
    double real = (double)(int8_t)value;
    memcpy(to, element->type == MPI_DOUBLE ? (void*)&real : (void*)&value, element->size);
}

static void follow(struct call* call, int i) {
    int size = call->element->size;
    char* word = &model[call->target][call->offset + place(call, call->remote, i)];
    size_t local = place(call, call->local, i);
    memcpy(call->expected + local, word, size);
    uint64_t operand, value;
    memcpy(&operand, call->operands + local, size);
    memcpy(&value, word, size);
    if (call->verb == DO_SWAP ? memcmp(word, call->compare, size) == 0 : call->op == MPI_REPLACE) {
        value = operand;
    } else if (call->verb != DO_SWAP && call->op != MPI_NO_OP) {
        MPI_Reduce_local(&operand, &value, 1, call->element->type, call->op);
    }
    memcpy(word, &value, size);
}

/* Operands are drawn within `mask`. The call has its ranks, its cell, its verb and its op. */
static void plan(struct call call, int most, uint64_t mask) {
    int count = call.verb == DO_SWAP || draw(3) == 0 ? 1 : 1 + draw(draw(3) ? 20 : most);
    call.offset += call.element->misalignment + draw(4) * call.element->size;
    call.remote = draw_shape(count);
    call.local = draw_shape(count);
    size_t span = place(&call, call.local, count);
    call.operands = allocate(span);
    call.results = allocate(span);
    call.expected = allocate(span);
    memcpy(call.compare, draw(2) ? &model[call.target][call.offset] : call.results,
           call.element->size);
    for (int i = 0; i < count; i++) {
        store(call.element, call.operands + place(&call, call.local, i), hash(draws++) & mask);
        follow(&call, i);
    }
    call.request = MPI_REQUEST_NULL;
    calls[call_count++] = call;
}

static void plan_cell(int target, int cell, const struct element* element) {
    static const MPI_Op ops[] = {MPI_SUM, MPI_REPLACE, MPI_NO_OP, MPI_MAX,  MPI_MIN, /* for all */
                                 MPI_SUM, MPI_PROD,    MPI_BXOR,  MPI_BAND, MPI_LOR};
    const bool is_real = element->type == MPI_DOUBLE;
    struct call call = {.origin = draw(ranks),
                        .target = target,
                        .offset = (size_t)cell * CELL_BYTES,
                        .element = element};
    const enum use use = draw(USES);
    if (use == PUT || use == GET) {
        call.verb = use == PUT ? DO_PUT : DO_GET;
        call.op = use == PUT ? MPI_REPLACE : MPI_NO_OP;
        call.result_is_known = use == GET;
        plan(call, CELL_BYTES / 2 / element->size - 8, UINT64_MAX);
        return;
    }
    const int most = draw(8) ? 100 : 1400;
    const bool takes_maximum = draw(4) == 0;
    for (int step = draw(MOST_STEPS); step >= 0; step--) {
        uint64_t mask = UINT64_MAX;
        call.verb = draw(2) ? DO_ACCUMULATE : DO_FETCH;
        if (use == SEQUENCE) {
            call.op = ops[draw(is_real ? 5 : LENGTH(ops))];
            call.verb = !is_real && draw(6) == 0 ? DO_SWAP
                        : call.op == MPI_NO_OP   ? DO_FETCH
                                                 : call.verb;
            call.result_is_known = call.verb != DO_ACCUMULATE;
        } else {
            /* Flipping the top bit commutes with sums, and takes the adapter another way. */
            call.origin = draw(ranks);
            call.op = takes_maximum ? MPI_MAX : !is_real && draw(3) == 0 ? MPI_BXOR : MPI_SUM;
            mask = call.op == MPI_BXOR ? UINT64_C(1) << (8 * element->size - 1) : mask;
        }
        plan(call, most, mask);
    }
}

static MPI_Datatype type_of(const struct call* call, struct shape shape, int* count) {
    MPI_Datatype type = call->element->type;
    *count = shape.count;
    if (shape.block != shape.count) {
        MPI_Type_vector(shape.count / shape.block, shape.block, shape.block + 1, type, &type);
        MPI_Type_commit(&type);
        *count = 1;
    }
    return type;
}

static void issue(struct call* call, const struct window* window, bool by_request) {
    int here, there;
    MPI_Datatype local = type_of(call, call->local, &here);
    MPI_Datatype remote = type_of(call, call->remote, &there);
    MPI_Aint at = window->start[call->target] + (MPI_Aint)call->offset;
#define EITHER(plain, with_request, ...)                                 \
    (by_request ? with_request(__VA_ARGS__, window->win, &call->request) \
                : plain(__VA_ARGS__, window->win))
    if (call->verb == DO_PUT) {
        EITHER(MPI_Put, MPI_Rput, call->operands, here, local, call->target, at, there, remote);
    } else if (call->verb == DO_GET) {
        EITHER(MPI_Get, MPI_Rget, call->results, here, local, call->target, at, there, remote);
    } else if (call->verb == DO_ACCUMULATE) {
        EITHER(MPI_Accumulate, MPI_Raccumulate, call->operands, here, local, call->target, at,
               there, remote, call->op);
    } else if (call->verb == DO_SWAP) {
        MPI_Compare_and_swap(call->operands, call->compare, call->results, local, call->target, at,
                             window->win);
    } else if (call->local.count == 1 && !by_request) {
        MPI_Fetch_and_op(call->operands, call->results, local, call->target, at, call->op,
                         window->win);
    } else {
        EITHER(MPI_Get_accumulate, MPI_Rget_accumulate, call->operands, here, local, call->results,
               here, local, call->target, at, there, remote, call->op);
    }
    if (local != call->element->type) {
        MPI_Type_free(&local);
    }
    if (remote != call->element->type) {
        MPI_Type_free(&remote);
    }
}

static void check_result(const struct call* call) {
    size_t span = place(call, call->local, call->local.count);
    if (call->result_is_known && memcmp(call->results, call->expected, span) != 0) {
        FAIL("call %d, of verb %d, fetched the wrong data", (int)(call - calls), call->verb);
    }
}

/* `target` is -1 for all. A request's buffers are checked and spoilt as soon as it completes. */
static void issue_all(const struct window* window, int target, bool is_passive) {
    for (struct call* call = calls; call < calls + call_count; call++) {
        if (call->origin == rank && (target < 0 || call->target == target)) {
            issue(call, window, is_passive && hash(draws + (call - calls)) % 3 == 0);
        }
    }
    for (struct call* call = calls + call_count - 1; call >= calls; call--) {
        if (call->request != MPI_REQUEST_NULL) {
            MPI_Wait(&call->request, MPI_STATUS_IGNORE);
            erase(call->operands, place(call, call->local, call->local.count));
            check_result(call);
        }
    }
}

static void run_epoch(const struct window* window, enum epoch_kind kind) {
    call_count = 0;
    for (int cell = 0; cell < CELLS * ranks; cell++) {
        const struct element* element = &elements[draw(LENGTH(elements))];
        const int target = cell / CELLS, start = cell % CELLS * CELL_BYTES;
        /* Sums of whole numbers do not depend on their order. */
        for (int i = 0; i < CELL_BYTES && element->type == MPI_DOUBLE; i += element->size) {
            store(element, &model[target][start + i], i / 8);
        }
        if (target == rank && element->type == MPI_DOUBLE) {
            memcpy((char*)window->memory + start, &model[rank][start], CELL_BYTES);
        }
        plan_cell(target, cell % CELLS, element);
    }
    if (kind == EXCLUSIVE_LOCK || kind == SHARED_LOCK) {
        /* Some ranks lock exclusively while others share. */
        const bool exclusive = kind == EXCLUSIVE_LOCK && rank != 1;
        MPI_Barrier(MPI_COMM_WORLD);
        for (int target = 0; target < ranks; target++) {
            MPI_Win_lock(exclusive ? MPI_LOCK_EXCLUSIVE : MPI_LOCK_SHARED, target, 0, window->win);
            issue_all(window, target, true);
            MPI_Win_unlock(target, window->win);
        }
        MPI_Barrier(MPI_COMM_WORLD);
    } else {
        begin_epoch(window->win, kind, rank);
        issue_all(window, -1, kind == LOCK_ALL);
        end_epoch(window->win, kind, rank);
    }
    for (int i = 0; i < WINDOW_BYTES; i += CELL_BYTES) {
        if (memcmp((char*)window->memory + i, &model[rank][i], CELL_BYTES) != 0) {
            FAIL("cell %d differs from the model", i / CELL_BYTES);
        }
    }
    for (struct call* call = calls; call < calls + call_count; call++) {
        if (call->origin == rank) {
            check_result(call);
        }
        free(call->operands);
        free(call->results);
        free(call->expected);
    }
}

/* The argument is the number of windows. Each adversarial seed also gives another plan. */
int main(int argc, char** argv) {
    const int windows = argc > 1 ? (int)strtol(argv[1], NULL, 10) : WINDOW_KINDS;
    const char* adversary = getenv("SOFTHCA_ADVERSARIAL");
    seed = adversary != NULL ? strtoull(adversary, NULL, 10) : 0;
    test_start(2);
    CHECK(ranks <= MOST_RANKS);
    for (int number = 0; number < windows; number++) {
        struct window window = open_window(number % WINDOW_KINDS, WINDOW_BYTES);
        for (int target = 0; target < ranks; target++) {
            fill(model[target], WINDOW_BYTES, draws++);
        }
        memcpy(window.memory, model[rank], WINDOW_BYTES);
        for (int epoch = 0; epoch < 2 * EPOCH_KINDS; epoch++) {
            const enum epoch_kind kind = epoch < EPOCH_KINDS ? epoch : draw(EPOCH_KINDS);
            describe("seed %d, window %d (%s), epoch %d (%s)", (int)seed, number,
                     window_names[window.kind], epoch, epoch_names[kind]);
            run_epoch(&window, kind);
        }
        close_window(&window);
    }
    CHECK_COUNTED("rma_am_fallback", 0);
    return test_end();
}
