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

private:
    Bytes all_;
    size_t size_;
};

// The first round of an allgather.
void pass_on_input(Team& team, int to, int from, ConstBytes input, const Blocks& by_rank) {
    team.begin_round();
    const Team::Pending sending = team.start_send(to, input);
    const Team::Pending receiving = team.start_receive(from, by_rank[from]);
    copy(input, by_rank[team.rank()]);
    team.finish(receiving);
    team.finish(sending);
}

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
        team.exchange(partner_at(team, -known), from_here.run(0, count), partner_at(team, known),
                      from_here.run(known, count));
    }
    for (int index = 0; index < team.size(); ++index) {
        copy(from_here[index], by_rank[partner_at(team, index)]);
    }
    result.store();
}

void bruck_alltoall(Team& team, const Buffer& input, const Buffer& output) {
    Scratch all(output.size);
    Scratch in_transit(output.size);
    // Block i has i places to go, and moves in the rounds of i's bits.
    const Blocks blocks(all.bytes(), team.size());
    const Blocks moving(in_transit.bytes(), team.size());
    pack_checked(team, team.call().in_place ? output : input, moving.all());
    for (int index = 0; index < team.size(); ++index) {
        copy(moving[partner_at(team, index)], blocks[index]);
    }
    for (int64_t bit = 1; bit < team.size(); bit *= 2) {
        int64_t count = 0;
        for (int64_t index = bit; index < team.size(); index = (index + 1) | bit) {
            copy(blocks[index], moving[count++]);
        }
        team.exchange(partner_at(team, bit), moving.run(0, count), partner_at(team, -bit),
                      moving.run(count, count));
        for (int64_t index = bit; index < team.size(); index = (index + 1) | bit) {
            copy(moving[count++], blocks[index]);
        }
    }
    Packed result(output);
    const Blocks by_rank(result.bytes(), team.size());
    for (int index = 0; index < team.size(); ++index) {
        copy(blocks[index], by_rank[partner_at(team, -index)]);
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
    const Blocks outgoing(needs_copy ? copied.bytes() : bytes_of(input), team.size());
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

void ring_allgather(Team& team, const Buffer& input, const Buffer& output) {
    const Blocks by_rank(bytes_of(output), team.size());
    pass_on_input(team, team.neighbour(1), team.neighbour(-1), bytes_of(input), by_rank);
    for (int step = 1; step < team.size() - 1; ++step) {
        team.exchange(team.neighbour(1), by_rank[team.neighbour(-step)], team.neighbour(-1),
                      by_rank[team.neighbour(-step - 1)]);
    }
}

void recursive_doubling_allgather(Team& team, const Buffer& input, const Buffer& output) {
    const Blocks by_rank(bytes_of(output), team.size());
    pass_on_input(team, team.rank() ^ 1, team.rank() ^ 1, bytes_of(input), by_rank);
    for (int known = 2; known < team.size(); known *= 2) {
        const int partner = team.rank() ^ known;
        team.exchange(partner, by_rank.run(team.rank() & -known, known), partner,
                      by_rank.run(partner & -known, known));
    }
}

void scattered_alltoall(Team& team, const Buffer& input, const Buffer& output) {
    constexpr int kRanksAtOnce = 32;
    const Blocks outgoing(bytes_of(input), team.size());
    const Blocks incoming(bytes_of(output), team.size());
    struct Transfers {
        Team::Pending send;
        Team::Pending receive;
    };
    std::array<Transfers, kRanksAtOnce> window{};
    const auto finish = [&](const Transfers& transfers) {
        team.finish(transfers.receive);
        team.finish(transfers.send);
    };
    for (int offset = 1; offset < team.size(); ++offset) {
        const int to = team.neighbour(-offset);
        const int from = team.neighbour(offset);
        Transfers& oldest = window[offset % kRanksAtOnce];
        finish(oldest);
        oldest = {team.start_send(to, outgoing[to]), team.start_receive(from, incoming[from])};
    }
    copy(outgoing[team.rank()], incoming[team.rank()]);
    std::ranges::for_each(window, finish);
}

}  // namespace ib_rma
