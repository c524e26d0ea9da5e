#include "transport/farewell.hpp"

#include <thread>

namespace ib_rma {
namespace {

// All at once, so that the time limits of dead peers do not add up.
void flush(Fabric& fabric, std::vector<Connection*> connections) {
    using namespace std::chrono_literals;
    while (std::erase_if(connections, std::mem_fn(&Connection::flush)), !connections.empty()) {
        if (!fabric.poll_all()) {
            std::this_thread::sleep_for(10us);
        }
    }
}

}  // namespace

void say_goodbye(Fabric& fabric, const std::function<bool(const Link&)>& concerns) {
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
    // A goodbye ends all of a peer's connections, so it must overtake nothing on any of them.
    flush(fabric, connections);
    for (Connection* connection : connections) {
        connection->send_frame(GoodbyeFrame{});
        connection->flush();  // at once, since the peer may close when it has read that
    }
    flush(fabric, connections);
}

}  // namespace ib_rma
