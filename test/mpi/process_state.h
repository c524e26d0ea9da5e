/* For tests that stop a rank on this host. */
#pragma once

#include <glob.h>
#include <unistd.h>

#include "check.h"

static inline bool has_state(const char* stat_path, char state) {
    char line[400] = "";
    FILE* file = fopen(stat_path, "r");
    CHECK(file != NULL);
    CHECK(fgets(line, sizeof line, file) != NULL);
    fclose(file);
    return strrchr(line, ')')[2] == state;
}

static inline bool is_stopped(int pid) {
    char path[40];
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    return has_state(path, 'T');
}

/* A thread that is stopped within a delivery keeps softhca's locks on the peer, so this lets each
 * fall asleep first. Call it from the main thread. */
static inline void stop_process(int pid) {
    char pattern[40], own[60];
    glob_t threads;
    snprintf(pattern, sizeof pattern, "/proc/%d/task/*/stat", pid);
    snprintf(own, sizeof own, "/proc/%d/task/%d/stat", getpid(), getpid());
    CHECK_EQ(glob(pattern, 0, NULL, &threads), 0);
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        while (strcmp(threads.gl_pathv[i], own) != 0 && !has_state(threads.gl_pathv[i], 'S')) {
            usleep(1000);
        }
    }
    globfree(&threads);
    CHECK_EQ(kill(pid, SIGSTOP), 0);
}
