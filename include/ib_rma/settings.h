/* The tables of settings and counters, which exist whether or not an adapter is open. */
#ifndef IB_RMA_SETTINGS_H
#define IB_RMA_SETTINGS_H

#include "ib_rma/types.h"

/* NOLINTBEGIN(modernize-*): this is C */
typedef enum {
    IB_RMA_SETTING_NUMBER,
    IB_RMA_SETTING_SIZE,
    IB_RMA_SETTING_TEXT
} ib_rma_setting_kind;

typedef struct {
    const char* name;
    const char* description;
    ib_rma_setting_kind kind;
    int64_t number; /* the value of a number or a size */
    char text[511]; /* the value, as a user would write it */
} ib_rma_setting;

typedef enum { IB_RMA_MODE_NATIVE, IB_RMA_MODE_P2P, IB_RMA_MODE_AM } ib_rma_mode;
/* NOLINTEND(modernize-*) */

/* Sets all settings from the site's file and the environment. If one is refused, all keep their
 * defaults. */
IB_RMA_FUNCTION void ib_rma_settings_load(void);
/* Fails if that refused one. If it `warns`, it prints each name that was no setting's. */
IB_RMA_FUNCTION int ib_rma_settings_check(bool warns);
IB_RMA_FUNCTION int ib_rma_setting_count(void);
IB_RMA_FUNCTION int ib_rma_setting_get(int index, ib_rma_setting* setting);
IB_RMA_FUNCTION int ib_rma_setting_set(int index, const char* value);
IB_RMA_FUNCTION ib_rma_mode ib_rma_settings_mode(void);
IB_RMA_FUNCTION bool ib_rma_settings_allow_shortcuts(void);
IB_RMA_FUNCTION bool ib_rma_settings_ask_for_report(void);

IB_RMA_FUNCTION int ib_rma_counter_count(void);
IB_RMA_FUNCTION const char* ib_rma_counter_name(int index);
IB_RMA_FUNCTION const char* ib_rma_counter_description(int index);
/* `process` may be null. What closed processes counted is included. */
IB_RMA_FUNCTION uint64_t ib_rma_counter_read(ib_rma_process* process, int index);
/* Prints the counters to stderr, if the settings ask for it. */
IB_RMA_FUNCTION void ib_rma_counters_report(ib_rma_process* process, int rank);

#endif
