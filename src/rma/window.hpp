#pragma once

#include <cstdint>
#include <vector>

#include "memory/object_pool.hpp"
#include "transport/fabric.hpp"
#include "transport/transfer.hpp"
#include "transport/zero_copy.hpp"

namespace ib_rma {

// What each rank of a window tells the others.
struct Exposure {
    uint64_t address;
    uint64_t size;
    uint32_t rkey;
    uint32_t displacement_unit;
    uint32_t is_reachable;     // false if the memory could not be pinned
    uint32_t needs_read_back;  // its node has several adapters
};

// Puts and gets by RDMA. They go to the target's service lane, where no message is ahead of them.
class Window {
public:
    Window(Fabric& fabric, const ZeroCopy& zero_copy, void* base, size_t size,
           uint32_t displacement_unit, int ranks);

    const Exposure& exposure() const { return own_; }
    // To be filled with every rank's exposure() before the first access.
    Exposure* exposures() { return exposures_.data(); }

    // False if RDMA cannot do it. `target` counts from the displacement.
    bool put(Connection& to, int rank, const Buffer& origin, int64_t displacement, Buffer target);
    bool get(Connection& to, int rank, const Buffer& origin, int64_t displacement, Buffer target);

    // Whether all that was started is complete at the origin and, if `remote`, in the targets'
    // memory.
    bool try_flush(bool remote);

private:
    class Transaction final : public Transfer {
    public:
        explicit Transaction(Window& window) : window_(window) { ++window.outstanding_; }
        void completed() override;
        void abandon() noexcept override;

        LayoutRef origin_layout;
        RegionLease region;
        SendBuffer* bounce = nullptr;
        Buffer unpack_into;

    private:
        Window& window_;
    };

    struct Unconfirmed {
        Connection* connection;
        int rank;
    };

    bool access(ibv_wr_opcode opcode, Connection& to, int rank, const Buffer& origin,
                int64_t displacement, Buffer target);

    Fabric& fabric_;
    const ZeroCopy& zero_copy_;
    MemoryRegion memory_;
    Exposure own_{};
    std::vector<Exposure> exposures_;
    ObjectPool<Transaction> pool_{8};
    size_t outstanding_ = 0;
    std::vector<Unconfirmed> unconfirmed_;  // written to, and not yet read back
};

}  // namespace ib_rma
