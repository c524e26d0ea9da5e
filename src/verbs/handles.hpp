#pragma once

#include <infiniband/verbs.h>

#include <memory>

namespace ib_rma {

// A failure to destroy has no remedy: the kernel frees the object when the context closes.
template <auto Destroy>
struct VerbsDeleter {
    template <class Handle>
    void operator()(Handle* handle) const noexcept {
        Destroy(handle);
    }
};

using DeviceContext = std::unique_ptr<ibv_context, VerbsDeleter<ibv_close_device>>;
using ProtectionDomain = std::unique_ptr<ibv_pd, VerbsDeleter<ibv_dealloc_pd>>;
using CompletionChannel = std::unique_ptr<ibv_comp_channel, VerbsDeleter<ibv_destroy_comp_channel>>;
using CompletionQueue = std::unique_ptr<ibv_cq, VerbsDeleter<ibv_destroy_cq>>;
using SharedReceiveQueue = std::unique_ptr<ibv_srq, VerbsDeleter<ibv_destroy_srq>>;
using QueuePairHandle = std::unique_ptr<ibv_qp, VerbsDeleter<ibv_destroy_qp>>;
using MemoryRegion = std::unique_ptr<ibv_mr, VerbsDeleter<ibv_dereg_mr>>;
using AddressHandle = std::unique_ptr<ibv_ah, VerbsDeleter<ibv_destroy_ah>>;

// Queues that are made in `parent` take no lock, and on mlx5 have a doorbell register of their own.
struct ThreadDomain {
    // Not a VerbsDeleter: the function is inline, and so has no linkage.
    std::unique_ptr<ibv_td, int (*)(ibv_td*)> threads{nullptr, nullptr};
    ProtectionDomain parent;
};

}  // namespace ib_rma
