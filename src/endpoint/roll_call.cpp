#include "endpoint/roll_call.hpp"

#include <algorithm>

#include "endpoint/engine.hpp"

namespace ib_rma {
namespace {

// A shorter stall is ordinary, and costs no packet.
constexpr int64_t kQuietLooks = 4;

}  // namespace

bool RollCall::awaits_completion(const Endpoint& endpoint) {
    return endpoint.signals_ != 0 && !endpoint.is_severed_ && endpoint.connection_.retries_for_ever;
}

bool RollCall::has_work() const {
    return look_at_ != INT64_MAX && std::ranges::any_of(engine_.endpoints_, [](const auto& each) {
               return awaits_completion(*each);
           });
}

void RollCall::look(int64_t now) {
    look_at_ = engine_.adapter().limits().is_soft_roce ? now + kInterval.count() : INT64_MAX;
    if (!has_work()) {
        stalls_.clear();
        return;
    }
    engine_.poll_all_arrived();
    stalls_.resize(engine_.endpoints_.size());
    for (size_t index = 0; index < stalls_.size(); ++index) {
        Endpoint& endpoint = *engine_.endpoints_[index];
        Stall& stall = stalls_[index];
        if (!awaits_completion(endpoint) || stall.completed != endpoint.completed_) {
            stall = {.completed = endpoint.completed_};
        } else if (++stall.looks > kQuietLooks) {
            ++engine_.counters().roll_calls;
            if (!endpoint.connection_.keepalive->probe()) {
                give_up(endpoint);
            }
        }
    }
}

// Its work fails once the adapter has flushed it.
void RollCall::give_up(Endpoint& endpoint) {
    const Connection& connection = endpoint.connection();
    engine_.connector_.lost_peers().add(
        {connection.peer, connection.rank,
         concat(endpoint.operation_at(static_cast<uint32_t>(endpoint.signalled_)),
                " failed on the connection from ", endpoint.describe(),
                ": the peer's adapter has not answered for ",
                engine_.connector_.config().peer_timeout.count(),
                " s (likely cause: the peer has died, or a link is down)."),
         false});
    endpoint.sever();
}

}  // namespace ib_rma
