/* Disturbs the link between the two guests of the beds `pair` and `lossy`. The launcher's
 * connections are spared, and the runner restores the link after each job. */
#pragma once

#include "check.h"

/* "down" takes this guest's port down, which the other guest sees only as silence. "loss 100"
 * drops every packet both ways while the ports stay up. "restore" undoes either. "forget" empties
 * the ARP caches. */
static inline void change_link(const char* change) {
    char command[100];
    CHECK(getenv("IB_RMA_TEST_LINK") != NULL);
    snprintf(command, sizeof command, "\"$IB_RMA_TEST_LINK\" %s", change);
    CHECK_EQ(system(command), 0);
}
