#include "rma/window.hpp"

#include <algorithm>

#include "rma/reduction.hpp"

namespace ib_rma::rma {
namespace {

using Descriptor = WindowDescriptor;

// Smaller regions are pinned at their first touch, which many never see. Pinning larger ones then
// would hold up the service thread.
constexpr size_t kLeastPinnedAtAttach = size_t{256} << 10;

// Calls visit(offset, size) for each part of a descriptor that travels.
template <class Visit>
void for_each_field(const ib_rma_window_spec& spec, Visit visit) {
    visit(0, offsetof(Descriptor, displacement_unit));
    if (!spec.same_displacement_unit && !spec.is_dynamic) {
        visit(offsetof(Descriptor, displacement_unit), sizeof(Descriptor::displacement_unit));
    }
    if (!spec.same_size && !spec.is_dynamic) {
        visit(offsetof(Descriptor, size), sizeof(Descriptor::size));
    }
}

}  // namespace

Window::Window(Origin& origin, const ib_rma_window_spec& spec, const ib_rma_window_host& host)
    : Locks(origin.tasks, spec.node_gate),
      context_{origin, host, spec.rank, spec.is_dynamic},
      targets_(spec.ranks),
      spec_(spec),
      local_(origin.fabric.adapter(), origin.fabric.rails(), spec.ranks, gate_word()) {
    handover = &origin.engine.handover();
    own_.address = address_of(spec.base);
    own_.size = spec.size;
    own_.most_bytes = origin.most_bytes;
    own_.displacement_unit = spec.displacement_unit;
    if (spec.size != 0) {
        LocalWindow::Area area = make_area({own_.address, spec.size}, true);
        own_.rkey = area.region.rkey;
        own_.flags |= area.region.is_pinned != 0 ? Descriptor::kIsPinned : 0;
        local_.add(std::move(area));
    }
    if (origin.server.atomics != Server::Atomics::kUnusable && !spec.no_locks) {
        lock_word_ = origin.server.take_word();
        own_.lock_address = address_of(lock_word_.word);
        own_.lock_rkey = lock_word_.rkey;
    }
    own_.flags |=
        origin.uses_adapter_atomics && !spec.no_adapter_atomics ? Descriptor::kWantsAtomics : 0;
    own_.flags |= spec.node_gate == nullptr || spec.keeps_node_gate ? Descriptor::kKeepsGate : 0;
    own_.flags |= spec.same_operation ? Descriptor::kHasSameOperations : 0;
    own_.flags |= origin.fabric.adapter().usable_adapters() > 1 ? Descriptor::kNeedsReadBack : 0;
    for_each_field(spec_, [this](size_t, size_t size) { descriptor_size_ += size; });
    descriptors_.resize(descriptor_size_ * spec_.ranks);
    own_.window = origin.server.add(local_);
}

Window::~Window() {
    origin().server.remove(own_.window);
    origin().server.give_back(lock_word_);
}

Task Window::describe() {
    Server& server = origin().server;
    // Some adapters return an atomic's old value in the other byte order.
    if (lock_word_.word != nullptr && server.atomics == Server::Atomics::kUntested) {
        constexpr uint64_t kPattern = 0x0102030405060708;
        *lock_word_.word = kPattern;
        Target& self = contact(spec_.rank, own_);
        const uint64_t first = co_await self.add_to_lock(-kPattern);
        const uint64_t second = co_await self.add_to_lock(0);
        server.atomics = first == kPattern && second == 0 ? Server::Atomics::kWorking
                                                          : Server::Atomics::kUnusable;
        targets_[spec_.rank].reset();
    }
    own_.flags |= server.atomics == Server::Atomics::kWorking ? Descriptor::kHasAtomics : 0;
    // Last, so that under a low memlock limit the window itself is pinned first.
    if ((spec_.is_dynamic || spec_.size >= kLeastPulled) && server.prepare_to_pull()) {
        own_.flags |= Descriptor::kPulls;
    }
    std::byte* record = &descriptors_[descriptor_size_ * spec_.rank];
    for_each_field(spec_, [&](size_t offset, size_t size) {
        record = std::copy_n(reinterpret_cast<const std::byte*>(&own_) + offset, size, record);
    });
    co_return 0;
}

Descriptor Window::descriptor_of(int rank) const {
    Descriptor descriptor = own_;
    const std::byte* record = &descriptors_[descriptor_size_ * rank];
    for_each_field(spec_, [&](size_t offset, size_t size) {
        std::memcpy(reinterpret_cast<std::byte*>(&descriptor) + offset, record, size);
        record += size;
    });
    descriptor.most_bytes = std::min(descriptor.most_bytes, own_.most_bytes);
    if ((context_.common_flags & Descriptor::kHasAtomics) == 0) {
        descriptor.lock_address = 0;
    }
    return descriptor;
}

void Window::open() {
    context_.common_flags = own_.flags;
    for (int rank = 0; rank < spec_.ranks; ++rank) {
        context_.common_flags &= descriptor_of(rank).flags;
    }
}

void Window::set_same_operation(bool is_same) {
    context_.common_flags &= ~Descriptor::kHasSameOperations;
    context_.common_flags |= is_same ? Descriptor::kHasSameOperations : 0;
}

Target& Window::contact(int rank, const Descriptor& descriptor) {
    ib_rma_locality locality = IB_RMA_REMOTE;
    auto* endpoint =
        reinterpret_cast<Endpoint*>(context_.host.connect(context_.host.context, rank, &locality));
    return *(targets_[rank] = std::make_unique<Target>(context_, *endpoint, locality, descriptor));
}

LocalWindow::Area Window::make_area(Block memory, bool pin_now) const {
    LocalWindow::Area area;
    area.region = {memory.address, memory.length};
    area.may_pin = origin().pins_windows;
    if (pin_now && area.may_pin) {
        local_.pin(area);
        if (!area.registration && origin().fabric.cache().flush()) {
            area.may_pin = true;
            local_.pin(area);
        }
    }
    return area;
}

int Window::attach(Block memory) {
    if (memory.length == 0) {
        return 0;
    }
    LocalWindow::Area area = make_area(memory, memory.length >= kLeastPinnedAtAttach);
    const auto held = origin().fabric.service().lock();
    return local_.add(std::move(area)) ? 0 : IB_RMA_OVERLAP;
}

// A stale key would break its queue pair, so the region outlives every origin's memory of it.
Task Window::detach(uint64_t address) {
    auto held = origin().fabric.service().lock();
    const LocalWindow::Area area = local_.remove(address);
    held.unlock();
    for (const int rank : area.origins) {
        target(rank).requests().ask(Request::kForget, address);
    }
    for (const int rank : area.origins) {
        co_await flush(rank, true);
    }
    co_return 0;
}

int Window::issue(Call& call, int rank, int64_t displacement) {
    if ((find(rank) != nullptr ? find(rank)->epoch() : context_.epoch) == Epoch::kNone) {
        return IB_RMA_NO_EPOCH;
    }
    if (call.remote.size == 0) {
        return 0;
    }
    if (call.kind == Call::Kind::kAccumulate &&
        (static_cast<unsigned>(call.operation) >= IB_RMA_OPERATIONS ||
         !is_defined(call.operation, call.element) || call.remote.size % call.element_size != 0)) {
        return IB_RMA_UNDEFINED_OPERATION;
    }
    if (local_.has_detached.load(std::memory_order_acquire)) [[unlikely]] {
        const auto held = origin().fabric.service().lock();
        for (const auto& [owner, region] : local_.take_detached()) {
            if (find(owner) != nullptr) {
                find(owner)->keys().forget(region);
            }
        }
    }
    return target(rank).start(call, displacement);
}

void Window::notify(int rank, void* request) {
    find(rank) != nullptr ? find(rank)->notify(request) : context_.host.request_done(request);
}

}  // namespace ib_rma::rma
