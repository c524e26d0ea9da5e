#include <algorithm>

#include "coll/packed.hpp"
#include "coll/patterns.hpp"

namespace ib_rma {
namespace {

// An erroneous program may give an input that does not fit its output.
void pack_checked(Team& team, const Buffer& input, Bytes packed) {
    if (input.size != packed.size()) [[unlikely]] {
        team.check_size(input.size, packed.size());
        std::ranges::fill(packed, std::byte{});
    }
    pack(input.first(packed.size()), packed.data());
}

void copy(ConstBytes from, Bytes to) {
    copy_bytes(to.data(), from.data(), from.size());
}

// Equal blocks, one for each rank.
class Blocks {
public:
    Blocks(Bytes all, int count) : all_(all), size_(all.size() / count) {}

    Bytes all() const { return all_; }
    Bytes run(int64_t first, int64_t count) const {
        return all_.subspan(first * size_, count * size_);
    }
    Bytes operator[](int64_t index) const { return run(index, 1); }
    // Makes this block the first.
    void rotate(int64_t index) const {
        std::rotate(all_.data(), all_.data() + index * size_, all_.data() + all_.size());
    }

private:
    Bytes all_;
    size_t size_;
};

}  // namespace

void bruck_allgather(Team& team, const Buffer& input, const Buffer& output) {
    Packed result(output);
    Scratch scratch(output.size);
    const Blocks by_rank(result.bytes(), team.size());
    const Blocks from_here(scratch.bytes(), team.size());
    if (team.call().in_place) {
        result.load();
        copy(by_rank[team.rank()], from_here[0]);
    } else {
        pack_checked(team, input, from_here[0]);
    }
    for (int64_t known = 1; known < team.size(); known *= 2) {
        const int64_t count = std::min(known, team.size() - known);
        team.exchange(team.neighbour(-known), from_here.run(0, count), team.neighbour(known),
                      from_here.run(known, count));
    }
    const int to_end = team.size() - team.rank();
    copy(from_here.run(0, to_end), by_rank.run(team.rank(), to_end));
    copy(from_here.run(to_end, team.rank()), by_rank.run(0, team.rank()));
    result.store();
}

void bruck_alltoall(Team& team, const Buffer& input, const Buffer& output) {
    Scratch all(output.size);
    Scratch in_transit(output.size);
    // Block i has i places to go, and moves in the rounds of i's bits.
    const Blocks blocks(all.bytes(), team.size());
    const Blocks moving(in_transit.bytes(), team.size());
    pack_checked(team, team.call().in_place ? output : input, blocks.all());
    blocks.rotate(team.rank());
    for (int64_t bit = 1; bit < team.size(); bit *= 2) {
        int64_t count = 0;
        for (int64_t index = bit; index < team.size(); index = (index + 1) | bit) {
            copy(blocks[index], moving[count++]);
        }
        team.exchange(team.neighbour(bit), moving.run(0, count), team.neighbour(-bit),
                      moving.run(count, count));
        for (int64_t index = bit; index < team.size(); index = (index + 1) | bit) {
            copy(moving[count++], blocks[index]);
        }
    }
    Packed result(output);
    const Blocks by_rank(result.bytes(), team.size());
    for (int index = 0; index < team.size(); ++index) {
        copy(blocks[index], by_rank[team.neighbour(-index)]);
    }
    result.store();
}

void direct_alltoall(Team& team, const Buffer& input, const Buffer& output) {
    const bool needs_copy =
        team.call().in_place || input.layout != nullptr || input.size != output.size;
    Scratch copied(needs_copy ? output.size : 0);
    if (needs_copy) {
        pack_checked(team, team.call().in_place ? output : input, copied.bytes());
    }
    Packed result(output);
    const Blocks outgoing(
        needs_copy ? copied.bytes() : Bytes(to_pointer(input.address), input.size), team.size());
    const Blocks incoming(result.bytes(), team.size());

    team.begin_round();
    std::array<Team::Pending, kMostDirectRanks> sends{};
    for (int offset = 1; offset < team.size(); ++offset) {
        sends[offset] = team.start_send(team.neighbour(offset), outgoing[team.neighbour(offset)]);
    }
    copy(outgoing[team.rank()], incoming[team.rank()]);
    for (int offset = 1; offset < team.size(); ++offset) {
        team.finish(team.start_receive(team.neighbour(-offset), incoming[team.neighbour(-offset)]));
    }
    for (const Team::Pending& send : sends) {
        team.finish(send);
    }
    result.store();
}

}  // namespace ib_rma
