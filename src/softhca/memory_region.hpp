#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

#include "softhca/context.hpp"

namespace softhca {

class MemoryRegion : public ibv_mr {
public:
    MemoryRegion(ibv_pd* domain, void* start, size_t bytes, uint64_t iova, unsigned access);
    // On return no peer is touching the region.
    void close();
};

// Whether an adapter could pin these bytes of the calling process.
bool can_pin(uintptr_t start, size_t bytes, bool for_writing);

struct Translation {
    uint64_t address;   // in the region's process
    const char* fault;  // why access is denied, or null
};

// Checks an access to a window's regions. `access` holds remote rights exactly if the key is an
// rkey.
inline Translation translate(WindowTables& tables, uint32_t pd, uint32_t key, uint64_t iova,
                             uint64_t bytes, unsigned access) {
    const SharedRegion& region = tables.regions[key >> kKeyTagBits];
    const uint32_t lkey = region.lkey.load(std::memory_order_acquire);
    const bool remote = (access & ~IBV_ACCESS_LOCAL_WRITE) != 0;
    if (lkey == 0 || key != (remote ? lkey | kRemoteKeyBit : lkey)) {
        return {0, remote ? "the rkey names no region" : "the lkey names no region"};
    }
    if (region.pd != pd) {
        return {0, "the region is in another protection domain"};
    }
    if ((region.access & access) != access) {
        return {0, "the region was registered without the access right"};
    }
    if (iova < region.iova || bytes > region.length || iova - region.iova > region.length - bytes) {
        return {0, "the range is outside the region"};
    }
    return {region.address + (iova - region.iova), nullptr};
}

}  // namespace softhca
