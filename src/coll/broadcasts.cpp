#include "coll/algorithms.hpp"
#include "coll/packed.hpp"
#include "coll/patterns.hpp"

namespace ib_rma::coll {

Schedule dissemination_barrier(Team& team) {
    for (int64_t distance = 1; distance < team.size(); distance *= 2) {
        co_await team.exchange(partner_at(team, distance), {}, partner_at(team, -distance), {});
    }
}

Schedule knomial_bcast(Team& team) {
    const int place = team.neighbour(-team.call().root);
    const Packed packed(team, team.output());

    // The lowest digit of `place` that is not 0 leads to the parent, and those below to children.
    int64_t digit = 1;
    while (digit < team.size() && place % (digit * kKnomialRadix) == 0) {
        digit *= kKnomialRadix;
    }
    if (place == 0) {
        packed.load();
    } else {
        co_await team.receive(team.neighbour(-(place % (digit * kKnomialRadix))), packed.bytes());
    }
    for (digit /= kKnomialRadix; digit != 0; digit /= kKnomialRadix) {
        const int64_t end = std::min<int64_t>(digit * kKnomialRadix, team.size() - place);
        for (int64_t offset = digit; offset < end; offset += digit) {
            // The last send of a round waits for the others.
            const int in_flight = offset + digit < end ? kKnomialRadix : 0;
            co_await team.start_send(team.neighbour(offset), packed.bytes(), in_flight);
        }
    }
    if (place != 0) {
        packed.store();
    }
}

Schedule pipelined_bcast(Team& team, int fan_out) {
    constexpr int kPiecesInFlight = 4;
    const int root = team.call().root;
    const int64_t place = team.neighbour(-root);
    const Packed packed(team, team.output());
    const Bytes data = place == 0 ? packed.load() : packed.bytes();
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
        packed.store();
    }
}

}  // namespace ib_rma::coll
