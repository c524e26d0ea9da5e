#include "rma/origin.hpp"

#include "base/error.hpp"
#include "rma/window.hpp"

namespace ib_rma::rma {

bool Packet::advance(Endpoint& endpoint) {
    std::byte* place = seal() ? endpoint.reserve(sizeof(RequestsFrame) + used) : nullptr;
    if (place != nullptr) {
        put_bytes(write_frame(place, frame()), payload());
        endpoint.commit();
    }
    return place != nullptr;
}

Origin::Origin(Fabric& fabric, Engine& engine, Server& server, const ZeroCopy& zero_copy,
               const Settings& settings)
    : fabric(fabric),
      engine(engine),
      server(server),
      zero_copy(zero_copy),
      pins_windows(settings.rma_pin_windows),
      uses_adapter_atomics(settings.rma_adapter_atomics),
      always_reads_back(settings.rma_read_back),
      most_bytes(std::min<uint32_t>(fabric.adapter().limits().max_msg_sz, UINT16_MAX) &
                 ~(kFrameAlignment - 1)) {
    engine.handle<ReplyFrame, &Origin::on_reply>(*this);
    engine.liveness().on_broken.emplace_back([this](Endpoint& broken) {
        targets.for_each([&](const Target& target) {
            if (&target.endpoint() == &broken && target.awaits_reply()) {
                broken.throw_failure();
            }
        });
    });
    engine.liveness().on_review.emplace_back([this] {
        targets.for_each([this](const Target& target) {
            if (target.awaits_reply() || this->engine.liveness().is_idle()) {
                target.endpoint().watch();
            }
        });
    });
}

Origin::~Origin() = default;

Window& Origin::create_window(const ib_rma_window_spec& spec, const ib_rma_window_host& host) {
    if (!chain_buffers) {
        constexpr uint32_t kBuffersPerSlab = 16;
        try {
            chain_buffers.emplace(fabric.adapter(), Chain::kBytes, kBuffersPerSlab);
        } catch (const Error&) {
            fabric.cache().flush();
            chain_buffers.emplace(fabric.adapter(), Chain::kBytes, kBuffersPerSlab);
        }
    }
    auto owner = std::make_unique<Window>(*this, spec, host);
    Window& window = *owner;
    windows_.emplace(&window, std::move(owner));
    return window;
}

void Origin::free_window(Window& window) {
    window.flush_all(false);
    windows_.erase(&window);
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the target
void Origin::on_reply(Endpoint& from, const ReplyFrame& frame) {
    Target* target = targets.find(frame.reply_to);
    if (target == nullptr || &target->endpoint() != &from ||
        !target->take_reply(payload_of(frame))) {
        from.reject("a reply that answers no RMA request");
    }
}

}  // namespace ib_rma::rma
