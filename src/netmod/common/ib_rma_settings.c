/* Shows the core's settings and counters through MPI_T. */
#include "ib_rma_job.h"

enum { MOST_VARIABLES = 256 };

/* Where MPI_T reads and writes numbers. It keeps texts itself. */
static union {
    int number;
    unsigned long long size;
} values[MOST_VARIABLES];
static int first_cvar;
static char counter_names[MOST_VARIABLES]; /* a counter's address here gives its index */

static const char category[] = "CH4_IB_RMA";

static const cvar_table_entry_t* cvar_of(int index) {
    const cvar_table_entry_t* cvar =
        (cvar_table_entry_t*)utarray_eltptr(cvar_table, (unsigned)(first_cvar + index));
    if (cvar == NULL) {
        abort(); /* every setting was registered */
    }
    return cvar;
}

static void register_setting(int index, const ib_rma_setting* setting) {
    MPIR_T_cvar_value_t initial = {.str = NULL};
    MPI_Datatype type = MPI_CHAR;
    if (setting->kind == IB_RMA_SETTING_NUMBER) {
        type = MPI_INT;
        initial.d = values[index].number = (int)setting->number;
    } else if (setting->kind == IB_RMA_SETTING_SIZE) {
        type = MPI_UNSIGNED_LONG_LONG;
        values[index].size = setting->number;
        initial.ull = (unsigned)MPL_MIN(setting->number, UINT_MAX);
    }
    MPIR_T_CVAR_REGISTER_impl(type, setting->name, &values[index],
                              type == MPI_CHAR ? (int)sizeof(setting->text) : 1, MPI_T_ENUM_NULL,
                              MPI_T_VERBOSITY_USER_BASIC, MPI_T_BIND_NO_OBJECT, MPI_T_SCOPE_ALL_EQ,
                              NULL, NULL, initial, category, setting->description);
    if (type == MPI_CHAR) {
        memcpy(cvar_of(index)->addr, setting->text, sizeof(setting->text));
    }
}

static void read_counter(void* name, void* object, int count, void* value) {
    *(unsigned long long*)value =
        ib_rma_counter_read(MPIDI_IB_RMA_job.process, (int)((char*)name - counter_names));
}

int MPIDI_IB_RMA_register_mpit(void) {
    MPIR_Assert(ib_rma_setting_count() <= MOST_VARIABLES);
    MPIR_Assert(ib_rma_counter_count() <= MOST_VARIABLES);
    /* MPI_Init reports a bad value, when it can say which rank has it. */
    ib_rma_settings_load();
    first_cvar = (int)utarray_len(cvar_table);
    for (int index = 0; index < ib_rma_setting_count(); index++) {
        ib_rma_setting setting;
        if (ib_rma_setting_get(index, &setting) != 0) {
            return MPIDI_IB_RMA_report_error();
        }
        register_setting(index, &setting);
    }
    for (int index = 0; index < ib_rma_counter_count(); index++) {
        MPIR_T_PVAR_REGISTER_impl(MPI_T_PVAR_CLASS_COUNTER, MPI_UNSIGNED_LONG_LONG,
                                  ib_rma_counter_name(index), &counter_names[index], 1,
                                  MPI_T_ENUM_NULL, MPI_T_VERBOSITY_USER_BASIC, MPI_T_BIND_NO_OBJECT,
                                  MPIR_T_PVAR_FLAG_READONLY | MPIR_T_PVAR_FLAG_CONTINUOUS,
                                  read_counter, NULL, category, ib_rma_counter_description(index));
    }
    MPIR_T_cat_add_desc(category, "The ib-rma netmod of CH4");
    return MPIR_T_cat_add_subcat("CH4", category);
}

/* The core takes what MPI_T holds: the environment's value, unless the program has written one. */
int MPIDI_IB_RMA_apply_settings(void) {
    if (ib_rma_settings_check(MPIR_Process.rank == 0) != 0) {
        return MPIDI_IB_RMA_report_error();
    }
    for (int index = 0; index < ib_rma_setting_count(); index++) {
        const cvar_table_entry_t* cvar = cvar_of(index);
        char number[32];
        if (cvar->datatype == MPI_INT) {
            (void)snprintf(number, sizeof(number), "%d", values[index].number);
        } else {
            (void)snprintf(number, sizeof(number), "%llu", values[index].size);
        }
        if (ib_rma_setting_set(index, cvar->datatype == MPI_CHAR ? cvar->addr : number) != 0) {
            return MPIDI_IB_RMA_report_error();
        }
    }
    return MPI_SUCCESS;
}
