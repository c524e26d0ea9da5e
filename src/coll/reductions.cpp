#include <bit>

#include "coll/packed.hpp"
#include "coll/partial_result.hpp"
#include "coll/patterns.hpp"

namespace ib_rma {
namespace {

// The share of the elements that a rank ends up having reduced.
Bytes share_of(const Team& team, Bytes data, int rank) {
    const size_t element = team.call().element_size;
    const size_t elements = data.size() / element;
    const auto ranks = static_cast<size_t>(team.size());
    const auto index = static_cast<size_t>(rank);
    const size_t first = index * (elements / ranks) + std::min(index, elements % ranks);
    const size_t count = elements / ranks + (index < elements % ranks ? 1 : 0);
    return data.subspan(first * element, count * element);
}

// Leaves this rank's share of `result` reduced. Unless the two are the same, each partial result is
// read straight into its place, and nothing is copied.
void ring_reduce_scatter(Team& team, Bytes input, Bytes result) {
    const bool in_place = input.data() == result.data();
    Scratch incoming(in_place ? share_of(team, result, 0).size() : 0);
    for (int step = 1; step < team.size(); ++step) {
        const Bytes outgoing = share_of(team, step == 1 ? input : result, team.neighbour(-step));
        const Bytes sum = share_of(team, result, team.neighbour(-step - 1));
        const Bytes term = in_place ? incoming.bytes().first(sum.size())
                                    : share_of(team, input, team.neighbour(-step - 1));
        team.exchange(team.neighbour(1), outgoing, team.neighbour(-1), in_place ? term : sum);
        team.combine(term, sum);
    }
}

}  // namespace

void binomial_reduce(Team& team, const Buffer& input, const Buffer& output, int root) {
    const bool commutative = team.call().commutative;
    const int top = commutative ? root : 0;
    const int place = team.neighbour(-top);
    PartialResult sum(team, input, team.rank() == root ? &output : nullptr);
    for (int64_t bit = 1; bit < team.size(); bit *= 2) {
        if ((place & bit) != 0) {
            team.send(team.neighbour(-bit), sum.value());
            break;
        }
        if (place + bit < team.size()) {
            const auto receive = [&](Bytes term) { team.receive(team.neighbour(bit), term); };
            commutative ? sum.add(receive) : sum.append(receive);
        }
    }
    if (team.rank() == root) {
        if (top != root) {
            sum.replace([&](Bytes result) { team.receive(top, result); });
        }
        sum.store();
    } else if (team.rank() == top) {
        team.send(root, sum.value());
    }
}

void recursive_doubling_allreduce(Team& team, const Buffer& input, const Buffer& output) {
    PartialResult sum(team, input, &output);

    // Beyond a power of two, the first ranks pair up, and the odd one of a pair acts for both.
    const int rank = team.rank();
    const auto active = static_cast<int>(std::bit_floor(static_cast<unsigned>(team.size())));
    const int pairs = team.size() - active;
    const bool paired = rank < 2 * pairs;
    if (paired && rank % 2 == 0) {
        team.send(rank + 1, sum.value());
        sum.replace([&](Bytes result) { team.receive(rank + 1, result); });
        sum.store();
        return;
    }
    if (paired) {
        sum.prepend([&](Bytes term) { team.receive(rank - 1, term); });
    }
    const int place = paired ? rank / 2 : rank - pairs;
    for (int bit = 1; bit < active; bit *= 2) {
        const int other = place ^ bit;
        const int partner = other < pairs ? 2 * other + 1 : other + pairs;
        const auto trade = [&](Bytes term) { team.exchange(partner, sum.value(), partner, term); };
        // Both put the lower rank's on the left: even MPI_MAX tells 0.0, -0.0 from -0.0, 0.0.
        partner > rank ? sum.append(trade) : sum.prepend(trade);
    }
    if (paired) {
        team.send(rank - 1, sum.value());
    }
    sum.store();
}

void ring_reduce(Team& team, const Buffer& input, const Buffer& output, int root) {
    Scratch partial(team.rank() == root ? 0 : input.size);
    const Bytes result = team.rank() == root ? bytes_of(output) : partial.bytes();
    ring_reduce_scatter(team, bytes_of(input), result);
    if (team.rank() != root) {
        team.send(root, share_of(team, result, team.rank()));
        return;
    }
    std::array<Team::Pending, 8> receives{};
    for (int offset = 1; offset < team.size(); ++offset) {
        const int from = team.neighbour(offset);
        Team::Pending& receive = receives[offset % receives.size()];
        team.finish(receive);
        receive = team.start_receive(from, share_of(team, result, from));
    }
    for (const Team::Pending& receive : receives) {
        team.finish(receive);
    }
}

void ring_allreduce(Team& team, const Buffer& input, const Buffer& output) {
    const Bytes result = bytes_of(output);
    ring_reduce_scatter(team, bytes_of(input), result);
    for (int step = 0; step < team.size() - 1; ++step) {
        team.exchange(team.neighbour(1), share_of(team, result, team.neighbour(-step)),
                      team.neighbour(-1), share_of(team, result, team.neighbour(-step - 1)));
    }
}

}  // namespace ib_rma
