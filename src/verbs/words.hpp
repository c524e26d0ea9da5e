#pragma once

#include <infiniband/verbs.h>

#include <string>

namespace ib_rma {

// The name of a completion status or an asynchronous event, with its likely causes if any are
// known.
std::string status_text(ibv_wc_status status);
std::string event_text(ibv_event_type event);

}  // namespace ib_rma
