#include "endpoint/disconnect.hpp"

namespace ib_rma {
namespace {

// All at once, so that the time limits of dead peers do not add up.
void flush(Fabric& fabric, std::vector<Endpoint*> endpoints) {
    using namespace std::chrono_literals;
    while (std::erase_if(endpoints, std::mem_fn(&Endpoint::flush)), !endpoints.empty()) {
        fabric.poll_all(10us);
    }
}

}  // namespace

std::vector<Endpoint*> endpoints_to_close(Fabric& fabric, const ConnectionTest& concerns) {
    std::vector<Endpoint*> endpoints;
    for (int vci = 0; vci < fabric.vcis(); ++vci) {
        for (const auto& endpoint : fabric.engine(vci).endpoints()) {
            // Freeing its windows has completed all RMA.
            const Connection& connection = endpoint->connection();
            if (connection.remote_vci != kServiceVci && endpoint->was_used() &&
                concerns(connection)) {
                endpoints.push_back(endpoint.get());
            }
        }
    }
    return endpoints;
}

void say_goodbye(Fabric& fabric, const ConnectionTest& concerns) {
    // A peer that has only just made contact is known from its first frame.
    for (int vci = 0; vci < fabric.vcis(); ++vci) {
        fabric.engine(vci).poll_all_arrived();
    }
    const std::vector<Endpoint*> endpoints = endpoints_to_close(fabric, concerns);
    // A goodbye ends all of a peer's endpoints, so it must overtake nothing on any of them.
    flush(fabric, endpoints);
    for (Endpoint* endpoint : endpoints) {
        endpoint->send_frame(GoodbyeFrame{});
        endpoint->flush();  // at once, since the peer may close when it has read that
    }
    flush(fabric, endpoints);
}

}  // namespace ib_rma
