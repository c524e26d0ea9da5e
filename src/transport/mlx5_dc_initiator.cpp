#include "transport/mlx5_dc_initiator.hpp"

namespace ib_rma {

Mlx5DcInitiator::Mlx5DcInitiator(Mlx5Interface& interface)
    : Mlx5QueuePair(interface, interface.create_dci(), sizeof(mlx5_wqe_av)) {
    implementation_ = Implementation::kMlx5Dc;
}

void Mlx5DcInitiator::aim(const PortAddress& port, uint32_t dc_target, uint64_t key) {
    target_ = interface().address_vector_of(port);
    target_.dqp_dct |= htobe32(dc_target | MLX5_EXTENDED_UD_AV);
    target_.key.dc_key = htobe64(key);  // NOLINT(*-union-access)
}

void Mlx5DcInitiator::connect(const PortAddress& /*port*/, const QueuePairAddress& /*remote*/) {
    fail("a DC initiator is aimed, and not connected. Report this.");
}

int Mlx5DcInitiator::post_chain(std::span<const WorkRequest> chain, uint32_t sequence,
                                bool signalled) {
    for (const WorkRequest& work : chain.first(chain.size() - 1)) {
        append_unsignalled(work);
    }
    return post_last(chain.back(), sequence, signalled, chain.size() == 1);
}

int Mlx5DcInitiator::post_inline(Opcode opcode, std::span<const std::byte> data,
                                 RemoteAddress remote) {
    const Sge piece{address_of(data.data()), static_cast<uint32_t>(data.size()), 0};
    return post_last({opcode, true, {&piece, 1}, remote}, 0, false, true);
}

void Mlx5DcInitiator::append_unsignalled(const WorkRequest& work) {
    append(work, false, &target_);
}

int Mlx5DcInitiator::post_last(const WorkRequest& work, uint32_t sequence, bool signalled,
                               bool is_alone) {
    if (signalled) {
        remember(sequence);
    }
    const std::byte* wqe = next_wqe();
    ring(wqe, append(work, signalled, &target_), is_alone);
    return 0;
}

}  // namespace ib_rma
