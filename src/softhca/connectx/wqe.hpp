#pragma once

#include <infiniband/mlx5dv.h>

#include <array>

#include "softhca/send_queue.hpp"

namespace softhca::connectx {

constexpr uint32_t kLargestWqe = 1024;

// The first 8 bytes of a WQE, which are also what rings a doorbell.
struct WqeHead {
    explicit WqeHead(uint64_t word);

    uint32_t blocks() const {
        return std::max(1U, (bytes + MLX5_SEND_WQE_BB - 1) / MLX5_SEND_WQE_BB);
    }

    uint8_t modifier;
    uint8_t opcode;
    uint16_t index;
    uint32_t qp_number;
    uint32_t bytes;
};

// A copy of one send work queue entry, in whole basic blocks.
class Wqe {
public:
    Wqe(const Mlx5Buffer& queue, uint16_t index);

    uint16_t index() const { return index_; }
    WqeHead head() const { return WqeHead(words_[0]); }
    std::span<const uint64_t> words() const {
        return {words_.data(), head().blocks() * size_t{MLX5_SEND_WQE_BB} / sizeof(uint64_t)};
    }

    // Adds the request to the queue; if the WQE is malformed, as one that fails in its turn. A read
    // or atomic of up to `bytes_in_cqe` returns its data in its completion.
    void decode(SendQueue& queue, const Connection& connection, Context& context,
                uint32_t bytes_in_cqe) const;

private:
    uint16_t index_;
    std::array<uint64_t, kLargestWqe / sizeof(uint64_t)> words_;
};

}  // namespace softhca::connectx
