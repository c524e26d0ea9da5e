#include "coll/blocks.hpp"
#include "coll/patterns.hpp"

namespace ib_rma::coll {

// Beyond a power of two the first ranks pair up, and the odd one of a pair takes a place for both.
// In each round two places split the blocks that they have left between them.
Schedule halving_reduce_scatter(Team& team) {
    const int rank = team.rank();
    const auto places = static_cast<int>(std::bit_floor(static_cast<unsigned>(team.size())));
    const int pairs = team.size() - places;
    const bool is_paired = rank < 2 * pairs;
    const Packed input(team, team.input());
    co_await input.load();
    Bytes value = input.bytes();
    const Offsets offsets(team, value.size());
    const Buffer output = team.output().first(offsets[rank + 1] - offsets[rank]);
    if (is_paired && rank % 2 == 0) {
        const Packed result(team, output);
        co_await team.send(rank + 1, value);
        co_await team.receive(rank + 1, result.bytes());
        co_await result.store();
        co_return;
    }
    const Bytes sums = team.scratch(value.size());
    if (is_paired) {
        co_await team.receive(rank - 1, sums);
        co_await team.combine(std::exchange(value, sums), sums);
    }
    const auto first_rank = [pairs](int place) { return place + std::min(place, pairs); };
    const int place = is_paired ? rank / 2 : rank - pairs;
    Bytes incoming;
    for (int bit = places / 2; bit != 0; bit /= 2) {
        const auto part = [&](Bytes all, int of) {
            return offsets.run(all, first_rank(of & -bit), first_rank((of & -bit) + bit));
        };
        const int partner = first_rank((place ^ bit) + 1) - 1;
        const Bytes sum = part(sums, place);
        // The first term is received where its sum will be, and each later one is smaller.
        const bool is_first = value.data() != sums.data();
        if (!is_first && incoming.empty() && !sum.empty()) {
            incoming = team.scratch(sum.size());
        }
        const Bytes term = is_first ? part(value, place) : incoming.first(sum.size());
        co_await team.exchange(partner, part(value, place ^ bit), partner, is_first ? sum : term);
        co_await team.combine(term, sum);
        value = sums;
    }
    if (is_paired) {
        co_await team.send(rank - 1, offsets.run(sums, rank - 1, rank));
    }
    co_await team.unpack(offsets.run(sums, rank, rank + 1), output);
}

Schedule pairwise_reduce_scatter(Team& team) {
    const Packed input(team, team.input());
    co_await input.load();
    const Offsets offsets(team, input.bytes().size());
    const auto block = [&](int rank) { return offsets.run(input.bytes(), rank, rank + 1); };
    const Bytes own = block(team.rank());
    const Buffer output = team.output().first(own.size());
    // In place, the output lies over blocks that are yet to be sent.
    const bool is_direct = output.layout == nullptr && !team.in_place();
    const Bytes sum = is_direct ? bytes_of(output) : team.scratch(own.size());
    const Bytes incoming = team.scratch(team.size() > 2 ? own.size() : 0);
    for (int step = 1; step < team.size(); ++step) {
        const int to = partner_at(team, step);
        co_await team.exchange(to, block(to), partner_at(team, -step), step == 1 ? sum : incoming);
        co_await team.combine(step == 1 ? own : incoming, sum);
    }
    if (!is_direct) {
        co_await team.unpack(sum, output);
    }
}

}  // namespace ib_rma::coll
