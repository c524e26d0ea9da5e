#include <algorithm>

#include "coll/packed.hpp"
#include "coll/patterns.hpp"

namespace ib_rma::coll {
namespace {

// An erroneous program may give an input that does not fit its output.
void pack_input(Team& team, Bytes packed) {
    if (team.input().size != packed.size()) [[unlikely]] {
        ib_rma_coll_check_size(&team.call(), team.input().size, packed.size());
        std::ranges::fill(packed, std::byte{});
    }
    pack(team.input().first(packed.size()), packed.data());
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
Schedule pass_on_input(Team& team, int to, int from, const Blocks& by_rank) {
    co_await team.start_send(to, bytes_of(team.input()));
    co_await team.start_receive(from, by_rank[from]);
    copy(bytes_of(team.input()), by_rank[team.rank()]);
    co_await team.wait();
}

}  // namespace

Schedule bruck_allgather(Team& team) {
    const Packed result(team, team.output());
    const Blocks by_rank(result.bytes(), team.size());
    const Blocks from_here(team.scratch(team.output().size), team.size());
    if (team.call().in_place) {
        result.load();
        copy(by_rank[team.rank()], from_here[0]);
    } else {
        pack_input(team, from_here[0]);
    }
    for (int64_t known = 1; known < team.size(); known *= 2) {
        const int64_t count = std::min(known, team.size() - known);
        co_await team.exchange(partner_at(team, -known), from_here.run(0, count),
                               partner_at(team, known), from_here.run(known, count));
    }
    for (int index = 0; index < team.size(); ++index) {
        copy(from_here[index], by_rank[partner_at(team, index)]);
    }
    result.store();
}

Schedule bruck_alltoall(Team& team) {
    // Block i has i places to go, and moves in the rounds of i's bits.
    const Blocks blocks(team.scratch(team.output().size), team.size());
    const Blocks moving(team.scratch(team.output().size), team.size());
    pack_input(team, moving.all());
    for (int index = 0; index < team.size(); ++index) {
        copy(moving[partner_at(team, index)], blocks[index]);
    }
    for (int64_t bit = 1; bit < team.size(); bit *= 2) {
        int64_t count = 0;
        for (int64_t index = bit; index < team.size(); index = (index + 1) | bit) {
            copy(blocks[index], moving[count++]);
        }
        co_await team.exchange(partner_at(team, bit), moving.run(0, count), partner_at(team, -bit),
                               moving.run(count, count));
        for (int64_t index = bit; index < team.size(); index = (index + 1) | bit) {
            copy(moving[count++], blocks[index]);
        }
    }
    const Packed result(team, team.output());
    const Blocks by_rank(result.bytes(), team.size());
    for (int index = 0; index < team.size(); ++index) {
        copy(blocks[index], by_rank[partner_at(team, -index)]);
    }
    result.store();
}

Schedule direct_alltoall(Team& team) {
    const Buffer& input = team.input();
    const size_t size = team.output().size;
    const bool needs_copy = team.call().in_place || input.layout != nullptr || input.size != size;
    const Blocks outgoing(needs_copy ? team.scratch(size) : bytes_of(input), team.size());
    if (needs_copy) {
        pack_input(team, outgoing.all());
    }
    const Packed result(team, team.output());
    const Blocks incoming(result.bytes(), team.size());

    // A batch's sends come first, since the receive of a small message holds the schedule up.
    for (int first = 1; first < team.size(); first += Team::kMostInFlight) {
        const int end = std::min(first + Team::kMostInFlight, team.size());
        for (int offset = first; offset < end; ++offset) {
            co_await team.start_send(team.neighbour(-offset), outgoing[team.neighbour(-offset)]);
        }
        for (int offset = first; offset < end; ++offset) {
            co_await team.start_receive(team.neighbour(offset), incoming[team.neighbour(offset)]);
        }
    }
    copy(outgoing[team.rank()], incoming[team.rank()]);
    co_await team.wait();
    result.store();
}

Schedule ring_allgather(Team& team) {
    const Blocks by_rank(bytes_of(team.output()), team.size());
    co_await pass_on_input(team, team.neighbour(1), team.neighbour(-1), by_rank);
    for (int step = 1; step < team.size() - 1; ++step) {
        co_await team.exchange(team.neighbour(1), by_rank[team.neighbour(-step)],
                               team.neighbour(-1), by_rank[team.neighbour(-step - 1)]);
    }
}

Schedule recursive_doubling_allgather(Team& team) {
    const Blocks by_rank(bytes_of(team.output()), team.size());
    co_await pass_on_input(team, team.rank() ^ 1, team.rank() ^ 1, by_rank);
    for (int known = 2; known < team.size(); known *= 2) {
        const int partner = team.rank() ^ known;
        co_await team.exchange(partner, by_rank.run(team.rank() & -known, known), partner,
                               by_rank.run(partner & -known, known));
    }
}

}  // namespace ib_rma::coll
