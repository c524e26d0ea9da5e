/* Stands between MPI and verbs, to tell what a rank pins, allocates and polls.
 * Link with -rdynamic. */
#pragma once

#include <infiniband/verbs.h>
#include <malloc.h>
#include <stdatomic.h>

#include "next.h"

#undef ibv_reg_mr

static atomic_llong registered_bytes;
static atomic_llong heap_of_verbs;
static _Thread_local long long polls_by_this_thread;

static long long whole_heap(void) {
    const struct mallinfo2 heap = mallinfo2();
    return (long long)heap.uordblks + (long long)heap.hblkhd;
}

/* Without what the verbs library took for queue pairs and handshakes. */
static long long own_heap(void) {
    return whole_heap() - heap_of_verbs;
}

static struct ibv_mr* note_region(struct ibv_mr* region) {
    registered_bytes += region != NULL ? (long long)region->length : 0;
    return region;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
struct ibv_mr* ibv_reg_mr_iova2(struct ibv_pd* domain, void* address, size_t length, uint64_t iova,
                                unsigned access) {
    return note_region(NEXT(ibv_reg_mr_iova2)(domain, address, length, iova, access));
}

struct ibv_mr* ibv_reg_mr(struct ibv_pd* domain, void* address, size_t length, int access) {
    return ibv_reg_mr_iova2(domain, address, length, (uintptr_t)address, access);
}

int ibv_dereg_mr(struct ibv_mr* region) {
    registered_bytes -= (long long)region->length;
    return NEXT(ibv_dereg_mr)(region);
}

static int (*providers_poll)(struct ibv_cq*, int, struct ibv_wc*);

static int count_poll(struct ibv_cq* queue, int most, struct ibv_wc* completions) {
    polls_by_this_thread++;
    return providers_poll(queue, most, completions);
}

static int (*providers_post)(struct ibv_qp*, struct ibv_send_wr*, struct ibv_send_wr**);

/* softhca maps a peer's tables when it first sends there. */
static int weigh_post(struct ibv_qp* pair, struct ibv_send_wr* work, struct ibv_send_wr** refused) {
    if (pair->qp_type != IBV_QPT_UD) {
        return providers_post(pair, work, refused);
    }
    const long long before = whole_heap();
    const int error = providers_post(pair, work, refused);
    heap_of_verbs += whole_heap() - before;
    return error;
}

struct ibv_qp* ibv_create_qp(struct ibv_pd* domain, struct ibv_qp_init_attr* attributes) {
    if (domain->context->ops.poll_cq != count_poll) {
        providers_poll = domain->context->ops.poll_cq;
        domain->context->ops.poll_cq = count_poll;
        providers_post = domain->context->ops.post_send;
        domain->context->ops.post_send = weigh_post;
    }
    const long long before = whole_heap();
    struct ibv_qp* pair = NEXT(ibv_create_qp)(domain, attributes);
    heap_of_verbs += whole_heap() - before;
    return pair;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
