#pragma once

#include "transport/mlx5_transport.hpp"

namespace ib_rma {

// A DC initiator (DCI): a send queue like that of RC, whose every WQE also names its target. The
// adapter connects and disconnects by itself. The busiest peers have RC, so little here is inline.
class Mlx5DcInitiator final : public Mlx5QueuePair {
public:
    explicit Mlx5DcInitiator(Mlx5Interface& interface);

    void aim(const PortAddress& port, uint32_t dc_target, uint64_t key) override;
    void connect(const PortAddress& port, const QueuePairAddress& remote) override;
    bool places_in_order() const override { return false; }  // nothing arrives here
    int post_chain(std::span<const WorkRequest> chain, uint32_t sequence, bool signalled) override;

    template <class Next>
    int post(uint32_t count, uint32_t sequence, bool signalled, Next next) {
        for (uint32_t left = count - 1; left != 0; --left) {
            append_unsignalled(next());
        }
        return post_last(next(), sequence, signalled, count == 1);
    }
    int post_inline(Opcode opcode, std::span<const std::byte> data, RemoteAddress remote);

private:
    void append_unsignalled(const WorkRequest& work);
    int post_last(const WorkRequest& work, uint32_t sequence, bool signalled, bool is_alone);

    mlx5_wqe_av target_{};
};

}  // namespace ib_rma
