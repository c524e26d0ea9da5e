#pragma once

#include <algorithm>
#include <boost/smart_ptr/intrusive_ptr.hpp>
#include <boost/smart_ptr/intrusive_ref_counter.hpp>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/bytes.hpp"

namespace ib_rma {

// `count` blocks of `length` bytes, `stride` apart. Peers read arrays of these.
struct Run {
    int64_t offset;
    uint64_t length;
    uint64_t count;
    int64_t stride;
};

// Where the bytes of one element of a derived datatype lie, in the order they are sent.
// The core walks this by itself, so it can stop at any byte and needs no host to do so.
class Layout : public boost::intrusive_ref_counter<Layout> {
public:
    explicit Layout(int64_t extent) : extent_(extent) {}

    void append(int64_t offset, uint64_t length);
    void finish();  // after the last append

    std::span<const Run> runs() const { return runs_; }
    int64_t extent() const { return extent_; }
    uint64_t size() const { return size_; }
    uint64_t mean_block() const { return size_ / std::max<uint64_t>(blocks_, 1); }
    int64_t low() const { return low_; }
    int64_t high() const { return high_; }

private:
    void close_block();

    std::vector<Run> runs_;
    int64_t extent_;
    uint64_t size_ = 0;
    uint64_t blocks_ = 0;
    int64_t low_ = INT64_MAX;
    int64_t high_ = INT64_MIN;
    int64_t open_offset_ = 0;
    uint64_t open_length_ = 0;
};

using LayoutRef = boost::intrusive_ptr<const Layout>;

struct Block {
    uintptr_t address;
    size_t length;
};

// `size` bytes of data: contiguous at `address`, or else elements of `layout` counted from there.
struct Buffer {
    uintptr_t address = 0;
    size_t size = 0;
    const Layout* layout = nullptr;

    Buffer first(size_t bytes) const { return {address, std::min(bytes, size), layout}; }
    // From the lowest byte to the highest, gaps included.
    Block span() const;
};

// Walks a buffer from its first byte to its last. Whoever owns it keeps the runs alive.
class Cursor {
public:
    Cursor() = default;
    Cursor(uintptr_t address, size_t size, std::span<const Run> runs, int64_t extent);
    explicit Cursor(const Buffer& buffer)
        : Cursor(buffer.address, buffer.size,
                 buffer.layout != nullptr ? buffer.layout->runs() : std::span<const Run>(),
                 buffer.layout != nullptr ? buffer.layout->extent() : 0) {}

    size_t remaining() const { return remaining_; }
    // The contiguous bytes at the cursor.
    Block peek() const { return {position_, std::min(left_in_block_, remaining_)}; }
    // Passes at most peek().length bytes.
    void advance(size_t bytes) {
        position_ += bytes;
        left_in_block_ -= bytes;
        remaining_ -= bytes;
        if (left_in_block_ == 0 && remaining_ != 0) {
            next_block();
        }
    }

    // At the start of a block: if its run has this stride, passes up to `most` whole blocks but
    // stays at a whole one of the run. Returns how many it passed.
    size_t pass_blocks(int64_t stride, size_t most);

    // Each moves `bytes`, at most remaining().
    void gather(std::byte* packed, size_t bytes);
    void scatter(const std::byte* packed, size_t bytes);

private:
    void next_block();
    void enter_block();
    template <class Copy>
    void walk(size_t bytes, Copy copy);

    uintptr_t position_ = 0;
    size_t left_in_block_ = 0;
    size_t remaining_ = 0;
    uintptr_t element_ = 0;
    int64_t extent_ = 0;
    std::span<const Run> runs_;
    size_t run_ = 0;
    uint64_t block_ = 0;
};

inline void pack(const Buffer& buffer, std::byte* packed) {
    if (buffer.layout == nullptr) [[likely]] {
        copy_bytes(packed, to_pointer(buffer.address), buffer.size);
    } else {
        Cursor(buffer).gather(packed, buffer.size);
    }
}

inline void unpack(const std::byte* packed, const Buffer& buffer) {
    if (buffer.layout == nullptr) [[likely]] {
        copy_bytes(to_pointer(buffer.address), packed, buffer.size);
    } else {
        Cursor(buffer).scatter(packed, buffer.size);
    }
}

}  // namespace ib_rma
