#pragma once

#include "coll/team.hpp"

namespace ib_rma::coll {

// A reduction's value so far. It starts where the input lies, and a term is received where the next
// value will be, so contiguous data is seldom copied.
class PartialResult {
public:
    enum class Side : uint8_t { kLeft, kRight };  // of the value, on which a term stands

    // The output is null on a rank that gets no result.
    [[gnu::always_inline]] PartialResult(Team& team, const Buffer* output)
        : team_(team), output_(output), size_(team.input().size) {
        const Buffer& input = team.input();
        // One block: malloc gives two huge ones back to the system, which ends their registration.
        const size_t stride = round_up(size_, alignof(std::max_align_t));
        spare_ = team.scratch(is_direct() ? size_ : stride + size_).data();
        home_ = is_direct() ? to_pointer(output->address) : spare_ + stride;
        value_ = input.layout == nullptr ? to_pointer(input.address) : home_;
    }

    // Comes first.
    Step load() const {
        const Buffer& input = team_.input();
        return input.layout != nullptr ? team_.pack(input, {home_, size_}) : kNoStep;
    }
    ConstBytes value() const { return {value_, size_}; }
    // For an operation that commutes: the side that copies less.
    Side best_side() const { return value_ == home_ ? Side::kLeft : Side::kRight; }

    // Where to receive a term, which combine() then takes in.
    Bytes term(Side side) const {
        const bool at_home = side == Side::kLeft ? value_ == spare_ : value_ != home_;
        return {at_home ? home_ : spare_, size_};
    }
    Step combine(Side side) {
        const Bytes place = term(side);
        if (side == Side::kRight) {
            return team_.combine({std::exchange(value_, place.data()), size_}, place);
        }
        std::byte* const result = value_ == spare_ ? spare_ : home_;
        return team_.combine(place, {result, size_}, std::exchange(value_, result));
    }
    // Where to receive what takes the value's place.
    Bytes replace() {
        value_ = home_;
        return {home_, size_};
    }

    // To the output.
    [[gnu::always_inline]] Step store() const {
        return !is_direct() || value_ != home_ ? team_.unpack(value(), *output_) : kNoStep;
    }

private:
    bool is_direct() const { return output_ != nullptr && output_->layout == nullptr; }

    Team& team_;
    const Buffer* output_;
    size_t size_;
    std::byte* spare_;
    std::byte* home_;  // the output itself, if it is contiguous
    const std::byte* value_;
};

}  // namespace ib_rma::coll
