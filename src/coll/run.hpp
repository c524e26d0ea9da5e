#pragma once

#include "coll/choice.hpp"
#include "coll/mailbox.hpp"

namespace ib_rma {

// Chooses the call's algorithm, and runs it unless it is the host's. Returns an IB_RMA_COLL_ value.
int run_collective(ib_rma_coll_call& call, const Choice& choice, Mailboxes& mailboxes,
                   Counters& counters);

}  // namespace ib_rma
