#include "transport/farewell.hpp"

namespace ib_rma {
namespace {

// All at once, so that the time limits of dead peers do not add up.
void flush(Fabric& fabric, std::vector<Connection*> connections) {
    using namespace std::chrono_literals;
    while (std::erase_if(connections, std::mem_fn(&Connection::flush)), !connections.empty()) {
        fabric.poll_all(10us);
    }
}

}  // namespace

std::vector<Connection*> connections_to_close(Fabric& fabric, const LinkTest& concerns) {
    std::vector<Connection*> connections;
    for (int lane = 0; lane < fabric.lanes(); ++lane) {
        for (const auto& connection : fabric.engine(lane).connections()) {
            // Freeing its windows has completed all RMA.
            const Link& link = connection->link();
            if (link.remote_lane != kServiceLane && connection->was_used() && concerns(link)) {
                connections.push_back(connection.get());
            }
        }
    }
    return connections;
}

void say_goodbye(Fabric& fabric, const LinkTest& concerns) {
    // A peer that has only just made contact is known from its first frame.
    for (int lane = 0; lane < fabric.lanes(); ++lane) {
        fabric.engine(lane).poll_all_arrived();
    }
    const std::vector<Connection*> connections = connections_to_close(fabric, concerns);
    // A goodbye ends all of a peer's connections, so it must overtake nothing on any of them.
    flush(fabric, connections);
    for (Connection* connection : connections) {
        connection->send_frame(GoodbyeFrame{});
        connection->flush();  // at once, since the peer may close when it has read that
    }
    flush(fabric, connections);
}

}  // namespace ib_rma
