// What a rank waits for, in words, for one whose job hangs.
#pragma once

#include "coll/scheduler.hpp"
#include "rma/origin.hpp"

namespace ib_rma {

// One VCI's protocols. The two pointers to protocols may be null.
struct Protocols {
    const ib_rma_host& host;
    Engine& engine;
    const Sender& sender;
    Receiver& receiver;
    const coll::Scheduler* collectives;
    const rma::Origin* rma;
    const char* otherwise;  // what to say if none of them awaits anything
};

// Indented lines, or nothing. The caller has the engine.
std::string describe_waits(const Protocols& protocols);

}  // namespace ib_rma
