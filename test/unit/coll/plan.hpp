// One collective call: what each rank gives, and what it must get.
#pragma once

#include <vector>

#include "coll/algorithms.hpp"

namespace ib_rma {

using Words = std::vector<uint64_t>;

enum class Form : uint8_t { kBlocking, kNonBlocking, kPersistent };

struct Plan {
    using enum Collective;

    Collective collective = kBarrier;
    std::optional<Algorithm> algorithm = Algorithm::kSlots;  // or else the core chooses
    size_t words = 0;                                        // in all, or in one block
    int root = 0;
    bool commutes = true;
    bool in_place = false;
    Form form = Form::kBlocking;
    bool is_variant = false;  // blocks that differ in size, or an exclusive scan
    uint64_t salt = 0;

    bool has_uneven_blocks() const {
        return is_variant && (collective == kAllgatherv || collective == kReduceScatter);
    }
    size_t block_words(int rank) const { return has_uneven_blocks() ? rank % 3 * words : words; }
    size_t words_before(int rank) const {
        return rank == 0 ? 0 : words_before(rank - 1) + block_words(rank - 1);
    }
    uint64_t word(int rank, size_t index) const {
        return ((salt + rank) * 0x9e3779b97f4a7c15 + index * 0x2545f4914f6cdd1d) | 1ULL << 32;
    }
    // Unless they commute, words are the maps x -> high * x + low, one applied after the other.
    uint64_t combine(uint64_t left, uint64_t right) const {
        const uint64_t factor = right >> 32;
        return commutes
                   ? left + right
                   : ((left >> 32) * factor) << 32 | static_cast<uint32_t>(left * factor + right);
    }

    Words input(int rank, int ranks) const {
        const bool has_all = collective == kAlltoall || collective == kReduceScatter ||
                             (collective == kScatter && rank == root);
        return given(rank, 0, has_all ? words_before(ranks) : block_words(rank));
    }
    // Empty where there is none.
    Words output(int rank, int ranks) const {
        switch (collective) {
            case kBcast:
                return given(root, 0, words);
            case kScatter:
                return given(root, rank * words, words);
            case kReduce:
            case kAllreduce:
                return reduced(collective == kAllreduce || rank == root ? ranks : 0, 0, words);
            case kScan:
                return reduced(is_variant ? rank : rank + 1, 0, words);
            case kReduceScatter:
                return reduced(ranks, words_before(rank), block_words(rank));
            default:
                Words all;
                for (int from = 0; from < ranks && (collective != kGather || rank == root);
                     ++from) {
                    const Words block =
                        given(from, collective == kAlltoall ? rank * words : 0, block_words(from));
                    all.insert(all.end(), block.begin(), block.end());
                }
                return all;
        }
    }

private:
    Words given(int rank, size_t first, size_t count) const {
        Words some(count);
        for (size_t index = 0; index < count; ++index) {
            some[index] = word(rank, first + index);
        }
        return some;
    }
    Words reduced(int ranks, size_t first, size_t count) const {
        Words sum = given(0, first, ranks != 0 ? count : 0);
        for (int rank = 1; rank < ranks; ++rank) {
            for (size_t index = 0; index < count; ++index) {
                sum[index] = combine(sum[index], word(rank, first + index));
            }
        }
        return sum;
    }
};

}  // namespace ib_rma
