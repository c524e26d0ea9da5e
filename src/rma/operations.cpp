// The part of Target that chooses each operation's protocol, and keeps operations in order.
#include <algorithm>

#include "rma/target.hpp"

namespace ib_rma::rma {
namespace {

using Kind = Call::Kind;
using Protocol = Call::Protocol;

// A put up to this size waits for the message that ends an active-target epoch.
constexpr size_t kMostHeld = 1024;
// RDMA takes a work request for each block at the target. A CPU unpacks many small ones faster.
constexpr size_t kFewBlocks = 32;
constexpr size_t kLeastRdmaBlock = 256;
// A queue pair takes some 100 ns for a work request, in which a CPU copies about this much. That is
// the break-even where the target can fetch the data in one piece.
constexpr size_t kLeastRdmaBlockIfPulled = 1024;

constexpr size_t kWord = sizeof(uint64_t);

bool is_word(ib_rma_element element) {
    return element == IB_RMA_INT64 || element == IB_RMA_UINT64;
}

// Whether its words are either all aligned or all not.
bool is_evenly_aligned(const Layout& layout) {
    return layout.extent() % kWord == 0 && std::ranges::all_of(layout.runs(), [](const Run& run) {
               return (run.offset | run.stride) % kWord == 0;
           });
}

}  // namespace

void Target::become_busy() {
    if (!std::exchange(is_busy_, true)) {
        context_.busy.push_back(this);
    }
}

Batch* Target::batch_for(Kind kind, Block remote) {
    const bool fits = rdma_.batch() != nullptr && rdma_.batch()->accepts(remote);
    const RemoteRegion region = fits ? rdma_.batch()->region() : whole();
    if (remote.length > std::min(kMostCopied, rdma_.batch_bytes()) || region.is_pinned == 0 ||
        !region.contains(remote) || (kind == Kind::kPut && epoch() == Epoch::kActiveTarget)) {
        return nullptr;
    }
    if (may_overlap(remote.address, paths_before(kind)) &&
        (rdma_.is_long() || requests_.is_long() ||
         overlaps(Footprint(remote), paths_before(kind)))) {
        return nullptr;
    }
    Batch* batch = requests_.has_caught_up(true) ? rdma_.open_batch(remote.length) : nullptr;
    if (batch != nullptr) {
        become_busy();
        batch->aim_at(region);
    }
    return batch;
}

int Target::start(Call& call, int64_t displacement) {
    uintptr_t address = 0;
    if (!address_at(displacement, address)) {
        return IB_RMA_OUT_OF_RANGE;
    }
    call.remote.address += address;
    if (turn_ == next_turn_ && find_single_part(call) && call.part && issue(call)) [[likely]] {
        return result_of(call);
    }
    return tasks().start(finish(std::move(call)));
}

int Target::result_of(const Call& call) const {
    return call.part->protocol == Protocol::kMapped ? IB_RMA_HOST_COPIES : 0;
}

std::optional<RemoteRegion> Target::region_at(uint64_t address) {
    return context_.is_dynamic ? keys_.region_at(address) : whole();
}

// False while the target is being asked. Leaves the call without a part if it takes several.
bool Target::find_single_part(Call& call) {
    const Block span = call.remote.span();
    const std::optional<RemoteRegion> region = region_at(span.address);
    if (region && region->contains(span) &&
        (call.remote.layout == nullptr || !is_word(call.element) ||
         is_evenly_aligned(*call.remote.layout))) {
        call.part.emplace(*region, call.remote);
    }
    return region.has_value();
}

Task Target::finish(Call call) {
    const uint32_t turn = next_turn_++;
    co_await tasks().sleep();
    co_await tasks().until([&] { return turn == turn_ && (call.part || find_single_part(call)); });
    uint64_t error = 0;
    if (call.part) {
        co_await tasks().until([&] { return issue(call); });
    } else {
        error = co_await issue_block_by_block(call);
    }
    ++turn_;
    co_return error != 0 ? error : result_of(call);
}

// The first pass only checks, so that a call that is out of range does nothing.
Task Target::issue_block_by_block(Call& call) {
    const bool is_padded = call.element == IB_RMA_SHORT_INT;
    for (int pass = 0; pass < (is_padded ? 1 : 2); ++pass) {
        for (Cursor rest(call.remote); rest.remaining() != 0;) {
            Block block = rest.peek();
            std::optional<RemoteRegion> region;
            co_await tasks().until([&] { return (region = region_at(block.address)).has_value(); });
            block.length = std::min(block.length, region->begin + region->size - block.address);
            if (!region->contains({block.address, 1}) ||
                (!is_padded && block.length % call.element_size != 0)) {
                co_return IB_RMA_OUT_OF_RANGE;
            }
            if (pass != 0) {
                call.part.emplace(*region, Buffer{block.address, block.length});
                co_await tasks().until([&] { return issue(call); });
            }
            rest.advance(block.length);
        }
    }
    if (is_padded) {
        // Its blocks would cut elements in two. It is always served, and so needs no key.
        call.part.emplace(RemoteRegion{}, call.remote);
        co_await tasks().until([&] { return issue(call); });
    }
    co_return 0;
}

// Goes on with the call's part. True once all of it is on its way.
bool Target::issue(Call& call) {
    Call::Part& part = *call.part;
    become_busy();
    if (part.protocol == Protocol::kUndecided) {
        part.protocol = choose_protocol(call);
    }
    if (!part.is_admitted && !admit(call)) {
        return false;
    }
    part.is_admitted = true;
    switch (part.protocol) {
        case Protocol::kMapped:
            return true;
        case Protocol::kBatched:
            return call.is_read() ? rdma_.read(call) : rdma_.write(call);
        case Protocol::kZeroCopy:
            rdma_.move_in_place(call);
            return true;
        case Protocol::kAtomics:
            return rdma_.apply_atomics(call);
        default:
            return requests_.send(call, epoch() == Epoch::kActiveTarget && !call.results);
    }
}

Protocol Target::choose_protocol(Call& call) {
    Counters& counters = rdma_.counters();
    if (call.kind == Kind::kAccumulate) {
        if (suits_atomics(call)) {
            ++counters.rma_adapter_atomics;
            return Protocol::kAtomics;
        }
    } else if (locality_ == IB_RMA_MAPPED) {
        return Protocol::kMapped;
    } else if (suits_rdma(call)) {
        ++(call.is_read() ? counters.get_rdma : counters.put_rdma);
        return rdma_.lease(call) ? Protocol::kZeroCopy : Protocol::kBatched;
    }
    ++counters.rma_served;
    const bool is_pulled = requests_.lease(call);
    counters.rma_pulled += is_pulled ? 1 : 0;
    return is_pulled ? Protocol::kPulled : Protocol::kEager;
}

bool Target::suits_rdma(const Call& call) const {
    const Buffer& remote = call.part->remote;
    if (call.part->region.is_pinned == 0 ||
        (!call.is_read() && epoch() == Epoch::kActiveTarget && remote.size <= kMostHeld)) {
        return false;
    }
    const size_t block = remote.layout != nullptr ? remote.layout->mean_block() : remote.size;
    return remote.size <= kFewBlocks * block ||
           block >= (requests_.can_be_pulled(call) ? kLeastRdmaBlockIfPulled : kLeastRdmaBlock);
}

// An adapter's atomics exclude no CPU. So whenever origins can meet at a word, the answer may
// depend only on what they all have in common.
bool Target::suits_atomics(const Call& call) {
    constexpr uint32_t kNeeded = WindowDescriptor::kHasAtomics | WindowDescriptor::kWantsAtomics;
    const Buffer& remote = call.part->remote;
    if (!is_word(call.element) || epoch() == Epoch::kActiveTarget ||
        call.part->region.is_pinned == 0 || (context_.common_flags & kNeeded) != kNeeded ||
        remote.address % kWord != 0) {
        return false;
    }
    const bool is_one_step = Atomic::is_one_step(call.operation);
    if (epoch() != Epoch::kExclusive) {
        return is_one_step || (context_.common_flags & WindowDescriptor::kHasSameOperations) == 0;
    }
    // Alone at the target, an origin takes the faster way, but never both at once.
    return is_one_step && remote.size == kWord && requests_.is_idle() &&
           !overlaps(Footprint(remote), kBeforeAtomic);
}

// Whether the part may begin. No target can hold RDMA back until it has opened the epoch, and RDMA
// could overtake what the last fence left in its receive queue. An early pull would keep its bounce
// buffers from other origins.
bool Target::admit(Call& call) {
    Call::Part& part = *call.part;
    const Paths mask = call.is_ordered ? ~Paths{0} : 0;
    const auto follows = [&](Paths before_read, Paths before_write) {
        return is_in_order(part, (call.is_read() ? before_read : before_write) & mask);
    };
    if (part.protocol == Protocol::kZeroCopy && part.leases[0]->rails != nullptr &&
        part.remote.size >= context_.origin.fabric.rails().least_bytes()) {
        const std::optional<RailKeys> keys = keys_.rail_keys_of(part.region);
        if (!keys) {
            return false;
        }
        part.rail_keys = *keys;
    }
    switch (part.protocol) {
        case Protocol::kMapped:
            return follows(kBeforeSideRead, kBeforeWrite);
        case Protocol::kAtomics:
            return follows(kBeforeRead, kBeforeAtomic) && requests_.has_caught_up(true);
        case Protocol::kEager:
        case Protocol::kPulled:
            return (epoch() != Epoch::kExclusive || !is_word(call.element) ||
                    rdma_.drain(rdma_.last_atomic)) &&
                   follows(kBeforeServedRead, kBeforeServedWrite) &&
                   (part.protocol == Protocol::kEager || requests_.has_caught_up(false));
        default:
            if (part.rail_keys.count == 0) {
                return follows(kBeforeRead, kBeforeWrite) && requests_.has_caught_up(true);
            }
            // Only a write's own adapter keeps later work behind it on the way to memory.
            return follows(kBeforeSideRead, kBeforeWrite) && requests_.has_caught_up(true) &&
                   rdma_.drain_to_memory(part.remote.span().address);
    }
}

bool Target::overlaps(const Footprint& footprint, Paths paths) {
    return requests_.overlaps(footprint, paths) || rdma_.overlaps(footprint, paths);
}

// Whether no operation by one of these paths is pending on the part's bytes. Posts any that is.
bool Target::is_in_order(Call::Part& part, Paths paths) {
    const Footprint footprint(part.remote);
    if (!may_overlap(footprint.begin, paths)) {
        return true;
    }
    // A poll is likely to spare most of a long search.
    if (rdma_.is_long() || (requests_.is_long() && (paths & kServedWritePath) != 0 &&
                            !std::exchange(part.has_polled, true))) {
        rdma_.post();
        return false;
    }
    if (!overlaps(footprint, paths)) {
        return true;
    }
    rdma_.counters().rma_overlap_waits += std::exchange(part.has_met_overlap, true) ? 0 : 1;
    rdma_.post();
    requests_.post();
    return false;
}

}  // namespace ib_rma::rma
