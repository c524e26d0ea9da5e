#include "transport/choice.hpp"

#include <dlfcn.h>

#include <numeric>
#include <thread>

#include "transport/mlx5_dc_initiator.hpp"
#include "verbs/words.hpp"

namespace ib_rma {
namespace {

using namespace std::chrono_literals;

struct Mlx5Library {
    Mlx5InitObject init_object = nullptr;  // null if the adapter is of another kind
    Mlx5CreateQp create_qp = nullptr;
};

// libibverbs has loaded libmlx5 if any adapter needs it, so this loads nothing.
Mlx5Library find_mlx5([[maybe_unused]] const Adapter& adapter) {
#ifndef IB_RMA_NO_DEVICE_BARRIERS
    if (void* library = dlopen("libmlx5.so.1", RTLD_LAZY | RTLD_NOLOAD)) {
        auto* is_supported =
            reinterpret_cast<decltype(&mlx5dv_is_supported)>(dlsym(library, "mlx5dv_is_supported"));
        void* init_object = dlvsym(library, "mlx5dv_init_obj", "MLX5_1.2");
        void* create_qp = dlsym(library, "mlx5dv_create_qp");
        dlclose(library);
        if (is_supported != nullptr && is_supported(adapter.context()->device)) {
            return {reinterpret_cast<Mlx5InitObject>(init_object),
                    reinterpret_cast<Mlx5CreateQp>(create_qp)};
        }
    }
#endif
    return {};
}

constexpr uint32_t kLong = 160;
constexpr uint32_t kTrialSends = 2;
constexpr InterfaceConfig kSelfTest{.receive_buffers = 2 * kTrialSends,
                                    .buffer_size = kLong,
                                    .send_depth = 8,
                                    .send_completions = 8,
                                    .inline_limit = kLong,
                                    .peer_timeout = 1s,
                                    .dc_key = 0x6962'2d72'6d61'0001};

// A queue pair that leads back to its interface moves a pattern by each kind of work request and
// doorbell. Its packets must complete with the number `receiver`.
template <class Initiator>
void test_loopback(const PinnedBuffer& memory, Mlx5Interface& interface, Initiator& qp,
                   uint32_t receiver) {
    constexpr uint32_t kShort = 24;
    constexpr auto kPatience = 5s;
    const auto part = [&](size_t index) { return std::span(memory.data() + index * kLong, kLong); };
    std::iota(reinterpret_cast<uint8_t*>(part(0).data()),
              reinterpret_cast<uint8_t*>(part(1).data()), 1);
    std::ranges::fill(std::span(part(1).data(), size_t{2} * kLong), std::byte{});
    const auto local = [&](size_t index) {
        return Sge{address_of(part(index).data()), kLong, memory.lkey()};
    };
    const auto remote = [&](size_t index) {
        return RemoteAddress{address_of(part(index).data()), memory.rkey()};
    };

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
    for (auto turns = kPatience / kPause; received != kTrialSends || !is_read; --turns) {
        if (turns == 0) {
            fail("its self-test got no completion");
        }
        const bool any = interface.poll([&](const WorkCompletion& completion) {
            if (completion.status != 0) {
                fail("its self-test failed: ",
                     status_text(static_cast<ibv_wc_status>(completion.status)));
            }
            is_read |= !completion.is_receive;
            is_whole &= completion.qpn == (completion.is_receive ? receiver : qp.address().qpn);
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
    Mlx5Transport(const Adapter& adapter, Mlx5Library library, bool is_demanded, bool wants_dc)
        : VerbsTransport(adapter), library_(library), is_demanded_(is_demanded) {
        attempt([&] {
            const PinnedBuffer memory(adapter, size_t{3} * kLong, Access::kAll);
            Mlx5Interface interface(adapter, kSelfTest, nullptr, library.init_object);
            test_rc(memory, interface);
            has_dc_ = wants_dc && library.create_qp != nullptr && test_dc(memory, interface);
        });
    }

    bool has_dc() const override { return has_dc_; }

    std::unique_ptr<Interface> open_interface(const InterfaceConfig& config) override {
        std::unique_ptr<Mlx5Interface> direct;
        if (fallback_reason.empty()) {
            attempt([&] {
                direct = std::make_unique<Mlx5Interface>(adapter(), config, channel(),
                                                         library_.init_object);
            });
        }
        if (!direct) {
            return VerbsTransport::open_interface(config);
        }
        if (has_dc_ && config.dc_key != 0) {
            try {
                direct->open_dc(library_.create_qp, routes());
            } catch (const Error& error) {
                note_dc_failure(error);
            }
        }
        return direct;
    }

private:
    void test_rc(const PinnedBuffer& memory, Mlx5Interface& interface) const {
        Mlx5QueuePair qp(interface);
        qp.connect(adapter().address(), qp.address());
        test_loopback(memory, interface, qp, qp.address().qpn);
    }
    // Verbs has no query for DC. An adapter that refuses a target has none, and is not at fault.
    bool test_dc(const PinnedBuffer& memory, Mlx5Interface& interface) try {
        interface.open_dc(library_.create_qp, routes());
        Mlx5DcInitiator initiator(interface);
        initiator.aim(adapter().address(), interface.dc_target(), kSelfTest.dc_key);
        test_loopback(memory, interface, initiator, interface.dc_target());
        return true;
    } catch (const Error& error) {
        if (interface.dc_target() != 0 || dynamic_cast<const OutOfQueuePairs*>(&error) != nullptr) {
            note_dc_failure(error);
        }
        return false;
    }
    void note_dc_failure(const Error& error) {
        dc_failure = concat("DC cannot be used on ", adapter().name(), " of ", host_name(), ": ",
                            error.what());
    }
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

    Mlx5Library library_;
    bool is_demanded_;
    bool has_dc_ = false;
};

}  // namespace

std::unique_ptr<Transport> choose_transport(const Adapter& adapter, TransportChoice wish,
                                            bool wants_dc) {
    if (const Mlx5Library library =
            wish != TransportChoice::kVerbs ? find_mlx5(adapter) : Mlx5Library();
        library.init_object != nullptr) {
        return std::make_unique<Mlx5Transport>(adapter, library, wish == TransportChoice::kMlx5,
                                               wants_dc);
    }
    if (wish == TransportChoice::kMlx5) {
        fail("MPIR_CVAR_CH4_IB_RMA_TRANSPORT is mlx5, but ", adapter.name(), " of ", host_name(),
             " is no mlx5 adapter, or this processor is none of x86-64, aarch64 and POWER. Unset "
             "it to use verbs.");
    }
    return std::make_unique<VerbsTransport>(adapter);
}

}  // namespace ib_rma
