#include <bit>

#include "coll/packed.hpp"
#include "coll/partial_result.hpp"
#include "coll/patterns.hpp"

namespace ib_rma::coll {
namespace {

using Side = PartialResult::Side;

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
Schedule ring_reduce_scatter(Team& team, Bytes result) {
    const Bytes input = bytes_of(team.input());
    const bool in_place = input.data() == result.data();
    const Bytes incoming = team.scratch(in_place ? share_of(team, result, 0).size() : 0);
    for (int step = 1; step < team.size(); ++step) {
        const Bytes outgoing = share_of(team, step == 1 ? input : result, team.neighbour(-step));
        const Bytes sum = share_of(team, result, team.neighbour(-step - 1));
        const Bytes term = in_place ? incoming.first(sum.size())
                                    : share_of(team, input, team.neighbour(-step - 1));
        const Bytes place = in_place ? term : sum;
        co_await team.exchange(team.neighbour(1), outgoing, team.neighbour(-1), place);
        co_await team.combine(term, sum);
    }
}

// Rabenseifner's arrangement. Beyond a power of two the first ranks pair up, and one of each pair
// takes a place for both. In each round two places split what they have left between them.
class Halving {
public:
    Halving(const Team& team, int root)
        : team_(team),
          root_(root),
          places_(static_cast<int>(std::bit_floor(static_cast<unsigned>(team.size())))),
          pairs_(team.size() - places_) {}

    int places() const { return places_; }
    int place_of(int rank) const { return rank < 2 * pairs_ ? rank / 2 : rank - pairs_; }
    int rank_at(int place) const {
        return place >= pairs_ ? place + pairs_ : 2 * place + (2 * place == root_ ? 0 : 1);
    }
    int place() const { return place_of(team_.rank()); }
    bool is_paired() const { return team_.rank() < 2 * pairs_; }
    bool sits_out() const { return rank_at(place()) != team_.rank(); }

