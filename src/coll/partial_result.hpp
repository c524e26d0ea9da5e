#pragma once

#include "base/bytes.hpp"
#include "coll/packed.hpp"
#include "coll/team.hpp"

namespace ib_rma {

// A reduction's value so far. It starts where the input lies, and a term is received where the next
// value will be, so contiguous data is seldom copied.
class PartialResult {
public:
    // The output is null on a rank that gets no result.
    PartialResult(Team& team, const Buffer& input, const Buffer* output)
        : team_(team),
          output_(output),
          size_(input.size),
          scratch_(is_direct() ? size_ : round_up(size_, alignof(std::max_align_t)) + size_),
          spare_(scratch_.bytes().data()),
          home_(is_direct() ? to_pointer(output->address) : scratch_.bytes().last(size_).data()),
          value_(input.layout == nullptr ? to_pointer(input.address) : home_) {
        if (input.layout != nullptr) {
            pack(input, home_);
        }
    }

    ConstBytes value() const { return {value_, size_}; }

    // In each of these, `receive` fills the bytes that it is given.

    // value = value op term
    void append(auto receive) {
        const Bytes term{value_ == home_ ? spare_ : home_, size_};
        receive(term);
        team_.combine(value(), term);
        value_ = term.data();
    }
    // value = term op value
    void prepend(auto receive) {
        const Bytes term{value_ == spare_ ? home_ : spare_, size_};
        std::byte* const result = value_ == spare_ ? spare_ : home_;
        receive(term);
        if (value_ != result) {
            copy_bytes(result, value_, size_);
        }
        team_.combine(term, {result, size_});
        value_ = result;
    }
    // For an operation that commutes: whichever of the two copies less.
    void add(auto receive) { value_ == home_ ? prepend(receive) : append(receive); }
    // value = term
    void replace(auto receive) {
        receive(Bytes{home_, size_});
        value_ = home_;
    }

    // To the output.
    void store() const {
        if (!is_direct() || value_ != home_) {
            unpack(value_, *output_);
        }
    }

private:
    bool is_direct() const { return output_ != nullptr && output_->layout == nullptr; }

    Team& team_;
    const Buffer* output_;
    size_t size_;
    // One block: malloc gives two large ones back to the system, which ends their registration.
    Scratch scratch_;
    std::byte* spare_;
    std::byte* home_;  // the output itself, if it is contiguous
    const std::byte* value_;
};

}  // namespace ib_rma
