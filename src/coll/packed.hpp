// Algorithms work on contiguous bytes, so that ranks may describe them by different datatypes.
#pragma once

#include "coll/team.hpp"

namespace ib_rma::coll {

inline Bytes bytes_of(const Buffer& contiguous) {
    return {to_pointer(contiguous.address), contiguous.size};
}

// A buffer's own memory if it is contiguous, and else a copy.
class Packed {
public:
    Packed(Team& team, const Buffer& buffer)
        : team_(team),
          buffer_(buffer),
          bytes_(buffer.layout != nullptr ? team.scratch(buffer.size) : bytes_of(buffer)) {}

    Bytes bytes() const { return bytes_; }
    // From the buffer.
    Step load() const { return buffer_.layout != nullptr ? team_.pack(buffer_, bytes_) : kNoStep; }
    // To the buffer.
    Step store() const {
        return buffer_.layout != nullptr ? team_.unpack(bytes_, buffer_) : kNoStep;
    }

private:
    Team& team_;
    const Buffer& buffer_;
    Bytes bytes_;
};

}  // namespace ib_rma::coll
