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

}  // namespace ib_rma
