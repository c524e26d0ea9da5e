#include "transport/verbs_datagram_port.hpp"

#include <cstring>
#include <numeric>
#include <utility>

#include "base/assert.hpp"
#include "verbs/words.hpp"

namespace ib_rma {
namespace {

constexpr uint32_t kQueueKey = 0x69627231;
constexpr uint32_t kSends = 64;
constexpr uint32_t kReceives = 256;
constexpr size_t kRouteHeader = sizeof(ibv_grh);
constexpr size_t kReceiveBytes = round_up(kRouteHeader + DatagramPort::kMaxDatagram, 64);
constexpr size_t kSendBytes = 192;  // three pages in all

}  // namespace

VerbsDatagramPort::VerbsDatagramPort(const Adapter& adapter, ibv_comp_channel* channel,
                                     AddressHandles& routes)
    : adapter_(adapter),
      cq_(adapter, kSends + kReceives, channel, arming_, has_event_),
      receives_(adapter, kReceives, kReceiveBytes),
      send_memory_(adapter, kSends * kSendBytes),
      routes_(routes),
      qp_(adapter
              .create_ud_qp({.send_cq = cq_.get(),
                             .recv_cq = cq_.get(),
                             .send_depth = kSends,
                             .recv_depth = kReceives},
                            kQueueKey)
              .qp),
      free_sends_(kSends) {
    std::iota(free_sends_.begin(), free_sends_.end(), 0);
    receives_.start(nullptr, qp_.get());
}

bool VerbsDatagramPort::send(const PortAddress& port, uint32_t qpn,
                             std::span<const std::byte> datagram) {
    IB_RMA_ASSERT(datagram.size() <= kSendBytes);
    if (free_sends_.empty()) {
        return false;
    }
    ibv_ah* route = routes_.to(port);
    const uint32_t slot = free_sends_.back();
    std::byte* place = send_memory_.data() + slot * kSendBytes;
    put_bytes(place, datagram);

    ibv_sge buffer{address_of(place), static_cast<uint32_t>(datagram.size()), send_memory_.lkey()};
    ibv_send_wr request{};
    request.wr_id = slot;
    request.sg_list = &buffer;
    request.num_sge = 1;
    request.opcode = IBV_WR_SEND;
    request.send_flags = IBV_SEND_SIGNALED;
    request.wr.ud = {route, qpn, kQueueKey};
    ibv_send_wr* refused = nullptr;
    if (const int error = ibv_post_send(qp_.get(), &request, &refused); error != 0) {
        fail(adapter_.describe(), " on ", host_name(),
             " refused a handshake packet: ", errno_text(error),
             ". Look for adapter faults in dmesg.");
    }
    free_sends_.pop_back();
    return true;
}

std::span<const std::byte> VerbsDatagramPort::receive() {
    for (;;) {
        if (lent_ != nullptr) {
            std::exchange(lent_, nullptr)->repost();
        }
        ibv_wc completion{};
        if (cq_.poll({&completion, 1}) == 0) {
            return {};
        }
        if (completion.status != IBV_WC_SUCCESS) {
            fail("the handshake queue pair on ", adapter_.describe(), " on ", host_name(),
                 " failed: ", status_text(completion.status),
                 ". Look for adapter faults in dmesg.");
        }
        if (completion.wr_id < kSends) {
            free_sends_.push_back(static_cast<uint32_t>(completion.wr_id));
            continue;
        }
        lent_ = &ReceiveQueue::Slot::of(completion.wr_id);
        if (completion.byte_len > kRouteHeader) {
            return {lent_->data() + kRouteHeader, completion.byte_len - kRouteHeader};
        }
    }
}

}  // namespace ib_rma
