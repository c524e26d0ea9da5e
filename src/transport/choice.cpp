#include "transport/choice.hpp"

#include <dlfcn.h>

#include <numeric>
#include <thread>

#include "transport/mlx5_transport.hpp"
#include "verbs/words.hpp"

namespace ib_rma {
namespace {

using namespace std::chrono_literals;

// libibverbs has loaded libmlx5 if any adapter needs it, so this loads nothing.
Mlx5InitObject find_mlx5([[maybe_unused]] const Adapter& adapter) {
#ifndef IB_RMA_NO_DEVICE_BARRIERS
    if (void* library = dlopen("libmlx5.so.1", RTLD_LAZY | RTLD_NOLOAD)) {
        auto* is_supported =
            reinterpret_cast<decltype(&mlx5dv_is_supported)>(dlsym(library, "mlx5dv_is_supported"));
        void* init_object = dlvsym(library, "mlx5dv_init_obj", "MLX5_1.2");
        dlclose(library);
        if (is_supported != nullptr && is_supported(adapter.context()->device)) {
            return reinterpret_cast<Mlx5InitObject>(init_object);
        }
    }
#endif
    return nullptr;
}

// A queue pair that is connected to itself moves a pattern by each kind of work request and
// doorbell.
void test_loopback(const Adapter& adapter, Mlx5InitObject init_object) {
    constexpr uint32_t kShort = 24;
    constexpr uint32_t kLong = 160;
    constexpr uint32_t kSends = 2;
    constexpr auto kPatience = 5s;
    const PinnedBuffer memory(adapter, size_t{3} * kLong, Access::kAll);
    const auto part = [&](size_t index) { return std::span(memory.data() + index * kLong, kLong); };
    std::iota(reinterpret_cast<uint8_t*>(part(0).data()),
              reinterpret_cast<uint8_t*>(part(1).data()), 1);
    const auto local = [&](size_t index) {
        return Sge{address_of(part(index).data()), kLong, memory.lkey()};
    };
    const auto remote = [&](size_t index) {
        return RemoteAddress{address_of(part(index).data()), memory.rkey()};
    };

    Mlx5Interface interface(adapter,
                            {.receive_buffers = 2 * kSends,
                             .buffer_size = kLong,
                             .send_depth = 8,
                             .send_completions = 8,
                             .inline_limit = kLong,
                             .peer_timeout = 1s},
                            nullptr, init_object);
    Mlx5QueuePair qp(interface);
    qp.connect(adapter.address(), qp.address());
    const bool has_inline = qp.max_inline() >= kLong;
    const std::array pieces{local(0), local(2)};
    const WorkRequest write{Opcode::kWrite, has_inline, {pieces.data(), 1}, remote(1)};
    const std::array chain{WorkRequest{Opcode::kSend, false, {pieces.data(), 1}},
                           WorkRequest{Opcode::kRead, false, {&pieces[1], 1}, remote(1)}};
    qp.post_inline(Opcode::kSend, part(0).first(kShort), {});
    qp.post_chain({&write, 1}, 0, false);
    qp.post_chain(chain, 4, true);

    uint32_t received = 0;
    bool is_read = false;
    bool is_whole = true;
    // Turns, not time: a process that was stopped meanwhile must not give up.
    constexpr auto kPause = 50us;
    for (auto turns = kPatience / kPause; received != kSends || !is_read; --turns) {
        if (turns == 0) {
            fail("its self-test got no completion");
        }
        const bool any = interface.poll([&](const WorkCompletion& completion) {
            if (completion.status != 0) {
                fail("its self-test failed: ",
                     status_text(static_cast<ibv_wc_status>(completion.status)));
            }
            is_read |= !completion.is_receive;
            is_whole &= completion.is_receive
                            ? std::ranges::equal(completion.packet,
                                                 part(0).first(received++ == 0 ? kShort : kLong))
                            : completion.sequence == 4 && std::ranges::equal(part(2), part(0));
        });
        std::this_thread::sleep_for(any ? 0us : kPause);
    }
    if (!is_whole) {
        fail("its self-test delivered wrong data");
    }
}

// Verbs, with direct interfaces where they can be had.
class Mlx5Transport final : public VerbsTransport {
public:
    Mlx5Transport(const Adapter& adapter, Mlx5InitObject init_object, bool is_demanded)
        : VerbsTransport(adapter), init_object_(init_object), is_demanded_(is_demanded) {
        attempt([&] { test_loopback(adapter, init_object); });
    }

    std::unique_ptr<Interface> open_interface(const InterfaceConfig& config) override {
        std::unique_ptr<Interface> interface;
        if (fallback_reason.empty()) {
            attempt([&] {
                interface =
                    std::make_unique<Mlx5Interface>(adapter(), config, channel(), init_object_);
            });
        }
        return interface ? std::move(interface) : VerbsTransport::open_interface(config);
    }

private:
    template <class Step>
    void attempt(const Step& step) try {
        step();
    } catch (const Error& error) {
        fallback_reason = concat("the direct mlx5 path cannot be used on ", adapter().name(),
                                 " of ", host_name(), ": ", error.what());
        if (is_demanded_) {
            fail(fallback_reason, ". Unset MPIR_CVAR_CH4_IB_RMA_TRANSPORT to go on with verbs.");
        }
    }

    Mlx5InitObject init_object_;
    bool is_demanded_;
};

}  // namespace

std::unique_ptr<Transport> choose_transport(const Adapter& adapter, TransportChoice wish) {
    if (const Mlx5InitObject init_object =
            wish != TransportChoice::kVerbs ? find_mlx5(adapter) : nullptr) {
        return std::make_unique<Mlx5Transport>(adapter, init_object,
                                               wish == TransportChoice::kMlx5);
    }
    if (wish == TransportChoice::kMlx5) {
        fail("MPIR_CVAR_CH4_IB_RMA_TRANSPORT is mlx5, but ", adapter.name(), " of ", host_name(),
             " is no mlx5 adapter, or this processor is none of x86-64, aarch64 and POWER. Unset "
             "it to use verbs.");
    }
    return std::make_unique<VerbsTransport>(adapter);
}

}  // namespace ib_rma
