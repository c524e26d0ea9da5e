#include "verbs/port_probe.hpp"

#include <chrono>
#include <thread>

#include "base/bytes.hpp"
#include "verbs/adapter.hpp"
#include "verbs/node_cache.hpp"

namespace ib_rma {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t kProbeKey = 0x69627270;
constexpr int kTries = 16;

struct ProbeEnd {
    explicit ProbeEnd(const PortChoice& port) : adapter(port) {}

    bool completes_within(std::chrono::microseconds patience) const {
        const auto deadline = std::chrono::steady_clock::now() + patience;
        ibv_wc completion{};
        int count = 0;
        while ((count = ibv_poll_cq(cq.get(), 1, &completion)) == 0 &&
               std::chrono::steady_clock::now() < deadline) {
            std::this_thread::sleep_for(20us);
        }
        return count == 1 && completion.status == IBV_WC_SUCCESS;
    }

    Adapter adapter;
    ibv_grh header{};  // all there is to an empty datagram
    MemoryRegion region = adapter.register_memory(&header, sizeof header, Access::kLocalWrite);
    CompletionQueue cq = adapter.create_cq(2);
    QueuePairHandle qp =
        adapter
            .create_ud_qp(
                {.send_cq = cq.get(), .recv_cq = cq.get(), .send_depth = 1, .recv_depth = 1},
                kProbeKey)
            .qp;
};

bool try_datagrams(const ProbeEnd& sender, const ProbeEnd& receiver) {
    ibv_sge buffer{address_of(&receiver.header), sizeof receiver.header, receiver.region->lkey};
    ibv_recv_wr receive{};
    receive.sg_list = &buffer;
    receive.num_sge = 1;
    if (ibv_recv_wr* refused = nullptr; ibv_post_recv(receiver.qp.get(), &receive, &refused) != 0) {
        return false;
    }
    // On another fabric the LID is a stranger's, whose port drops what bears a GID not its own.
    PortAddress destination = receiver.adapter.address();
    destination.flags |= PortAddress::kNeedsGlobalRoute;
    const AddressHandle route = sender.adapter.create_ah(destination);
    ibv_send_wr send{};
    send.opcode = IBV_WR_SEND;
    send.send_flags = IBV_SEND_SIGNALED;
    send.wr.ud = {route.get(), receiver.qp->qp_num, kProbeKey};
    for (int tries = 0; tries < kTries; ++tries) {
        ibv_send_wr* refused = nullptr;
        if (ibv_post_send(sender.qp.get(), &send, &refused) != 0 || !sender.completes_within(1s)) {
            return false;
        }
        if (receiver.completes_within(1ms)) {
            return true;
        }
    }
    return false;
}

std::string path_from(const PortChoice& end) {
    return concat(end.port.adapter_guid, " ", port_name(end.port), " ", end.gid.index, " ",
                  end.pkey_index, " ", int{end.service_level}, " ", int{end.traffic_class});
}

}  // namespace

bool datagram_arrives(const PortChoice& from, const PortChoice& to) {
    const auto probe = [&]() -> std::optional<std::string> {
        try {
            const ProbeEnd sender(from);
            const ProbeEnd receiver(to);
            return try_datagrams(sender, receiver) ? "arrives" : "is lost";
        } catch (const Error&) {
            return std::nullopt;
        }
    };
    return read_once_per_node(concat("datagram ", path_from(from), " to ", path_from(to)), probe) ==
           "arrives";
}

}  // namespace ib_rma
