#include <chrono>
#include <memory>
#include <numeric>
#include <vector>

#include "base/bytes.hpp"
#include "ib_rma/p2p.h"
#include "ib_rma/process.h"
#include "ib_rma/settings.h"
#include "tools/info/survey.hpp"

namespace ib_rma::info {
namespace {

using namespace std::chrono_literals;

// Longer than the transport takes to give up and say why.
constexpr auto kPatience = 60s;

struct Exchange {
    ib_rma_receive receive{};
    bool sent = false;
    bool received = false;
};

void must(bool succeeded) {
    if (!succeeded) {
        throw Error(ib_rma_error());
    }
}

ib_rma_host host_services() {
    ib_rma_host host{};
    host.send_done = [](void* exchange) { static_cast<Exchange*>(exchange)->sent = true; };
    host.receive_done = [](ib_rma_receive* receive, const ib_rma_status*, size_t) {
        reinterpret_cast<Exchange*>(receive)->received = true;
    };
    host.matched_tag_bits = INT32_MAX;
    return host;
}

}  // namespace

std::string run_self_test() {
    constexpr size_t kMostWords = kMiB / sizeof(uint64_t);
    // These outlive the adapter, which may still be using them when something fails.
    std::vector<uint64_t> sent(kMostWords);
    std::vector<uint64_t> received(kMostWords);
    Exchange exchange;

    const ib_rma_host host = host_services();
    ib_rma_process* opened = nullptr;
    ib_rma_job job{};
    job.size = job.ranks_on_node = job.vcis = 1;
    job.needs_adapter = true;
    ib_rma_settings_load();
    must(ib_rma_settings_check(false) == 0 && ib_rma_open(&host, &job, &opened) == 0);
    const std::unique_ptr<ib_rma_process, void (*)(ib_rma_process*)> process(opened, ib_rma_close);
    ib_rma_vci* vci = ib_rma_vci_of(opened, 0);
    ib_rma_address address{};
    ib_rma_own_address(opened, &address);
    ib_rma_endpoint* self = ib_rma_connect(vci, &address, 0, 0);
    must(self != nullptr);

    for (size_t words = 1; words <= kMostWords; words *= 2) {
        std::iota(sent.begin(), sent.end(), words << 32);
        const size_t size = words * sizeof(uint64_t);
        const ib_rma_buffer source{address_of(sent.data()), size, nullptr};
        const ib_rma_buffer destination{address_of(received.data()), size, nullptr};
        const ib_rma_envelope envelope{};
        exchange = {};
        must(ib_rma_post_receive(vci, &exchange.receive, &destination, 0, 0, 0) != IB_RMA_ERROR &&
             ib_rma_send(vci, self, &source, &envelope, false, &exchange) == 0);
        const auto deadline = std::chrono::steady_clock::now() + kPatience;
        while (!exchange.sent || !exchange.received) {
            must(ib_rma_poll(vci) != IB_RMA_ERROR);
            if (std::chrono::steady_clock::now() > deadline) {
                fail("a message of ", size, " bytes did not arrive. Try ibv_rc_pingpong here.");
            }
        }
        if (std::memcmp(sent.data(), received.data(), size) != 0) {
            fail("a message of ", size, " bytes arrived damaged. Do not use this adapter.");
        }
    }
    return "messages of 8 bytes to 1 MiB came back whole";
}

}  // namespace ib_rma::info
