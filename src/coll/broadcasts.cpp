#include "coll/packed.hpp"
#include "coll/patterns.hpp"

namespace ib_rma {
namespace {

constexpr size_t kPiecesInFlight = 4;
constexpr int kMostFanOut = 2;

}  // namespace

void dissemination_barrier(Team& team) {
    for (int64_t distance = 1; distance < team.size(); distance *= 2) {
        team.exchange(partner_at(team, distance), {}, partner_at(team, -distance), {});
    }
}

void knomial_bcast(Team& team, const Buffer& buffer, int root) {
    const int place = team.neighbour(-root);
    Packed packed(buffer);
    const Bytes data = place == 0 ? packed.load() : packed.bytes();

    // The lowest digit of `place` that is not 0 leads to the parent, and those below to children.
    int64_t digit = 1;
    while (digit < team.size() && place % (digit * kKnomialRadix) == 0) {
        digit *= kKnomialRadix;
    }
    if (place != 0) {
        team.receive(team.neighbour(-(place % (digit * kKnomialRadix))), data);
    }
    for (digit /= kKnomialRadix; digit != 0; digit /= kKnomialRadix) {
        std::array<Team::Pending, kKnomialRadix> sends{};
        for (int child = 1; child < kKnomialRadix && place + child * digit < team.size(); ++child) {
            if (child == 1) {
                team.begin_round();
            }
            sends[child] = team.start_send(team.neighbour(child * digit), data);
        }
        for (const Team::Pending& send : sends) {
            team.finish(send);
        }
    }
    if (place != 0) {
        packed.store();
    }
}

void pipelined_bcast(Team& team, const Buffer& buffer, int root, int fan_out) {
    const int64_t place = team.neighbour(-root);
    Packed packed(buffer);
    const Bytes data = place == 0 ? packed.load() : packed.bytes();
    const size_t pieces = (data.size() + kPipelinePiece - 1) / kPipelinePiece;
    const auto piece = [&](size_t index) {
        const Bytes rest = data.subspan(index * kPipelinePiece);
        return rest.first(std::min(rest.size(), kPipelinePiece));
    };

    std::array<Team::Pending, kPiecesInFlight> receives{};
    std::array<Team::Pending, kPiecesInFlight * kMostFanOut> sends{};
    const auto expect = [&](size_t index) {
        if (place != 0 && index < pieces) {
            receives[index % kPiecesInFlight] =
                team.start_receive(team.rank_from(root, (place - 1) / fan_out), piece(index));
        }
    };
    for (size_t index = 0; index < kPiecesInFlight; ++index) {
        expect(index);
    }
    for (size_t index = 0; index < pieces; ++index) {
        team.finish(receives[index % kPiecesInFlight]);
        expect(index + kPiecesInFlight);
        for (int child = 0; child < fan_out && place * fan_out + child + 1 < team.size(); ++child) {
            Team::Pending& send = sends[index % kPiecesInFlight * kMostFanOut + child];
            team.finish(send);
            send = team.start_send(team.rank_from(root, place * fan_out + child + 1), piece(index));
        }
    }
    for (const Team::Pending& send : sends) {
        team.finish(send);
    }
    if (place != 0) {
        packed.store();
    }
}

}  // namespace ib_rma
