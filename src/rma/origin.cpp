#include "rma/origin.hpp"

#include "base/error.hpp"
#include "rma/window.hpp"

namespace ib_rma::rma {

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
                 ~(kFrameAlignment - 1)),
      tasks(engine.clock()) {
    engine.handle<ReplyFrame, &Origin::on_reply>(*this);
    engine.keepalive().on_broken.emplace_back([this](Endpoint& broken) {
        request_queues.for_each([&](const ActiveMessageQueue& queue) {
            if (&queue.endpoint() == &broken && !queue.has_reply(queue.last)) {
                broken.throw_failure();
            }
        });
    });
    engine.keepalive().on_review.emplace_back([this] {
        request_queues.for_each([this](const ActiveMessageQueue& queue) {
            if (!queue.has_reply(queue.last) || this->engine.keepalive().is_idle()) {
                queue.endpoint().watch();
            }
        });
    });
}

Origin::~Origin() = default;

Window& Origin::create_window(const ib_rma_window_spec& spec, const ib_rma_window_host& host) {
    if (!batch_buffers) {
        constexpr uint32_t kBuffersPerSlab = 16;
        try {
            batch_buffers.emplace(fabric.adapter(), Batch::kBytes, kBuffersPerSlab);
        } catch (const Error&) {
            fabric.cache().flush();
            batch_buffers.emplace(fabric.adapter(), Batch::kBytes, kBuffersPerSlab);
        }
    }
    auto owner = std::make_unique<Window>(*this, spec, host);
    Window& window = *owner;
    windows_.emplace(&window, std::move(owner));
    return window;
}

void Origin::free_window(Window& window) {
    windows_.erase(&window);
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the target
void Origin::on_reply(Endpoint& from, const ReplyFrame& frame) {
    ActiveMessageQueue* queue = request_queues.find(frame.reply_to);
    if (queue == nullptr || &queue->endpoint() != &from || !queue->take_reply(payload_of(frame))) {
        from.reject("a reply that answers no RMA request");
    }
}

}  // namespace ib_rma::rma
