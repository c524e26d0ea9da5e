#include "transport/verbs_transport.hpp"

#include "transport/verbs_datagram_port.hpp"
#include "verbs/words.hpp"

namespace ib_rma {
namespace {

// The others are either harmless or followed by a failed completion, which tells more. That
// includes IBV_EVENT_QP_FATAL, which some adapters raise when they give up on a peer.
bool is_fatal(ibv_event_type event) {
    return event == IBV_EVENT_CQ_ERR || event == IBV_EVENT_SRQ_ERR ||
           event == IBV_EVENT_DEVICE_FATAL;
}

}  // namespace

std::unique_ptr<Interface> VerbsTransport::open_interface(const InterfaceConfig& config) {
    return std::make_unique<VerbsInterface>(adapter(), config, channel());
}

std::unique_ptr<DatagramPort> VerbsTransport::open_datagram_port() {
    return std::make_unique<VerbsDatagramPort>(adapter(), channel(), routes_);
}

std::array<int, 2> VerbsTransport::event_descriptors() const {
    return {channel_->fd, adapter().context()->async_fd};
}

void VerbsTransport::take_events(int descriptor) {
    const bool is_asynchronous = descriptor == adapter().context()->async_fd;
    if (is_asynchronous) {
        for (ibv_async_event event{}; ibv_get_async_event(adapter().context(), &event) == 0;) {
            const ibv_event_type type = event.event_type;
            ibv_ack_async_event(&event);
            if (is_fatal(type)) {
                fail(adapter().describe(), " on ", host_name(), " reported: ", event_text(type));
            }
        }
    } else {
        ibv_cq* cq = nullptr;
        for (void* queue = nullptr; ibv_get_cq_event(channel(), &cq, &queue) == 0;) {
            static_cast<ArmableCq*>(queue)->take_event();
        }
    }
    // Any that are left would wake the thread for ever.
    if (const int error = errno; error != EAGAIN && error != EINTR) {
        fail("cannot read the ", is_asynchronous ? "asynchronous" : "completion", " events of ",
             adapter().describe(), " on ", host_name(), ": ", errno_text(error),
             ". Look for adapter faults in dmesg.");
    }
}

}  // namespace ib_rma
