#pragma once

// The rules of ibv_modify_qp. Both functions throw a Refusal.

#include <infiniband/verbs.h>

#include "softhca/context.hpp"
#include "softhca/request.hpp"

namespace softhca {

// Checks that the transition exists, and that the mask has all it requires and nothing it forbids.
void check_transition(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to, int mask);

// Checks the attributes that the mask selects, and returns the connection with them applied.
Connection with_changes(const Context& context, Connection connection, const ibv_qp_attr& changes,
                        int mask);

}  // namespace softhca
