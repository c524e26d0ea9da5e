#pragma once

#include <vector>

#include "base/handle_table.hpp"
#include "endpoint/fabric.hpp"
#include "memory/pinned_buffer.hpp"
#include "rma/puller.hpp"

namespace ib_rma::rma {

struct PinnedWord {
    uint64_t* word = nullptr;
    uint32_t rkey = 0;
};

// The target's side of all of a process's windows. Its functions take the service's lock.
class Server {
public:
    explicit Server(Fabric& fabric);

    uint64_t add(Exposed& window);
    void remove(uint64_t handle);
    // Applies what has waited for the window's next opening, and returns that opening's number.
    uint64_t open_epoch(uint64_t handle);

    // A zero that adapters can add to, or null if no memory can be pinned. Windows share pages.
    PinnedWord take_word();
    void give_back(PinnedWord word);

    // False if there is no memory to read operands into.
    bool prepare_to_pull();

    // What the first window found out about the adapter.
    enum class Atomics { kUntested, kWorking, kUnusable };
    std::atomic<Atomics> atomics;

private:
    Exposed& window_for(Endpoint& from, uint64_t handle);
    void on_requests(Endpoint& from, const RequestsFrame& frame);
    void on_pull(Endpoint& from, const PullFrame& frame);

    const Adapter& adapter_;
    Service& service_;
    HandleTable<Exposed> windows_;
    std::vector<PinnedBuffer> pages_;
    std::vector<PinnedWord> free_words_;
    Puller puller_;
};

}  // namespace ib_rma::rma
