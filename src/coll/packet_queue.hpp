#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "endpoint/frame.hpp"

namespace ib_rma::coll {

// Copies of packets, oldest first, in one array that is reused. Any change may move them.
class PacketQueue {
public:
    bool empty() const { return first_ == words_.size(); }

    void push_back(const FrameHeader& packet) {
        const size_t end = words_.size();
        words_.resize(end + words_of(packet));
        std::memcpy(&words_[end], &packet, packet.padded_length());
    }

    // The oldest packet that matches, if any.
    const FrameHeader* find(auto matches) const {
        for (size_t index = first_; index != words_.size(); index += words_of(at(index))) {
            if (matches(at(index))) {
                return &at(index);
            }
        }
        return nullptr;
    }

    void erase(const FrameHeader& packet) {
        const auto place =
            words_.begin() + (reinterpret_cast<const uint64_t*>(&packet) - words_.data());
        const auto words = static_cast<ptrdiff_t>(words_of(packet));
        // The older packets, which a search has just passed, close the gap.
        std::move_backward(words_.begin() + static_cast<ptrdiff_t>(first_), place, place + words);
        first_ += words;
        if (2 * first_ >= words_.size()) {
            words_.erase(words_.begin(), words_.begin() + static_cast<ptrdiff_t>(first_));
            first_ = 0;
        }
        if (words_.empty() && words_.capacity() > kMostIdleWords) {
            words_ = std::vector<uint64_t>();
        }
    }

private:
    static constexpr size_t kMostIdleWords = 4096;

    static size_t words_of(const FrameHeader& packet) {
        return packet.padded_length() / sizeof(uint64_t);
    }
    const FrameHeader& at(size_t index) const {
        return *reinterpret_cast<const FrameHeader*>(&words_[index]);
    }

    std::vector<uint64_t> words_;
    size_t first_ = 0;
};

}  // namespace ib_rma::coll
