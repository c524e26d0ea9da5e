#pragma once

#include <array>
#include <atomic>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "rma/frames.hpp"
#include "verbs/rails.hpp"

namespace ib_rma::rma {

// This rank's window as a target: its memory, and the handler of the active messages that reach it.
// All but the atomic members need the service's lock.
class LocalWindow {
public:
    // Gives back to the process's allowance what an area has taken of it.
    struct Refund {
        void operator()(std::atomic<size_t>* pinned) const noexcept { *pinned -= bytes; }
        size_t bytes;
    };
    // The memory of a window that is not dynamic, or a region that is attached to one that is.
    struct Area {
        RemoteRegion region;
        std::unique_ptr<std::atomic<size_t>, Refund> charge;
        MemoryRegion registration;
        std::unique_ptr<RailRegions> rails;  // from when an origin first asks for them
        bool may_pin = true;
        std::vector<int> origins;  // that have looked it up
    };
    struct Detached {
        int rank;
        uint64_t address;
    };

    LocalWindow(const Adapter& adapter, const Rails& rails, int ranks, uint64_t& gate);

    // Needs no lock while the area is the caller's alone.
    void pin(Area& area) const;
    // False if it overlaps another.
    bool add(Area area);
    // Empty if none begins there.
    Area remove(uint64_t address);

    // Applies a frame's records, and returns the bytes that they put in `reply`. Throws Error.
    size_t serve(uint32_t origin, std::span<const std::byte> records, std::span<std::byte> reply,
                 std::optional<std::span<const std::byte>> pulled_operands = {});

    // Whether they belong to an epoch that this rank has yet to open.
    bool is_early(std::span<const std::byte> records) const;

    bool take_post(int rank);
    std::vector<Detached> take_detached();

    uint64_t openings = 0;  // fences that told no other rank
    std::atomic<uint64_t> completes{0};
    std::atomic<uint64_t> fences{0};
    // By the parity of `fences`, since the other rank may be one ahead.
    std::array<std::atomic<bool>, 2> fence_followed_rdma{};
    std::atomic<bool> has_detached{false};

private:
    Area* area_at(uint64_t address);
    void carry_out(int origin, const Record& record, const std::byte* operands, std::byte* old);
    void access(int origin, const Record& record, const std::byte* operands, std::byte* old);
    RemoteRegion look_up(int origin, uint64_t address);
    RailKeys rail_keys_at(uint64_t address);

    const Adapter& adapter_;
    const Rails& rails_;
    int ranks_;
    size_t allowance_;  // of pinned bytes, for all of the process's windows
    std::map<uint64_t, Area> areas_;
    uint64_t lock_word_ = 0;  // for a window whose lock the adapter cannot keep
    uint64_t& gate_;
    std::unordered_map<int, uint32_t> posts_;
    std::vector<Detached> detached_;
};

}  // namespace ib_rma::rma
