#include "tuning/cost_model.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace ib_rma::tuning {
namespace {

constexpr int kMostRanks = 16384;
constexpr size_t kMostBytes = size_t{256} << 20;

// For costs that the model does not have.
bool is_left_out(Collective collective, Algorithm algorithm, int ranks, size_t bytes) {
    constexpr int kMostDirectPeers = 256;
    constexpr size_t kMostScratch = size_t{4} << 20;
    switch (collective) {
        case Collective::kAlltoall:  // more work requests or rounds than MPICH's
            return algorithm ==
                   (mpich_uses_bruck(ranks, bytes) ? Algorithm::kSlots : Algorithm::kSlotsBruck);
        case Collective::kGather:  // a connection to each rank, and all their data unexpected
        case Collective::kScatter:
            return algorithm == Algorithm::kScattered && ranks > kMostDirectPeers &&
                   bytes <= kLongestShortBlock;
        case Collective::kReduceScatter:  // a second copy of the input
            return algorithm == Algorithm::kHalving &&
                   bytes > std::max(kLongestShortBlock, kMostScratch / ranks);
        default:
            return false;
    }
}

// The time of one call, by algorithm.
class Call {
public:
    Call(const CostModel& model, int ranks, size_t bytes)
        : model_(model),
          ranks_(ranks),
          bytes_(static_cast<double>(bytes)),
          rounds_(std::bit_width(static_cast<unsigned>(ranks - 1))),
          whole_rounds_(std::bit_width(static_cast<unsigned>(ranks)) - 1) {}

    double barrier(Algorithm algorithm) const {
        return rounds_ * (algorithm == Algorithm::kSlots ? slot(0) : message(0));
    }

    double bcast(Algorithm algorithm) const {
        const double piece = std::min(bytes_, static_cast<double>(kPipelinePiece));
        const double later_pieces = std::ceil(bytes_ / piece) - 1;
        switch (algorithm) {
            case Algorithm::kSlots:
                return knomial(slot(bytes_));
            case Algorithm::kBinomial:
                return binomial(message(bytes_), 0);
            case Algorithm::kKnomial:
                return knomial(message(bytes_));
            case Algorithm::kPipelinedTree: {
                const double children = std::min(2.0, ranks_ - 1);
                return whole_rounds_ * burst(children, piece) +
                       later_pieces * children * next_message(piece);
            }
            case Algorithm::kPipelinedChain:
                return (ranks_ - 1) * message(piece) + later_pieces * next_message(piece);
            case Algorithm::kScatterDoubling:
                return 2 * halving(rounds_, bytes_);
            case Algorithm::kScatterRing:
                return halving(rounds_, bytes_) + ring(bytes_ / ranks_);
            default:
                return 0;
        }
    }

    double reduction(Algorithm algorithm, bool to_all) const {
        const double combine = memory(bytes_);
        // Ranks beyond a power of two hand in their data first, and get the result last.
        const bool folds = rounds_ != whole_rounds_;
        const auto fold = [&](double step) {
            return folds ? (to_all ? 2 : 1) * step + combine : 0;
        };
        const auto doubling = [&](double step) {
            return to_all ? whole_rounds_ * (step + combine) + fold(step) : binomial(step, combine);
        };
        switch (algorithm) {
            case Algorithm::kSlots:
                return doubling(slot(bytes_));
            case Algorithm::kBinomial:
            case Algorithm::kRecursiveDoubling:
                return doubling(message(bytes_));
            case Algorithm::kRabenseifner:
                return 2 * halving(whole_rounds_, bytes_) +
                       combine * (1 - 1.0 / (1 << whole_rounds_)) + fold(message(bytes_));
            case Algorithm::kRing:
                return 2 * ring(bytes_ / ranks_) + combine * (1 - 1 / ranks_);
            default:
                return 0;
        }
    }

    double allgather(Algorithm algorithm) const {
        const double all = ranks_ * bytes_;
        switch (algorithm) {
            case Algorithm::kSlots:
                return (rounds_ - 1) * slot(0) + slot(all - bytes_);
            case Algorithm::kBruck:
                return halving(rounds_, all) + memory(all);
            case Algorithm::kRecursiveDoubling:
                return halving(rounds_, all);
            case Algorithm::kRing:
                return ring(bytes_);
            default:
                return 0;
        }
    }

    double alltoall(Algorithm algorithm) const {
        const double half = std::floor(ranks_ / 2) * bytes_;
        switch (algorithm) {
            case Algorithm::kSlots:
                return slot(bytes_) + (ranks_ - 2) * next_message(bytes_);
            case Algorithm::kSlotsBruck:
                return rounds_ * slot(half) + memory(2 * half);
            case Algorithm::kBruck:
                return rounds_ * (message(half) + memory(2 * half));
            case Algorithm::kScattered:
                // Large messages that arrive from all sides at once collide in the fabric.
                return burst(ranks_ - 1, bytes_) + (bytes_ > model_.eager_limit
                                                        ? kCollisions * (ranks_ - 2) * wire(bytes_)
                                                        : 0);
            case Algorithm::kPairwise:
                return ring(bytes_);
            default:
                return 0;
        }
    }

