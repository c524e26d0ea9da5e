#include "rma/window.hpp"

#include <algorithm>

namespace ib_rma::rma {
namespace {

// Smaller regions are pinned at their first touch, which many never see. Pinning larger ones then
// would hold up the service thread.
constexpr size_t kLeastPinnedAtAttach = size_t{256} << 10;

// Calls visit(offset, size) for each part of an Exposure that travels.
template <class Visit>
void for_each_field(const ib_rma_window_spec& spec, Visit visit) {
    visit(0, offsetof(Exposure, displacement_unit));
    if (!spec.same_displacement_unit && !spec.is_dynamic) {
        visit(offsetof(Exposure, displacement_unit), sizeof(Exposure::displacement_unit));
    }
    if (!spec.same_size && !spec.is_dynamic) {
        visit(offsetof(Exposure, size), sizeof(Exposure::size));
    }
}

}  // namespace

Window::Window(Origin& origin, const ib_rma_window_spec& spec, const ib_rma_window_host& host)
    : targets_(spec.ranks),
      counters_(origin.engine.counters()),
      context_{origin, host, spec.rank, {}},
      spec_(spec),
      exposed_(origin.fabric.adapter(), origin.fabric.rails(), spec.ranks) {
    own_.address = address_of(spec.base);
    own_.size = spec.size;
    own_.most_bytes = origin.most_bytes;
    own_.displacement_unit = spec.displacement_unit;
    if (spec.node_gate != nullptr) {
        exposed_.gate = spec.node_gate;
    }
    if (spec.size != 0) {
        Exposed::Area area = make_area({own_.address, spec.size}, true);
        own_.rkey = area.reach.rkey;
        own_.flags |= area.reach.is_pinned != 0 ? Exposure::kIsPinned : 0;
        exposed_.add(std::move(area));
    }
    if (origin.server.atomics != Server::Atomics::kUnusable && !spec.no_locks) {
        lock_word_ = origin.server.take_word();
    }
    if (lock_word_.word != nullptr) {
        own_.lock_address = address_of(lock_word_.word);
        own_.lock_rkey = lock_word_.rkey;
        test_atomics();
    }
    own_.flags |= origin.server.atomics == Server::Atomics::kWorking ? Exposure::kHasAtomics : 0;
    own_.flags |=
        origin.uses_adapter_atomics && !spec.no_adapter_atomics ? Exposure::kWantsAtomics : 0;
    own_.flags |= spec.node_gate == nullptr || spec.keeps_node_gate ? Exposure::kKeepsGate : 0;
    own_.flags |= spec.same_operation ? Exposure::kHasSameOperations : 0;
    own_.flags |= origin.fabric.adapter().usable_adapters() > 1 ? Exposure::kNeedsReadBack : 0;
    // Last, so that under a low memlock limit the window itself is pinned first.
    if ((spec.is_dynamic || spec.size >= kLeastPulled) && origin.server.prepare_to_pull()) {
        own_.flags |= Exposure::kPulls;
    }
    publish();
}

Window::~Window() {
    origin().server.remove(own_.window);
    origin().server.give_back(lock_word_);
    targets_.clear();
}

// Some adapters return an atomic's old value in the other byte order.
void Window::test_atomics() {
    std::atomic<Server::Atomics>& verdict = origin().server.atomics;
    if (verdict != Server::Atomics::kUntested) {
        return;
    }
    constexpr uint64_t kPattern = 0x0102030405060708;
    Target self(context_, spec_.rank, own_);
    *lock_word_.word = kPattern;
    try {
        const bool works = self.add(-kPattern) == kPattern && self.add(0) == 0;
        verdict = works ? Server::Atomics::kWorking : Server::Atomics::kUnusable;
    } catch (...) {
        // The VCI is unusable now, and its queued work must not outlive `self`.
        origin().engine.abandon();
        throw;
    }
}

void Window::publish() {
    for_each_field(spec_, [this](size_t, size_t size) { exposure_size_ += size; });
    exposures_.resize(exposure_size_ * spec_.ranks);
    own_.window = origin().server.add(exposed_);
    std::byte* record = &exposures_[exposure_size_ * spec_.rank];
    for_each_field(spec_, [&](size_t offset, size_t size) {
        record = std::copy_n(reinterpret_cast<const std::byte*>(&own_) + offset, size, record);
    });
}

Exposure Window::exposure_of(int rank) const {
    Exposure exposure = own_;
    const std::byte* record = &exposures_[exposure_size_ * rank];
    for_each_field(spec_, [&](size_t offset, size_t size) {
        std::memcpy(reinterpret_cast<std::byte*>(&exposure) + offset, record, size);
        record += size;
    });
    return exposure;
}

void Window::open() {
    common_flags_ = own_.flags;
    for (int rank = 0; rank < spec_.ranks; ++rank) {
        common_flags_ &= exposure_of(rank).flags;
    }
}

void Window::set_same_operation(bool is_same) {
    common_flags_ &= ~Exposure::kHasSameOperations;
    common_flags_ |= is_same ? Exposure::kHasSameOperations : 0;
}

Target& Window::contact(int rank) {
    Exposure exposure = exposure_of(rank);
    if ((common_flags_ & Exposure::kHasAtomics) == 0) {
        exposure.lock_address = 0;
    }
    return *(targets_[rank] = std::make_unique<Target>(context_, rank, exposure));
}

Exposed::Area Window::make_area(Block memory, bool pin_now) const {
    Exposed::Area area;
    area.reach = {memory.address, memory.length};
    area.may_pin = origin().pins_windows;
    if (pin_now && area.may_pin) {
        exposed_.pin(area);
        if (!area.region && origin().fabric.cache().flush()) {
            area.may_pin = true;
            exposed_.pin(area);
        }
    }
    return area;
}

int Window::attach(Block memory) {
    if (memory.length == 0) {
        return 0;
    }
    Exposed::Area area = make_area(memory, memory.length >= kLeastPinnedAtAttach);
    const auto held = origin().fabric.service().lock();
    return exposed_.add(std::move(area)) ? 0 : IB_RMA_OVERLAP;
}

// A stale key would break its queue pair, so the region outlives every origin's memory of it.
void Window::detach(uint64_t address) {
    auto held = origin().fabric.service().lock();
    const Exposed::Area area = exposed_.remove(address);
    held.unlock();
    for (const int rank : area.origins) {
        target(rank).announce_detach(address);
    }
    for (const int rank : area.origins) {
        flush(rank, true);
    }
}

RemoteRegion Window::reach_at(Target& target, uint64_t address) {
    if (!spec_.is_dynamic) {
        return target.whole();
    }
    if (exposed_.has_detached.load(std::memory_order_acquire)) [[unlikely]] {
        const auto held = origin().fabric.service().lock();
        for (const auto& [rank, region] : exposed_.take_detached()) {
            if (targets_[rank] != nullptr) {
                targets_[rank]->forget_region(region);
            }
        }
    }
    return target.region_at(address);
}

}  // namespace ib_rma::rma
