/* Two ranks, of which one starts its side and leaves MPI, and the other does all of its own side
 * only after that. So whatever finishes is the service thread's doing. */
#pragma once

#include "absence.h"

enum { PRESENT = 0, ABSENT = 1 };

static inline void leave_until_partner_is_done(void) {
    recall_partner();
    stay_away();
}

static inline void await_partners_leaving(void) {
    stay_away();
}
