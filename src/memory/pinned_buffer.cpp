#include "memory/pinned_buffer.hpp"

#include <sys/mman.h>

#include <cerrno>

#include "memory/pages.hpp"

namespace ib_rma {

PinnedBuffer::PinnedBuffer(const Adapter& adapter, size_t size, Access access) {
    if (size == 0) {
        return;
    }
    void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) {
        const int error = errno;
        fail("cannot allocate ", size, " bytes of communication buffers on host ", host_name(),
             ": ", errno_text(error), ". Check the host's free memory and ulimit -v");
    }
    const size_t rounded = AddressRange::of(pages, size).whole_pages().size();
    pages_ = {static_cast<std::byte*>(pages), Unmap{rounded}};
    // Spares fork() a copy of these pages, and keeps them from merging with a watched mapping.
    madvise(pages, rounded, MADV_DONTFORK);
    region_ = adapter.register_memory(pages, rounded, access);
}

// The registration must go before its pages do.
PinnedBuffer& PinnedBuffer::operator=(PinnedBuffer&& other) noexcept {
    region_ = std::move(other.region_);
    pages_ = std::move(other.pages_);
    return *this;
}

void PinnedBuffer::Unmap::operator()(std::byte* pages) const noexcept {
    munmap(pages, size);
}

}  // namespace ib_rma
