/* Windows of each kind, and epochs of each kind, behind one interface. */
#pragma once

#include "check.h"

enum window_kind { CREATED, ALLOCATED, DYNAMIC, WINDOW_KINDS };
enum epoch_kind { FENCE, PSCW, EXCLUSIVE_LOCK, SHARED_LOCK, LOCK_ALL, EPOCH_KINDS };

static const char* const window_names[] = {"created", "allocated", "dynamic"};
static const char* const epoch_names[] = {"fence", "PSCW", "exclusive lock", "shared lock",
                                          "lock_all"};

struct window {
    enum window_kind kind;
    MPI_Win win;
    void* memory;
    MPI_Aint* start; /* each rank's displacement for its first byte */
};

/* `key` may be null. */
static inline struct window open_hinted_window(enum window_kind kind, size_t bytes, const char* key,
                                               const char* value) {
    MPI_Info info;
    MPI_Info_create(&info);
    if (key != NULL) {
        MPI_Info_set(info, key, value);
    }
    struct window window = {kind, MPI_WIN_NULL, NULL, allocate(ranks * sizeof(MPI_Aint))};
    MPI_Aint start = 0;
    if (kind == ALLOCATED) {
        MPI_Win_allocate((MPI_Aint)bytes, 1, info, MPI_COMM_WORLD, &window.memory, &window.win);
    } else if (kind == CREATED) {
        window.memory = allocate(bytes);
        MPI_Win_create(window.memory, (MPI_Aint)bytes, 1, info, MPI_COMM_WORLD, &window.win);
    } else {
        window.memory = allocate(bytes);
        MPI_Win_create_dynamic(info, MPI_COMM_WORLD, &window.win);
        MPI_Win_attach(window.win, window.memory, (MPI_Aint)bytes);
        MPI_Get_address(window.memory, &start);
    }
    erase(window.memory, bytes);
    MPI_Allgather(&start, 1, MPI_AINT, window.start, 1, MPI_AINT, MPI_COMM_WORLD);
    MPI_Info_free(&info);
    return window;
}

static inline struct window open_window(enum window_kind kind, size_t bytes) {
    return open_hinted_window(kind, bytes, NULL, NULL);
}

static inline void close_window(struct window* window) {
    if (window->kind == DYNAMIC) {
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Win_detach(window->win, window->memory);
    }
    MPI_Win_free(&window->win);
    if (window->kind != ALLOCATED) {
        free(window->memory);
    }
    free(window->start);
}

/* All ranks call it; each may then access `target`. Their earlier stores are visible. */
static inline void begin_epoch(MPI_Win win, enum epoch_kind kind, int target) {
    if (kind == FENCE) {
        MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    } else if (kind == PSCW) {
        MPI_Group everyone;
        MPI_Win_get_group(win, &everyone);
        MPI_Win_post(everyone, 0, win);
        MPI_Win_start(everyone, 0, win);
        MPI_Group_free(&everyone);
    } else {
        MPI_Barrier(MPI_COMM_WORLD);
        if (kind == LOCK_ALL) {
            MPI_Win_lock_all(0, win);
        } else {
            MPI_Win_lock(kind == SHARED_LOCK ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, target, 0,
                         win);
        }
    }
}

/* All ranks call it; each may then load what the others did to its window. */
static inline void end_epoch(MPI_Win win, enum epoch_kind kind, int target) {
    if (kind == FENCE) {
        MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    } else if (kind == PSCW) {
        MPI_Win_complete(win);
        MPI_Win_wait(win);
    } else {
        if (kind == LOCK_ALL) {
            MPI_Win_unlock_all(win);
        } else {
            MPI_Win_unlock(target, win);
        }
        MPI_Barrier(MPI_COMM_WORLD);
    }
}
