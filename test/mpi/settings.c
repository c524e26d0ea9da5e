// The control variables can be listed, read and set through MPI_T before MPI_Init, and the
// counters are described as tools expect.
//
// RUN: ranks=2 on=ib ours
#include "check.h"

enum { NEW_LIMIT = 2000 };

static int describe_setting(const char* name, MPI_Datatype* type) {
    char text[1000];
    int index, length = sizeof text;
    describe("%s", name);
    CHECK_EQ(MPI_T_cvar_get_index(name, &index), MPI_SUCCESS);
    CHECK_EQ(MPI_T_cvar_get_info(index, NULL, NULL, NULL, type, NULL, text, &length, NULL, NULL),
             MPI_SUCCESS);
    CHECK(strlen(text) > 10);
    return index;
}

/* As a tool would: in whichever type the variable says it has. */
static void change_the_eager_limit(void) {
    int count;
    MPI_T_cvar_handle handle;
    MPI_Datatype type;
    MPI_T_cvar_handle_alloc(describe_setting(CVAR("EAGER_LIMIT"), &type), NULL, &handle, &count);
    if (type == MPI_CHAR) {
        char* text = allocate(count);
        CHECK_EQ(MPI_T_cvar_read(handle, text), MPI_SUCCESS);
        CHECK(strcmp(text, "8192") == 0 || strcmp(text, "8K") == 0);
        snprintf(text, count, "%d", NEW_LIMIT);
        CHECK_EQ(MPI_T_cvar_write(handle, text), MPI_SUCCESS);
        free(text);
    } else {
        union {
            int narrow;
            long long wide;
        } limit;
        CHECK_EQ(MPI_T_cvar_read(handle, &limit), MPI_SUCCESS);
        CHECK_EQ(type == MPI_INT ? limit.narrow : limit.wide, 8192);
        CHECK_EQ(MPI_T_cvar_write(handle, type == MPI_INT ? (void*)&(int){NEW_LIMIT}
                                                          : (void*)&(long long){NEW_LIMIT}),
                 MPI_SUCCESS);
    }
    MPI_T_cvar_handle_free(&handle);
}

static void describe_counter(const char* name) {
    char full_name[64], text[1000];
    int index, binding, continuous, length = sizeof text;
    MPI_Datatype type;
    snprintf(full_name, sizeof full_name, "ib_rma_%s", name);
    describe("%s", full_name);
    CHECK_EQ(MPI_T_pvar_get_index(full_name, MPI_T_PVAR_CLASS_COUNTER, &index), MPI_SUCCESS);
    MPI_T_pvar_get_info(index, NULL, NULL, NULL, NULL, &type, NULL, text, &length, &binding, NULL,
                        &continuous, NULL);
    CHECK(strlen(text) > 10);
    CHECK(type == MPI_UNSIGNED_LONG_LONG);
    CHECK_EQ(binding, MPI_T_BIND_NO_OBJECT);
    CHECK(continuous);
}

int main(void) {
    /* Tools rely on these names. */
    static const char* const settings[] = {CVAR("ADAPTER"),   CVAR("PORT"),   CVAR("GID_INDEX"),
                                           CVAR("REG_CACHE"), CVAR("REPORT"), CVAR("YIELD")};
    static const char* const counter_names[] = {"send_inline",
                                                "send_eager",
                                                "send_rendezvous",
                                                "recv_expected",
                                                "recv_unexpected",
                                                "rendezvous_read",
                                                "rendezvous_pipeline",
                                                "am_sent",
                                                "am_received",
                                                "put_rdma",
                                                "get_rdma",
                                                "rma_am_fallback",
                                                "connections",
                                                "doorbells",
                                                "work_requests",
                                                "idle_yields",
                                                "reg_cache_hits",
                                                "reg_cache_misses",
                                                "reg_cache_invalidations"};
    static char buffer[NEW_LIMIT + 1];
    int provided;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    for (int i = 0; i < LENGTH(settings); i++) {
        MPI_Datatype type;
        describe_setting(settings[i], &type);
    }
    change_the_eager_limit();

    test_start(2);
    for (int i = 0; i < LENGTH(counter_names); i++) {
        describe_counter(counter_names[i]);
    }
    for (int bytes = NEW_LIMIT; bytes <= NEW_LIMIT + 1; bytes++) {
        describe("%d bytes under the new limit", bytes);
        mark_counters();
        MPI_Sendrecv_replace(buffer, bytes, MPI_BYTE, 1 - rank, 0, 1 - rank, 0, MPI_COMM_WORLD,
                             MPI_STATUS_IGNORE);
        CHECK_COUNTED("send_rendezvous", bytes > NEW_LIMIT);
        CHECK_COUNTED_AT_LEAST("doorbells", 1);
    }
    MPI_T_finalize();
    return test_end();
}
