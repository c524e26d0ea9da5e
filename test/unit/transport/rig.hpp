// What the tests of transports share.
#pragma once

#include <catch2/catch.hpp>

#include "support/fake_job.hpp"
#include "transport/transport.hpp"

namespace ib_rma {

inline InterfaceConfig interface_config(uint32_t depth) {
    return {.receive_buffers = 4,
            .buffer_size = 1024,
            .send_depth = depth,
            .send_completions = 2 * depth,
            .inline_limit = static_cast<uint32_t>(Settings().inline_limit),
            .peer_timeout = std::chrono::seconds(8)};
}

inline WorkCompletion await_completion(Interface& interface) {
    const Clock::time_point deadline = Clock::system().now() + std::chrono::seconds(60);
    WorkCompletion completion;
    while (!interface.poll_one(completion)) {
        FakeJob::rest_if_idle(0, deadline);
    }
    return completion;
}

// The packets that arrive before it go to `received`.
inline WorkCompletion await_send(Interface& interface, std::vector<Bytes>& received) {
    for (;;) {
        const WorkCompletion completion = await_completion(interface);
        if (!completion.is_receive) {
            return completion;
        }
        received.emplace_back(completion.packet.begin(), completion.packet.end());
        interface.repost(completion);
    }
}

}  // namespace ib_rma
