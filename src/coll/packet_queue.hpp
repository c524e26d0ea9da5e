#pragma once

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

    const FrameHeader& front() const {
        return *reinterpret_cast<const FrameHeader*>(&words_[first_]);
    }

    void pop_front() {
        first_ += words_of(front());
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

    std::vector<uint64_t> words_;
    size_t first_ = 0;
};

}  // namespace ib_rma::coll
