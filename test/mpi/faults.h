/* Ways for a rank to be lost. */
#pragma once

#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>

#include "link.h"

/* `kind` is `kill`, `link` between two guests, or one of softhca's faults. */
static inline void strike(const char* kind) {
    if (strcmp(kind, "kill") == 0) {
        raise(SIGKILL);
    }
    if (strcmp(kind, "link") == 0) {
        change_link("down");
        change_link("forget");
        return;
    }
    int (*fault)(const char*) = NULL;
    *(void**)&fault = dlsym(RTLD_DEFAULT, "softhca_fault");
    CHECK(fault != NULL);
    CHECK_EQ(fault(kind), 0);
}

/* The rank stays out of MPI, so that it is for the others to notice. */
_Noreturn static inline void get_lost(const char* kind) {
    strike(kind);
    for (;;) {
        pause();
    }
}
