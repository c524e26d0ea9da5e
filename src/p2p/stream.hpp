#pragma once

#include <algorithm>

#include "base/layout.hpp"
#include "endpoint/endpoint.hpp"
#include "ib_rma/types.h"

namespace ib_rma {

inline Buffer to_buffer(const ib_rma_buffer& buffer) {
    return {buffer.address, buffer.size, reinterpret_cast<const Layout*>(buffer.layout)};
}

// Packs what is left of `data` into frames like `frame`, for as long as the endpoint takes them.
// Each is on the wire while the next is packed. True when all is posted.
template <class Frame>
bool stream_frames(Endpoint& endpoint, Frame frame, Cursor& data,
                   Endpoint::Route way = Endpoint::Route::kAny) {
    while (data.remaining() != 0) {
        const size_t bytes = std::min(data.remaining(), endpoint.max_frame() - sizeof(Frame));
        std::byte* place = endpoint.reserve(sizeof(Frame) + bytes);
        if (place == nullptr) {
            return false;
        }
        frame.header = header_for<Frame>(bytes);
        data.gather(write_frame(place, frame), bytes);
        endpoint.commit(way);
    }
    return true;
}

}  // namespace ib_rma
