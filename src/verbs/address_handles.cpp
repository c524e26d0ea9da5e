#include "verbs/address_handles.hpp"

namespace ib_rma {

ibv_ah* AddressHandles::to(const PortAddress& port) {
    std::unique_lock lock(mutex_);
    if (const auto known = handles_.find(port); known != handles_.end()) {
        return known->second.get();
    }
    lock.unlock();  // on RoCE the kernel may look for the peer for a second
    AddressHandle handle = adapter_.create_ah(port);
    lock.lock();
    return handles_.try_emplace(port, std::move(handle)).first->second.get();
}

}  // namespace ib_rma
