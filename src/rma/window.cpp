#include "rma/window.hpp"

#include <algorithm>

namespace ib_rma {

Window::Window(Fabric& fabric, const ZeroCopy& zero_copy, void* base, size_t size,
               uint32_t displacement_unit, int ranks)
    : fabric_(fabric), zero_copy_(zero_copy), exposures_(ranks) {
    if (size != 0) {
        memory_ = fabric.adapter().try_register_memory(base, size,
                                                       Access::kRemoteRead | Access::kRemoteWrite);
    }
    own_ = {address_of(base),
            size,
            memory_ ? memory_->rkey : 0,
            displacement_unit,
            memory_ ? 1U : 0U,
            fabric.adapter().usable_adapters() > 1 ? 1U : 0U};
}

bool Window::put(Connection& to, int rank, const Buffer& origin, int64_t displacement,
                 Buffer target) {
    if (!access(IBV_WR_RDMA_WRITE, to, rank, origin, displacement, target)) {
        return false;
    }
    ++to.counters().put_rdma;
    // A completion shows only that the target's adapter has the data. That will do if the news of
    // it must come in through the same adapter.
    const bool by_loopback = to.link().peer.key == fabric_.card().key;
    if ((exposures_[rank].needs_read_back != 0 || by_loopback) &&
        std::ranges::find(unconfirmed_, rank, &Unconfirmed::rank) == unconfirmed_.end()) {
        unconfirmed_.push_back({&to, rank});
    }
    return true;
}

bool Window::get(Connection& to, int rank, const Buffer& origin, int64_t displacement,
                 Buffer target) {
    const bool done = access(IBV_WR_RDMA_READ, to, rank, origin, displacement, target);
    to.counters().get_rdma += done ? 1 : 0;
    return done;
}

bool Window::access(ibv_wr_opcode opcode, Connection& to, int rank, const Buffer& origin,
                    int64_t displacement, Buffer target) {
    const Exposure& window = exposures_[rank];
    target = target.first(origin.size);
    target.address += window.address + displacement * window.displacement_unit;
    const Block span = target.span();
    if (window.is_reachable == 0 || target.size != origin.size || target.layout != nullptr ||
        span.address - window.address > window.size ||
        span.length > window.size - (span.address - window.address)) {
        return false;
    }
    const bool is_read = opcode == IBV_WR_RDMA_READ;
    SendBuffer* bounce = origin.size <= kLeastMaxFrame ? to.take_buffer() : nullptr;
    RegionLease region;
    if (bounce == nullptr) {
        region = zero_copy_.lease(origin, is_read ? Access::kLocalWrite : Access::kLocalRead);
        if (!region) {
            return false;
        }
    }
    Transaction& transaction = *pool_.get(*this);
    transaction.origin_layout = origin.layout;
    transaction.bounce = bounce;
    KeyedCursor local{Cursor(origin), region ? region->lkey : 0};
    transaction.region = std::move(region);
    if (bounce != nullptr) {
        local = {Cursor({address_of(bounce->data()), origin.size}), bounce->lkey()};
        if (is_read) {
            transaction.unpack_into = origin;
        } else {
            pack(origin, bounce->data());
        }
    }
    transaction.start(to, opcode, local, {Cursor(target), window.rkey});
    return true;
}

bool Window::try_flush(bool remote) {
    while (remote && !unconfirmed_.empty()) {
        const auto [to, rank] = unconfirmed_.back();
        SendBuffer* bounce = to->take_buffer();
        if (bounce == nullptr) {
            return false;
        }
        Transaction& transaction = *pool_.get(*this);
        transaction.bounce = bounce;
        transaction.start(*to, IBV_WR_RDMA_READ,
                          {Cursor({address_of(bounce->data()), 1}), bounce->lkey()},
                          {Cursor({exposures_[rank].address, 1}), exposures_[rank].rkey});
        unconfirmed_.pop_back();
    }
    return outstanding_ == 0;
}

void Window::Transaction::completed() {
    if (unpack_into.size != 0) {
        unpack(bounce->data(), unpack_into);
    }
    abandon();
}

void Window::Transaction::abandon() noexcept {
    if (bounce != nullptr) {
        bounce->release();
    }
    --window_.outstanding_;
    window_.pool_.put(this);
}

}  // namespace ib_rma
