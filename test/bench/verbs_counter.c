/* A preloaded library that counts what any MPI library posts to send queues. It also gives up the
 * CPU after an empty poll, so that ranks which spin can be counted on few cores. */
#define _GNU_SOURCE

#include "verbs_counter.h"

#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

struct verbs_counts verbs_counts;

/* Those of the first device opened; devices of another provider are left alone. */
static struct ibv_context_ops provider;

static int post_send(struct ibv_qp* qp, struct ibv_send_wr* work, struct ibv_send_wr** refused) {
    int error = provider.post_send(qp, work, refused);
    verbs_counts.doorbells++;
    for (; work != NULL && (error == 0 || work != *refused); work = work->next) {
        verbs_counts.requests++;
    }
    return error;
}

static int poll_cq(struct ibv_cq* cq, int most, struct ibv_wc* completions) {
    int found = provider.poll_cq(cq, most, completions);
    if (found == 0) {
        sched_yield();
    }
    return found;
}

struct ibv_context* ibv_open_device(struct ibv_device* device) {
    struct ibv_context* (*open_device)(struct ibv_device*) = dlsym(RTLD_NEXT, "ibv_open_device");
    if (open_device == NULL) {
        /* RTLD_NEXT does not see a library that a plug-in loaded. */
        open_device = dlsym(dlopen("libibverbs.so.1", RTLD_NOW), "ibv_open_device");
    }
    if (open_device == NULL) {
        fprintf(stderr, "verbs_counter: cannot find libibverbs: %s\n", dlerror());
        abort();
    }
    struct ibv_context* context = open_device(device);
    if (context != NULL && provider.post_send == NULL) {
        provider = context->ops;
    }
    if (context != NULL && context->ops.post_send == provider.post_send) {
        context->ops.post_send = post_send;
        context->ops.poll_cq = poll_cq;
    }
    return context;
}
