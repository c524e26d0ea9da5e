// The part of Window that chooses each operation's path.
#include <algorithm>

#include "rma/reduction.hpp"
#include "rma/window.hpp"

namespace ib_rma::rma {
namespace {

// A put up to this size waits for the message that ends an active-target epoch.
constexpr size_t kMostHeld = 1024;
// RDMA takes a work request for each block at the target. A CPU unpacks many small ones faster.
constexpr size_t kFewBlocks = 32;
constexpr size_t kLeastRdmaBlock = 256;
// A queue pair takes some 100 ns for a work request, in which a CPU copies about this much. That is
// the break-even where the target can fetch the data in one piece.
constexpr size_t kLeastRdmaBlockIfPulled = 1024;

constexpr size_t kWord = sizeof(uint64_t);

bool suits_rdma(const Target& target, const Action& action, const RemoteRegion& reach,
                const Buffer& remote) {
    if (reach.is_pinned == 0 || remote.layout == nullptr) {
        return reach.is_pinned != 0;
    }
    const size_t block = remote.layout->mean_block();
    return remote.size <= kFewBlocks * block ||
           block >=
               (target.can_be_pulled(action, remote) ? kLeastRdmaBlockIfPulled : kLeastRdmaBlock);
}

bool is_word(ib_rma_element element) {
    return element == IB_RMA_INT64 || element == IB_RMA_UINT64;
}

// Whether its words are either all aligned or all not.
bool is_evenly_aligned(const Layout& layout) {
    return layout.extent() % kWord == 0 && std::ranges::all_of(layout.runs(), [](const Run& run) {
               return (run.offset | run.stride) % kWord == 0;
           });
}

void use_adapter(Target& target, const RemoteRegion& reach, const Buffer& remote,
                 const Accumulation& accumulation) {
    const Action& action = accumulation.action;
    Atomic change{action.operation, action.element};
    if (action.operation == IB_RMA_COMPARE_AND_SWAP) {
        std::memcpy(&change.expected, action.compare, kWord);
    }
    for (Cursor cursor(remote); cursor.remaining() != 0; cursor.advance(kWord)) {
        if (action.operands != nullptr) {
            action.operands->cursor.gather(reinterpret_cast<std::byte*>(&change.operand), kWord);
        }
        std::byte* old = nullptr;
        if (action.results != nullptr) {
            old = to_pointer(action.results->cursor.peek().address);
            action.results->skip(kWord);
        }
        target.atomic({cursor.peek().address, reach.rkey}, change, old, accumulation.ordered);
    }
    target.end_operation();
}

}  // namespace

// False if some block is outside the window.
template <class Piece>
bool Window::for_each_block(Target& target, const Buffer& remote, Piece piece) {
    for (Cursor cursor(remote); cursor.remaining() != 0;) {
        const Block block = cursor.peek();
        const RemoteRegion reach = reach_at(target, block.address);
        if (!reach.contains({block.address, 1})) {
            return false;
        }
        const size_t length = std::min(block.length, reach.begin + reach.size - block.address);
        if (!piece(reach, Buffer{block.address, length})) {
            return false;
        }
        cursor.advance(length);
    }
    return true;
}

// Calls piece(target, reach, remote) for parts of the destination that each have one key, one
// alignment of their words, and whole elements.
template <class Piece>
int Window::access(const Destination& to, const Action& action, Piece piece) {
    Target* target = &this->target(to.rank);
    if (target->hold == Target::Hold::kNone && locks_ != 0) {
        return IB_RMA_NOT_LOCKED;
    }
    uintptr_t start = 0;
    if (!target->address_at(to.displacement, start)) {
        return IB_RMA_OUT_OF_RANGE;
    }
    Buffer remote = to.buffer;
    remote.address += start;
    const Block span = remote.span();
    const RemoteRegion reach = reach_at(*target, span.address);
    if (reach.contains(span) && (remote.layout == nullptr || !is_word(action.element) ||
                                 is_evenly_aligned(*remote.layout))) [[likely]] {
        piece(*target, reach, remote);
        return 0;
    }
    const bool is_padded = action.element == IB_RMA_SHORT_INT;
    if (!for_each_block(*target, remote, [&](const RemoteRegion&, const Buffer& block) {
            return is_padded || block.size % action.element_size == 0;
        })) {
        return IB_RMA_OUT_OF_RANGE;
    }
    if (is_padded) {
        // Its blocks would cut elements in two. It is always served, and so needs no key.
        piece(*target, RemoteRegion{}, remote);
        return 0;
    }
    for_each_block(*target, remote, [&](const RemoteRegion& part, const Buffer& block) {
        piece(*target, part, block);
        return true;
    });
    return 0;
}

int Window::put(const Buffer& local, const Destination& to) {
    Stream stream(local);
    const Action action{.operation = IB_RMA_REPLACE, .operands = &stream};
    return access(to, action, [&](Target& target, const RemoteRegion& reach, const Buffer& remote) {
        if (suits_rdma(target, action, reach, remote) &&
            !(is_active() && remote.size <= kMostHeld)) {
            ++counters_.put_rdma;
            target.write(reach, remote, stream);
        } else {
            ++counters_.rma_served;
            target.serve(action, remote, is_active(), true);
        }
    });
}

int Window::get(const Buffer& local, const Destination& from) {
    Stream stream(local);
    const Action action{.operation = IB_RMA_NO_OP, .results = &stream};
    return access(from, action,
                  [&](Target& target, const RemoteRegion& reach, const Buffer& remote) {
                      if (suits_rdma(target, action, reach, remote)) {
                          ++counters_.get_rdma;
                          target.read(reach, remote, stream);
                      } else {
                          ++counters_.rma_served;
                          target.serve(action, remote, false, true);
                      }
                  });
}

// An adapter's atomics exclude no CPU. So whenever origins can meet at a word, the answer may
// depend only on what they all have in common.
bool Window::suits_adapter(Target& target, const RemoteRegion& reach, const Buffer& remote,
                           const Accumulation& accumulation) const {
    constexpr uint32_t kNeeded = Exposure::kHasAtomics | Exposure::kWantsAtomics;
    if (!is_word(accumulation.action.element) || is_active() || reach.is_pinned == 0 ||
        (common_flags_ & kNeeded) != kNeeded || remote.address % kWord != 0) {
        return false;
    }
    const bool is_one_step = Atomic::is_one_step(accumulation.action.operation);
    if (target.hold != Target::Hold::kExclusive) {
        return is_one_step || (common_flags_ & Exposure::kHasSameOperations) == 0;
    }
    // Alone at the target, an origin takes the faster way, but never both at once.
    if (is_one_step && remote.size == kWord && target.serves_nothing()) {
        target.prepare_atomic();
        if (target.serves_nothing() && !target.overlaps_pending(Footprint(remote), kBeforeAtomic)) {
            return true;
        }
    }
    target.finish_atomics();
    return false;
}

int Window::accumulate(const Accumulation& accumulation, const Destination& to) {
    const Action& action = accumulation.action;
    if (!is_defined(action.operation, action.element) ||
        to.buffer.size % action.element_size != 0) {
        return IB_RMA_UNDEFINED_OPERATION;
    }
    return access(to, action, [&](Target& target, const RemoteRegion& reach, const Buffer& remote) {
        if (suits_adapter(target, reach, remote, accumulation)) {
            ++counters_.rma_adapter_atomics;
            use_adapter(target, reach, remote, accumulation);
        } else {
            ++counters_.rma_served;
            target.serve(action, remote, is_active() && action.results == nullptr,
                         accumulation.ordered);
        }
    });
}

int Window::admit(const Destination& to, bool is_put) {
    return access(to, {IB_RMA_NO_OP},
                  [is_put](Target& target, const RemoteRegion&, const Buffer& remote) {
                      target.follow(Footprint(remote), is_put ? kBeforeWrite : kBeforeSideRead);
                  });
}

void Window::notify(int rank, void* request) {
    if (targets_[rank] != nullptr) {
        targets_[rank]->notify(request);
    } else {
        context_.host.request_done(request);
    }
}

}  // namespace ib_rma::rma
