#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "verbs/adapter.hpp"

namespace ib_rma {

// Zeroed whole pages with a registration of their own.
class PinnedBuffer {
public:
    PinnedBuffer() = default;
    // Throws Error if the memory cannot be had or pinned.
    PinnedBuffer(const Adapter& adapter, size_t size, Access access = Access::kLocalWrite);
    PinnedBuffer(PinnedBuffer&&) noexcept = default;
    PinnedBuffer& operator=(PinnedBuffer&& other) noexcept;
    ~PinnedBuffer() = default;

    explicit operator bool() const { return pages_ != nullptr; }
    std::byte* data() const { return pages_.get(); }
    size_t size() const { return pages_ ? pages_.get_deleter().size : 0; }
    uint32_t lkey() const { return region_->lkey; }
    uint32_t rkey() const { return region_->rkey; }

private:
    struct Unmap {
        size_t size;
        void operator()(std::byte* pages) const noexcept;
    };

    std::unique_ptr<std::byte, Unmap> pages_;
    MemoryRegion region_;
};

}  // namespace ib_rma
