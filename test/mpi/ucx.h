/* Stands between MPICH and UCX's poll, to count the polls and to yield when they are idle. */
#pragma once

#include <dlfcn.h>
#include <sched.h>
#include <unistd.h>

static _Thread_local long ucx_polls;

unsigned ucp_worker_progress(void* worker) {
    /* A yield may not leave the rank's own scheduling group, but a sleep does. */
    enum { YIELDS = 8, LONGEST_MICROSECONDS = 500 };
    static _Thread_local unsigned (*poll)(void*);
    static _Thread_local unsigned idle_polls;
    if (poll == NULL) {
        poll = (unsigned (*)(void*))dlsym(dlopen("libucp.so.0", RTLD_LAZY), "ucp_worker_progress");
    }
    ucx_polls++;
    const unsigned events = poll(worker);
    idle_polls = events != 0 ? 0 : idle_polls + 1;
    if (idle_polls > YIELDS) {
        usleep(idle_polls < LONGEST_MICROSECONDS ? idle_polls : LONGEST_MICROSECONDS);
    } else if (idle_polls != 0) {
        sched_yield();
    }
    return events;
}
