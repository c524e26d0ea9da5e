#include "coll/algorithms.hpp"
#include "coll/packed.hpp"
#include "coll/patterns.hpp"

namespace ib_rma::coll {
namespace {

// A broadcast's data as one share for each rank, by its place after the root. A binomial tree
// scatters them, and no rank is sent again what passed through it then.
class Shares {
public:
    Shares(const Team& team, Bytes data)
        : team_(team), data_(data), size_((data.size() + team.size() - 1) / team.size()) {}

    int64_t place() const { return team_.neighbour(-team_.root()); }
    int rank_at(int64_t place) const { return team_.rank_from(team_.root(), place); }
    // The places from this one on that are its subtree, where the ranks do not end before.
    int64_t subtree(int64_t place) const {
        return place != 0 ? place & -place : std::bit_ceil<uint32_t>(team_.size());
    }
    bool lacks(int64_t place, int64_t share) const {
        return share < place || share >= place + subtree(place);
    }
    Bytes run(int64_t first, int64_t count) const {
        const Bytes rest = data_.subspan(std::min(first * size_, data_.size()));
        return rest.first(std::min(count * size_, rest.size()));
    }

private:
    const Team& team_;
    Bytes data_;
    size_t size_;
};

Schedule scatter(Team& team, const Shares& shares) {
    const int64_t place = shares.place();
    const int64_t subtree = shares.subtree(place);
    if (place != 0) {
        co_await team.receive(shares.rank_at(place - subtree), shares.run(place, subtree));
    }
    for (int64_t half = subtree / 2; half != 0; half /= 2) {
        if (place + half < team.size()) {
            co_await team.send(shares.rank_at(place + half), shares.run(place + half, half));
        }
    }
}

Schedule gather_round_ring(Team& team, const Shares& shares) {
    const auto place = static_cast<int>(shares.place());
    const int next = team.rank_from(place, 1);
    for (int step = 0; step < team.size() - 1; ++step) {
        const int out = team.rank_from(place, -step);
        const int in = team.rank_from(place, -step - 1);
        co_await team.exchange(
            shares.lacks(next, out) ? team.neighbour(1) : Team::kNobody, shares.run(out, 1),
            shares.lacks(place, in) ? team.neighbour(-1) : Team::kNobody, shares.run(in, 1));
    }
}

Schedule gather_by_doubling(Team& team, const Shares& shares) {
    const int64_t place = shares.place();
    for (int64_t known = 1; known < team.size(); known *= 2) {
        const int64_t other = place ^ known;
        const int partner = shares.rank_at(other);
        co_await team.exchange(shares.lacks(other, place & -known) ? partner : Team::kNobody,
                               shares.run(place & -known, known),
                               shares.lacks(place, other & -known) ? partner : Team::kNobody,
                               shares.run(other & -known, known));
    }
}

Schedule scatter_bcast(Team& team, Schedule (*allgather)(Team&, const Shares&)) {
    const Packed packed(team, team.output());
    const Shares shares(team, packed.bytes());
    if (shares.place() == 0) {
        co_await packed.load();
    }
    co_await scatter(team, shares);
    co_await allgather(team, shares);
    if (shares.place() != 0) {
        co_await packed.store();
    }
}

}  // namespace

Schedule dissemination_barrier(Team& team) {
    for (int64_t distance = 1; distance < team.size(); distance *= 2) {
        co_await team.exchange(partner_at(team, distance), {}, partner_at(team, -distance), {});
    }
}

template <int Radix>
Schedule knomial_bcast(Team& team) {
    const int place = team.neighbour(-team.root());
    const Packed packed(team, team.output());

    // The lowest digit of `place` that is not 0 leads to the parent, and those below to children.
    int64_t digit = 1;
    while (digit < team.size() && place % (digit * Radix) == 0) {
        digit *= Radix;
    }
    if (place == 0) {
        co_await packed.load();
    } else {
        co_await team.receive(team.neighbour(-(place % (digit * Radix))), packed.bytes());
    }
    for (digit /= Radix; digit != 0; digit /= Radix) {
        const int64_t end = std::min<int64_t>(digit * Radix, team.size() - place);
        for (int64_t offset = digit; offset < end; offset += digit) {
            // The last send of a round waits for the others.
            const int in_flight = offset + digit < end ? Radix : 0;
            co_await team.start_send(team.neighbour(offset), packed.bytes(), in_flight);
        }
    }
    if (place != 0) {
        co_await packed.store();
    }
}

template Schedule knomial_bcast<2>(Team& team);
template Schedule knomial_bcast<kKnomialRadix>(Team& team);

Schedule pipelined_bcast(Team& team, int fan_out) {
    constexpr int kPiecesInFlight = 4;
    const int root = team.root();
    const int64_t place = team.neighbour(-root);
    const Packed packed(team, team.output());
    if (place == 0) {
        co_await packed.load();
    }
    const Bytes data = packed.bytes();
    const size_t pieces = (data.size() + kPipelinePiece - 1) / kPipelinePiece;
    const auto piece = [data](size_t index) {
        const Bytes rest = data.subspan(index * kPipelinePiece);
        return rest.first(std::min(rest.size(), kPipelinePiece));
    };

    size_t posted = place == 0 ? pieces : 0;
    for (size_t index = 0; index < pieces; ++index) {
        for (; posted < pieces && posted <= index + kPiecesInFlight; ++posted) {
            co_await team.start_receive(team.rank_from(root, (place - 1) / fan_out), piece(posted));
        }
        const auto later = static_cast<int>(std::min<size_t>(posted - index - 1, kPiecesInFlight));
        co_await team.wait((kPiecesInFlight - 1) * fan_out, later);
        const int64_t first = place * fan_out + 1;
        for (int64_t child = first; child < first + fan_out && child < team.size(); ++child) {
            co_await team.start_send(team.rank_from(root, child), piece(index));
        }
    }
    co_await team.wait();
    if (place != 0) {
        co_await packed.store();
    }
}

Schedule scatter_ring_bcast(Team& team) {
    return scatter_bcast(team, gather_round_ring);
}

Schedule scatter_doubling_bcast(Team& team) {
    return scatter_bcast(team, gather_by_doubling);
}

}  // namespace ib_rma::coll
