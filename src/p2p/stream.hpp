#pragma once

#include <algorithm>

#include "base/layout.hpp"
#include "transport/connection.hpp"

namespace ib_rma {

// Packs what is left of `data` into frames like `frame`, for as long as the connection takes them.
// Each is on the wire while the next is packed. True when all is posted.
template <class Frame>
bool stream_frames(Connection& connection, Frame frame, Cursor& data) {
    while (data.remaining() != 0) {
        const size_t bytes = std::min(data.remaining(), connection.max_frame() - sizeof(Frame));
        std::byte* place = connection.reserve(sizeof(Frame) + bytes);
        if (place == nullptr) {
            return false;
        }
        frame.header = header_for<Frame>(bytes);
        data.gather(write_frame(place, frame), bytes);
        connection.commit();
    }
    return true;
}

}  // namespace ib_rma