    // What a place has left after the round of this bit. Neighbours come first, when the parts are
    // largest, since they are the likeliest to share a node.
    Bytes part(Bytes data, int place, int last_bit) const {
        const size_t element = team_.call().element_size;
        for (int bit = 1; bit <= last_bit; bit *= 2) {
            const size_t half = data.size() / element / 2 * element;
            data = (place & bit) == 0 ? data.first(half) : data.subspan(half);
        }
        return data;
    }

private:
    const Team& team_;
    int root_;
    int places_;
    int pairs_;
};

// Leaves this rank's last part of `result` reduced, unless it sits out.
Schedule reduce_by_halving(Team& team, const Halving& halving, Bytes result) {
    const bool has_gaps = team.input().layout != nullptr;
    if (has_gaps) {
        co_await team.pack(team.input(), result);
    }
    Bytes value = has_gaps ? result : bytes_of(team.input());
    if (halving.sits_out()) {
        co_await team.send(team.rank() ^ 1, value);
        co_return;
    }
    // Bit 0 stands for the round within a pair. The first term is read straight into its place,
    // unless the value lies there, and each later one is smaller.
    const int place = halving.place();
    Bytes incoming;
    for (int bit = halving.is_paired() ? 0 : 1; bit < halving.places();
         bit = std::max(2 * bit, 1)) {
        const int partner = bit == 0 ? team.rank() ^ 1 : halving.rank_at(place ^ bit);
        const Bytes sum = halving.part(result, place, bit);
        const bool is_in_place = value.data() == result.data();
        if (is_in_place && incoming.empty()) {
            incoming = team.scratch(sum.size());
        }
        const Bytes term =
            is_in_place ? incoming.first(sum.size()) : halving.part(value, place, bit);
        co_await team.exchange(bit == 0 ? Team::kNobody : partner,
                               halving.part(value, place ^ bit, bit), partner,
                               is_in_place ? term : sum);
        co_await team.combine(term, sum);
        value = result;
    }
}

}  // namespace

Schedule binomial_reduce(Team& team) {
    const int root = team.root();
    const bool commutative = !team.call().is_ordered;
    const int top = commutative ? root : 0;
    const int place = team.neighbour(-top);
    PartialResult sum(team, team.rank() == root ? &team.output() : nullptr);
    co_await sum.load();
    for (int64_t bit = 1; bit < team.size(); bit *= 2) {
        if ((place & bit) != 0) {
            co_await team.send(team.neighbour(-bit), sum.value());
            break;
        }
        if (place + bit < team.size()) {
            const Side side = commutative ? sum.best_side() : Side::kRight;
            co_await team.receive(team.neighbour(bit), sum.term(side));
            co_await sum.combine(side);
        }
    }
    if (team.rank() == root) {
        if (top != root) {
            co_await team.receive(top, sum.replace());
        }
        co_await sum.store();
    } else if (team.rank() == top) {
        co_await team.send(root, sum.value());
    }
}

Schedule recursive_doubling_allreduce(Team& team) {
    PartialResult sum(team, &team.output());
    co_await sum.load();

    // Beyond a power of two, the first ranks pair up, and the odd one of a pair acts for both.
    const int rank = team.rank();
    const auto active = static_cast<int>(std::bit_floor(static_cast<unsigned>(team.size())));
    const int pairs = team.size() - active;
    const bool paired = rank < 2 * pairs;
    if (paired && rank % 2 == 0) {
        co_await team.send(rank + 1, sum.value());
        co_await team.receive(rank + 1, sum.replace());
        co_await sum.store();
        co_return;
    }
    if (paired) {
        co_await team.receive(rank - 1, sum.term(Side::kLeft));
        co_await sum.combine(Side::kLeft);
    }
    const int place = paired ? rank / 2 : rank - pairs;
    for (int bit = 1; bit < active; bit *= 2) {
        const int other = place ^ bit;
        const int partner = other < pairs ? 2 * other + 1 : other + pairs;
        // Both put the lower rank's on the left: even MPI_MAX tells 0.0, -0.0 from -0.0, 0.0.
        const Side side = partner < rank ? Side::kLeft : Side::kRight;
        co_await team.exchange(partner, sum.value(), partner, sum.term(side));
        co_await sum.combine(side);
    }
    if (paired) {
        co_await team.send(rank - 1, sum.value());
    }
    co_await sum.store();
}

// After the round of a distance, each rank has the sum of twice as many up to itself.
Schedule recursive_doubling_scan(Team& team) {
    const bool is_exclusive = team.call().is_exclusive;
    const int rank = team.rank();
    PartialResult sum(team, is_exclusive ? nullptr : &team.output());
    const Buffer output = is_exclusive && rank != 0 ? team.output() : Buffer();
    const Packed before(team, output);
    co_await sum.load();
    for (int64_t distance = 1; distance < team.size(); distance *= 2) {
        const int to = rank + distance < team.size() ? team.neighbour(distance) : Team::kNobody;
        const int from = distance <= rank ? team.neighbour(-distance) : Team::kNobody;
        const Bytes term = sum.term(Side::kLeft);
        co_await team.exchange(to, sum.value(), from, term);
        if (from != Team::kNobody && (!is_exclusive || rank + 2 * distance < team.size())) {
            co_await sum.combine(Side::kLeft);
        }
        if (from != Team::kNobody && is_exclusive) {
            const Step step = distance == 1 ? team.copy(term, before.bytes())
                                            : team.combine(term, before.bytes());
            co_await step;
        }
    }
    const Step step = is_exclusive ? before.store() : sum.store();
    co_await step;
}

Schedule ring_reduce(Team& team) {
    constexpr int kSharesAtOnce = 8;
    const int root = team.root();
    const Bytes result =
        team.rank() == root ? bytes_of(team.output()) : team.scratch(team.input().size);
    co_await ring_reduce_scatter(team, result);
    if (team.rank() != root) {
        co_await team.send(root, share_of(team, result, team.rank()));
        co_return;
    }
    for (int offset = 1; offset < team.size(); ++offset) {
        const int from = team.neighbour(offset);
        co_await team.start_receive(from, share_of(team, result, from), kSharesAtOnce - 1);
    }
    co_await team.wait();
}

Schedule ring_allreduce(Team& team) {
    const Bytes result = bytes_of(team.output());
    co_await ring_reduce_scatter(team, result);
    for (int step = 0; step < team.size() - 1; ++step) {
        co_await team.exchange(team.neighbour(1), share_of(team, result, team.neighbour(-step)),
                               team.neighbour(-1),
                               share_of(team, result, team.neighbour(-step - 1)));
    }
}

Schedule rabenseifner_reduce(Team& team) {
    const int root = team.root();
    const Halving halving(team, root);
    const bool is_direct = team.rank() == root && team.output().layout == nullptr;
    const Bytes result = is_direct ? bytes_of(team.output()) : team.scratch(team.input().size);
    co_await reduce_by_halving(team, halving, result);

    const int place = halving.place();
    for (int bit = halving.places() / 2; bit != 0 && !halving.sits_out(); bit /= 2) {
        const int partner = halving.rank_at(place ^ bit);
        if (((place ^ halving.place_of(root)) & bit) != 0) {
            co_await team.send(partner, halving.part(result, place, bit));
            break;
        }
        co_await team.receive(partner, halving.part(result, place ^ bit, bit));
    }
    if (team.rank() == root && !is_direct) {
        co_await team.unpack(result, team.output());
    }
}

Schedule rabenseifner_allreduce(Team& team) {
    const Halving halving(team, Team::kNobody);
    const Packed packed(team, team.output());
    const Bytes result = packed.bytes();
    co_await reduce_by_halving(team, halving, result);

    const int place = halving.place();
    for (int bit = halving.places() / 2; bit != 0 && !halving.sits_out(); bit /= 2) {
        const int partner = halving.rank_at(place ^ bit);
        co_await team.exchange(partner, halving.part(result, place, bit), partner,
                               halving.part(result, place ^ bit, bit));
    }
    if (halving.sits_out()) {
        co_await team.receive(team.rank() ^ 1, result);
    } else if (halving.is_paired()) {
        co_await team.send(team.rank() ^ 1, result);
    }
    co_await packed.store();
}

}  // namespace ib_rma::coll
