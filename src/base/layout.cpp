#include "base/layout.hpp"

namespace ib_rma {

void Layout::append(int64_t offset, uint64_t length) {
    if (length == 0) {
        return;
    }
    if (offset != open_offset_ + static_cast<int64_t>(open_length_)) {
        close_block();
        open_offset_ = offset;
    }
    open_length_ += length;
}

void Layout::close_block() {
    const int64_t offset = open_offset_;
    const uint64_t length = open_length_;
    open_length_ = 0;
    if (length == 0) {
        return;
    }
    size_ += length;
    ++blocks_;
    low_ = std::min(low_, offset);
    high_ = std::max(high_, offset + static_cast<int64_t>(length));
    if (!runs_.empty() && runs_.back().length == length) {
        Run& last = runs_.back();
        if (last.count == 1) {
            last.stride = offset - last.offset;
        }
        if (offset == last.offset + static_cast<int64_t>(last.count) * last.stride) {
            ++last.count;
            return;
        }
    }
    runs_.push_back({offset, length, 1, 0});
}

void Layout::finish() {
    close_block();
    runs_.shrink_to_fit();
    if (runs_.size() != 1) {
        return;
    }
    // Where each element continues the run of the one before, an array of them is one run.
    Run& run = runs_.front();
    if (run.count == 1) {
        run.stride = extent_;
    }
    if (static_cast<int64_t>(run.count) * run.stride == extent_) {
        run.count = UINT64_MAX;
    }
}

Block Buffer::span() const {
    if (layout == nullptr || size == 0) {
        return {address, size};
    }
    const int64_t last = static_cast<int64_t>((size - 1) / layout->size()) * layout->extent();
    const int64_t low = layout->low() + std::min<int64_t>(last, 0);
    const int64_t high = layout->high() + std::max<int64_t>(last, 0);
    return {address + low, static_cast<size_t>(high - low)};
}

Cursor::Cursor(uintptr_t address, size_t size, std::span<const Run> runs, int64_t extent)
    : position_(address),
      left_in_block_(size),
      remaining_(size),
      element_(address),
      extent_(extent),
      runs_(runs) {
    if (!runs.empty()) {
        enter_block();
    }
}

void Cursor::enter_block() {
    const Run& run = runs_[run_];
    position_ = element_ + run.offset + block_ * run.stride;
    left_in_block_ = run.length;
}

void Cursor::next_block() {
    if (++block_ >= runs_[run_].count) {
        block_ = 0;
        if (++run_ == runs_.size()) {
            run_ = 0;
            element_ += extent_;
        }
    }
    enter_block();
}

size_t Cursor::pass_blocks(int64_t stride, size_t most) {
    if (runs_.empty() || runs_[run_].stride != stride || left_in_block_ != runs_[run_].length ||
        remaining_ < left_in_block_) {
        return 0;
    }
    const size_t blocks =
        std::min({most, runs_[run_].count - block_ - 1, remaining_ / left_in_block_ - 1});
    position_ += blocks * stride;
    block_ += blocks;
    remaining_ -= blocks * left_in_block_;
    return blocks;
}

template <class Copy>
void Cursor::walk(size_t bytes, Copy copy) {
    while (bytes != 0) {
        // All but the last of a run's whole blocks go in a loop with no bookkeeping.
        if (!runs_.empty() && bytes > 4 * left_in_block_) {
            const Run run = runs_[run_];
            uintptr_t position = position_;
            const size_t blocks = pass_blocks(run.stride, bytes / run.length);
            for (size_t i = 0; i < blocks; ++i, position += run.stride) {
                copy(to_pointer(position), run.length);
            }
            bytes -= blocks * run.length;
        }
        const size_t piece = std::min(bytes, left_in_block_);
        copy(to_pointer(position_), piece);
        advance(piece);
        bytes -= piece;
    }
}

void Cursor::gather(std::byte* packed, size_t bytes) {
    walk(bytes, [packed](const std::byte* block, size_t length) mutable {
        copy_bytes(packed, block, length);
        packed += length;
    });
}

void Cursor::scatter(const std::byte* packed, size_t bytes) {
    walk(bytes, [packed](std::byte* block, size_t length) mutable {
        copy_bytes(block, packed, length);
        packed += length;
    });
}

}  // namespace ib_rma