    double gather(Algorithm algorithm) const {
        const double all = ranks_ * bytes_;
        switch (algorithm) {
            case Algorithm::kSlots:
                return (whole_rounds_ - 1) * slot(0) + slot(all - bytes_);
            case Algorithm::kBinomial:
                return halving(rounds_, all * (1 << rounds_) / ranks_) + memory(all);
            default:
                return burst(ranks_ - 1, bytes_);
        }
    }

    double reduce_scatter(Algorithm algorithm) const {
        const double all = ranks_ * bytes_;
        const bool folds = rounds_ != whole_rounds_;
        switch (algorithm) {
            case Algorithm::kSlots:
                return (whole_rounds_ + (folds ? 2 : 0)) * slot(bytes_) + memory(all);
            case Algorithm::kHalving:
                return halving(whole_rounds_, all) + memory(all) +
                       (folds ? message(all) + memory(all) + message(bytes_) : 0);
            default:
                return ring(bytes_) + memory(all - bytes_);
        }
    }

    double scan(Algorithm algorithm) const {
        return rounds_ *
               ((algorithm == Algorithm::kSlots ? slot(bytes_) : message(bytes_)) + memory(bytes_));
    }

private:
    static constexpr double kCollisions = 0.25;

    double wire(double bytes) const { return bytes / model_.bandwidth; }
    double memory(double bytes) const { return bytes / model_.memory_bandwidth; }
    double slot(double bytes) const { return model_.slot_latency + wire(bytes) + memory(bytes); }
    double message(double bytes) const {
        return model_.latency + wire(bytes) +
               (bytes > model_.eager_limit ? 2 * model_.latency : memory(bytes));
    }
    double next_message(double bytes) const { return model_.gap + wire(bytes); }
    double burst(double count, double bytes) const {
        return message(bytes) + (count - 1) * next_message(bytes);
    }
    double ring(double bytes) const { return (ranks_ - 1) * message(bytes); }

    // Ranks beyond a power of two give the root another child, but the tree no other level.
    double binomial(double step, double combine) const {
        return whole_rounds_ * step + (rounds_ - whole_rounds_) * next_message(bytes_) +
               rounds_ * combine;
    }

    // Messages of a half, a quarter and so on, in either order.
    double halving(int rounds, double bytes) const {
        double total = 0;
        for (int round = 0; round < rounds; ++round) {
            bytes /= 2;
            total += message(bytes);
        }
        return total;
    }

    double knomial(double first) const {
        double total = 0;
        for (int64_t reached = 1; reached < static_cast<int64_t>(ranks_);
             reached *= kKnomialRadix) {
            const double groups = std::ceil(ranks_ / static_cast<double>(reached));
            total += first + (std::min<double>(kKnomialRadix, groups) - 2) * next_message(bytes_);
        }
        return total;
    }

    const CostModel& model_;
    double ranks_;
    double bytes_;
    int rounds_;        // log2 of the ranks, rounded up
    int whole_rounds_;  // and down
};

}  // namespace

double CostModel::time(Collective collective, Algorithm algorithm, int ranks, size_t bytes) const {
    if (algorithm == Algorithm::kMpich) {
        return 0;
    }
    const Call call(*this, ranks, bytes);
    switch (collective) {
        case Collective::kBarrier:
            return call.barrier(algorithm);
        case Collective::kBcast:
            return call.bcast(algorithm);
        case Collective::kReduce:
        case Collective::kAllreduce:
            return call.reduction(algorithm, collective == Collective::kAllreduce);
        case Collective::kAllgather:
        case Collective::kAllgatherv:
            return call.allgather(algorithm);
        case Collective::kGather:
        case Collective::kScatter:
            return call.gather(algorithm);
        case Collective::kReduceScatter:
            return call.reduce_scatter(algorithm);
        case Collective::kScan:
            return call.scan(algorithm);
        default:
            return call.alltoall(algorithm);
    }
}

DecisionMap CostModel::map(Collective collective) const {
    DecisionMap map{collective, {usual_ranks(kMostRanks), {0}}, {}};
    if (collective != Collective::kBarrier) {
        map.grid.bytes = usual_bytes(kMostBytes);
    }
    map.points.reserve(map.grid.ranks.size() * map.grid.bytes.size());
    for (const int ranks : map.grid.ranks) {
        for (const size_t bytes : map.grid.bytes) {
            Point& point = map.points.emplace_back(Point{ranks, bytes});
            for (const Algorithm algorithm : algorithms_of(collective)) {
                if (applies(collective, algorithm, shape_of(ranks, bytes)) &&
                    !is_left_out(collective, algorithm, ranks, bytes)) {
                    point.time(algorithm) = std::round(time(collective, algorithm, ranks, bytes));
                }
            }
        }
    }
    return map;
}

}  // namespace ib_rma::tuning
