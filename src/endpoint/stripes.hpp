#pragma once

#include <memory>
#include <vector>

#include "endpoint/engine.hpp"
#include "endpoint/transfer.hpp"
#include "memory/object_pool.hpp"

namespace ib_rma {

// A VCI's engines on the further adapters, and the parts of its transfers that they move. They
// carry nothing but RDMA, and are polled only while they have some.
class Stripes {
public:
    Stripes(Engine& first, std::span<const std::unique_ptr<Transport>> further, size_t least_bytes);

    // Starts parts from the end of `whole`, and returns how many of its bytes are left.
    size_t share_out(Transfer& whole, const RailKeys& local, const RailKeys& remote);
    bool poll();
    void abandon() noexcept;

private:
    // Where a part goes: an endpoint, the keys on its adapters, and a byte to read back into.
    struct Route {
        Endpoint* endpoint;
        uint32_t lkey;
        uint32_t rkey;
        const PinnedBuffer* scratch;
    };

    // A write counts only once it is visible, since the peer hears of it through another adapter.
    class Stripe final : public Transfer {
    public:
        Stripe(Stripes& owner, Transfer& whole, size_t offset, size_t length);
        void take(const Route& route);

    private:
        void finished() override;
        void failed() override;
        void dropped() noexcept override;
        Transfer& release() noexcept;

        Stripes& owner_;
        Transfer& whole_;
        Buffer local_;
        Buffer remote_;
        Route route_{};
        bool must_read_back_ = false;
    };

    Engine& first_;
    size_t least_bytes_;
    std::vector<std::unique_ptr<Engine>> engines_;
    std::vector<PinnedBuffer> scratch_;  // on the first adapter, and then on each further one
    ObjectPool<Stripe> pool_;
};

}  // namespace ib_rma
