// Buffers that have a block for each rank.
#pragma once

#include <algorithm>

#include "coll/packed.hpp"
#include "p2p/stream.hpp"

namespace ib_rma::coll {

// An erroneous program may give an input that does not fit its output.
inline Step pack_checked(Team& team, const Buffer& input, Bytes packed) {
    if (input.size != packed.size()) [[unlikely]] {
        ib_rma_coll_check_size(&team.call(), input.size, packed.size());
        std::ranges::fill(packed, std::byte{});
    }
    return team.pack(input.first(packed.size()), packed);
}

// One rank's, where all are equal. It consists of whole elements.
inline Buffer block_of(const Team& team, const Buffer& all, int rank) {
    const size_t size = all.size / team.size();
    const uintptr_t extent =
        all.layout != nullptr ? size / all.layout->size() * all.layout->extent() : size;
    return {all.address + rank * extent, size, all.layout};
}

inline void copy(ConstBytes from, Bytes to) {
    copy_bytes(to.data(), from.data(), from.size());
}

// Contiguous and equal ones.
class Blocks {
public:
    Blocks(Bytes all, int64_t count) : all_(all), size_(all.size() / count) {}

    Bytes all() const { return all_; }
    Bytes run(int64_t first, int64_t count) const {
        return all_.subspan(first * size_, count * size_);
    }
    Bytes operator[](int64_t index) const { return run(index, 1); }

private:
    Bytes all_;
    size_t size_;
};

// Where each rank's starts in packed data: as the team's receives say, from `first` on round the
// circle, or else in equal parts.
class Offsets {
public:
    Offsets(Team& team, size_t total, int first = 0) : equal_(total / team.size()) {
        if (team.receives().empty()) {
            return;
        }
        starts_ = team.scratch_of<size_t>(team.size() + 1).data();
        starts_[0] = 0;
        for (int index = 0; index < team.size(); ++index) {
            starts_[index + 1] =
                starts_[index] + team.receives()[team.rank_from(first, index)].buffer.size;
        }
    }

    size_t operator[](int64_t index) const {
        return starts_ != nullptr ? starts_[index] : index * equal_;
    }
    Bytes run(Bytes all, int64_t first, int64_t end) const {
        return all.subspan((*this)[first], (*this)[end] - (*this)[first]);
    }

private:
    size_t equal_;
    size_t* starts_ = nullptr;
};

// A rank's block for itself, between any two datatypes.
inline Schedule copy_own_block(Team& team, Buffer from, Buffer to) {
    if (from.size > to.size) [[unlikely]] {
        ib_rma_coll_check_size(&team.call(), from.size, to.size);
    }
    const Buffer place = to.first(from.size);
    if (from.layout == nullptr) {
        co_await team.unpack(bytes_of(from), place);
        co_return;
    }
    const Packed packed(team, place);
    co_await team.pack(from.first(to.size), packed.bytes());
    co_await packed.store();
}

}  // namespace ib_rma::coll
