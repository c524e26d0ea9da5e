// Algorithms work on contiguous bytes, so that ranks may describe them by different datatypes.
#pragma once

#include <array>
#include <memory>
#include <span>

#include "base/layout.hpp"
#include "coll/algorithms.hpp"

namespace ib_rma {

inline std::span<std::byte> bytes_of(const Buffer& contiguous) {
    return {to_pointer(contiguous.address), contiguous.size};
}

// Uninitialised memory, aligned for any type. That of a small collective is on the stack.
class Scratch {
public:
    explicit Scratch(size_t size) : size_(size) {  // NOLINT(*-member-init)
        if (size > small_.size()) {
            large_ = std::make_unique_for_overwrite<std::byte[]>(size);  // NOLINT(*-c-arrays)
        }
    }
    std::span<std::byte> bytes() { return {large_ ? large_.get() : small_.data(), size_}; }

private:
    alignas(std::max_align_t) std::array<std::byte, 3 * kSlotPayload> small_;
    std::unique_ptr<std::byte[]> large_;  // NOLINT(*-c-arrays)
    size_t size_;
};

// A buffer's own memory if it is contiguous, and else a copy.
class Packed {
public:
    explicit Packed(const Buffer& buffer)
        : buffer_(buffer), copy_(buffer.layout != nullptr ? buffer.size : 0) {}

    std::span<std::byte> bytes() {
        return buffer_.layout != nullptr ? copy_.bytes() : bytes_of(buffer_);
    }
    // From the buffer.
    std::span<std::byte> load() {
        if (buffer_.layout != nullptr) {
            pack(buffer_, copy_.bytes().data());
        }
        return bytes();
    }
    // To the buffer.
    void store() {
        if (buffer_.layout != nullptr) {
            unpack(copy_.bytes().data(), buffer_);
        }
    }

private:
    Buffer buffer_;
    Scratch copy_;
};

}  // namespace ib_rma
