#include <algorithm>

#include "coll/blocks.hpp"
#include "coll/patterns.hpp"

namespace ib_rma::coll {
namespace {

[[gnu::always_inline]] inline Step load_own_block(Team& team, Bytes packed) {
    if (!team.in_place()) {
        return pack_checked(team, team.input(), packed);
    }
    const Buffer own = block_of(team, team.output(), team.rank());
    return own.address != address_of(packed.data()) ? team.pack(own, packed) : kNoStep;
}

// The first round of an allgather. It sends from the input if it can, and copies meanwhile.
Schedule pass_on_own_block(Team& team, int to, Bytes own, int from, Bytes incoming) {
    const Buffer& input = team.input();
    const bool is_plain = !team.in_place() && input.layout == nullptr && input.size == own.size();
    co_await team.start_receive(from, incoming);
    if (is_plain) {
        co_await team.start_send(to, bytes_of(input));
    }
    co_await load_own_block(team, own);
    co_await team.send(is_plain ? Team::kNobody : to, own);
}

}  // namespace

Schedule bruck_allgather(Team& team) {
    const Packed result(team, team.output());
    const Blocks by_rank(result.bytes(), team.size());
    const Blocks from_here(team.scratch(team.output().size), team.size());
    co_await load_own_block(team, from_here[0]);
    for (int64_t known = 1; known < team.size(); known *= 2) {
        const int64_t count = std::min(known, team.size() - known);
        co_await team.exchange(partner_at(team, -known), from_here.run(0, count),
                               partner_at(team, known), from_here.run(known, count));
    }
    for (int index = 0; index < team.size(); ++index) {
        copy(from_here[index], by_rank[partner_at(team, index)]);
    }
    co_await result.store();
}

Schedule bruck_alltoall(Team& team) {
    // Block i has i places to go, and moves in the rounds of i's bits.
    const Blocks blocks(team.scratch(team.output().size), team.size());
    const Blocks moving(team.scratch(team.output().size), team.size());
    co_await pack_checked(team, team.input(), moving.all());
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
    co_await result.store();
}

Schedule direct_alltoall(Team& team) {
    const Buffer& input = team.input();
    const size_t size = team.output().size;
    const bool needs_copy = team.in_place() || input.layout != nullptr || input.size != size;
    const Blocks outgoing(needs_copy ? team.scratch(size) : bytes_of(input), team.size());
    if (needs_copy) {
        co_await pack_checked(team, input, outgoing.all());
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
    co_await team.copy(outgoing[team.rank()], incoming[team.rank()]);
    co_await team.wait();
    co_await result.store();
}

Schedule pairwise_alltoall(Team& team) {
    const Buffer& input = team.input();
    const Buffer& output = team.output();
    const bool in_place = team.in_place();
    const size_t size = output.size / team.size();
    const bool packs = in_place || input.layout != nullptr || input.size != output.size;
    const bool unpacks = output.layout != nullptr;
    const Bytes packed_out = team.scratch(packs ? size : 0);
    const Bytes packed_in = team.scratch(unpacks ? size : 0);

    for (int step = 0; step < team.size(); ++step) {
        // In place, a block can only give way to the one from the rank that it goes to.
        const int to = in_place ? team.rank_from(step, -team.rank()) : partner_at(team, step);
        const int from = in_place ? to : partner_at(team, -step);
        const Buffer source = block_of(team, input, to);
        const Buffer target = block_of(team, output, from);
        const Bytes incoming = unpacks ? packed_in : bytes_of(target);
        if (to != team.rank()) {
            if (packs) {
                co_await pack_checked(team, source, packed_out);
            }
            co_await team.exchange(to, packs ? packed_out : bytes_of(source), from, incoming);
        } else if (in_place) {
            continue;
        } else {
            co_await pack_checked(team, source, incoming);
        }
        if (unpacks) {
            co_await team.unpack(incoming, target);
        }
    }
}

Schedule ring_allgather(Team& team) {
    const Buffer& output = team.output();
    const bool unpacks = output.layout != nullptr;
    const Blocks packed(team.scratch(unpacks ? output.size / team.size() * 2 : 0), 2);
    const auto block = [&](int step) { return block_of(team, output, team.neighbour(-step)); };
    const auto place = [&](int step) { return unpacks ? packed[step % 2] : bytes_of(block(step)); };

    co_await pass_on_own_block(team, team.neighbour(1), place(0), team.neighbour(-1), place(1));
    for (int step = 0; step < team.size(); ++step) {
        if (step != 0 && step != team.size() - 1) {
            co_await team.exchange(team.neighbour(1), place(step), team.neighbour(-1),
                                   place(step + 1));
        }
        if (unpacks) {
            co_await team.unpack(place(step), block(step));
        }
    }
}

Schedule recursive_doubling_allgather(Team& team) {
    const Packed result(team, team.output());
    const Blocks by_rank(result.bytes(), team.size());
    const int first = team.rank() ^ 1;
    co_await pass_on_own_block(team, first, by_rank[team.rank()], first, by_rank[first]);
    for (int known = 2; known < team.size(); known *= 2) {
        const int partner = team.rank() ^ known;
        co_await team.exchange(partner, by_rank.run(team.rank() & -known, known), partner,
                               by_rank.run(partner & -known, known));
    }
    co_await result.store();
}

}  // namespace ib_rma::coll
