// Several ranks in one process, driven through the C interface by a host that only takes notes.
#pragma once

#include <sys/mman.h>

#include <chrono>
#include <cstdlib>
#include <deque>
#include <map>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include "api/boundary.hpp"
#include "ib_rma/p2p.h"
#include "ib_rma/process.h"

namespace ib_rma {

using Bytes = std::vector<std::byte>;

inline Bytes pattern(size_t size, unsigned seed) {
    std::minstd_rand random(seed + 1);
    Bytes bytes(size);
    for (std::byte& byte : bytes) {
        byte = static_cast<std::byte>(random());
    }
    return bytes;
}

inline int checked(int result) {
    if (result == IB_RMA_ERROR) {
        throw Error(ib_rma_error());
    }
    return result;
}

// Sets a variable for as long as it lives. softhca reads its options whenever an adapter opens.
// NOLINTBEGIN(concurrency-mt-unsafe): the library's threads do not read the environment
class ScopedVariable {
public:
    ScopedVariable(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
    ScopedVariable(const ScopedVariable&) = delete;
    ScopedVariable& operator=(const ScopedVariable&) = delete;
    ~ScopedVariable() { unsetenv(name_); }

private:
    const char* name_;
};
// NOLINTEND(concurrency-mt-unsafe)

struct ZeroPages {
    explicit ZeroPages(size_t size)
        : address(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
          size(size) {}
    ZeroPages(const ZeroPages&) = delete;
    ZeroPages& operator=(const ZeroPages&) = delete;
    ~ZeroPages() { munmap(address, size); }

    void* address;
    size_t size;
};

struct FakeRequest {
    ib_rma_buffer buffer(const Layout* layout = nullptr, size_t size = SIZE_MAX) {
        return {address_of(data.data()), std::min(size, data.size()),
                reinterpret_cast<const ib_rma_layout*>(layout)};
    }

    ib_rma_receive storage{};  // first, so that its address is the request's
    Bytes data;
    bool done = false;
    bool cancelled = false;
    ib_rma_status status{};
    size_t received = 0;
};

// One at a time, since the host's callbacks have no context.
class FakeJob {
public:
    // `nodes` has a number for each rank. Those with the same one share memory.
    FakeJob(int size, const Settings& settings, int vcis = 1, const Platform& platform = {},
            const std::vector<int>& nodes = {})
        : nodes(nodes), processes_(size) {
        current_ = this;
        for (int rank = 0; rank < size; ++rank) {
            Job job{rank, size, vcis, platform};
            if (!nodes.empty()) {
                job.ranks_on_node = static_cast<int>(std::ranges::count(nodes, nodes[rank]));
                job.index_on_node =
                    static_cast<int>(std::count(nodes.begin(), nodes.begin() + rank, nodes[rank]));
                job.node_memory =
                    node_memory_
                        .try_emplace(nodes[rank], ib_rma_node_bytes(job.ranks_on_node, vcis))
                        .first->second.address;
                job.needs_adapter = job.ranks_on_node != size;
            }
            processes_[rank].reset(new ib_rma_process(settings, make_host(), job));
            ib_rma_own_address(&process(rank), &addresses_.emplace_back());
        }
    }

    int size() const { return static_cast<int>(processes_.size()); }
    ib_rma_process& process(int rank) { return *processes_[rank]; }
    ib_rma_vci* vci(int rank, int index = 0) { return ib_rma_vci_of(&process(rank), index); }
    ib_rma_endpoint* peer(int from, int to, int index = 0, int remote_vci = 0) {
        ib_rma_endpoint* found = ib_rma_connect(vci(from, index), &addresses_[to], to, remote_vci);
        checked(found != nullptr ? 0 : IB_RMA_ERROR);
        return found;
    }
    const std::vector<ib_rma_address>& addresses() const { return addresses_; }
    Counters counters(int rank) { return processes_[rank]->fabric.counters(); }
    void close(int rank) { processes_[rank].reset(); }

    // Connects, and gives the sender far more credit than the receiver has buffers.
    void overdraw(ib_rma_endpoint* peer, int rank) {
        Endpoint& to = endpoint_of(peer);
        const auto is_ready = [&] {
            const EngineGuard guard(to.engine().handover());
            return to.is_ready() && (to.accept(CreditFrame{{}, 8000, 0}), true);
        };
        poll_until(is_ready, {rank});
    }

    FakeRequest& request(Bytes data) {
        requests_.emplace_back().data = std::move(data);
        return requests_.back();
    }

    // As the netmod does it.
    FakeRequest& send(int from, int to, int tag, Bytes data, bool synchronous = false) {
        FakeRequest& own = request(std::move(data));
        const ib_rma_buffer buffer = own.buffer();
        const ib_rma_envelope envelope{0, from, tag};
        own.done = checked(ib_rma_send(vci(from), peer(from, to), &buffer, &envelope, synchronous,
                                       nullptr)) == IB_RMA_SENT;
        if (!own.done) {
            start_send(from, to, tag, own, own.buffer(), synchronous);
        }
        return own;
    }
    void start_send(int from, int to, int tag, FakeRequest& own, const ib_rma_buffer& data,
                    bool synchronous = false) {
        const ib_rma_envelope envelope{0, from, tag};
        checked(ib_rma_send(vci(from), peer(from, to), &data, &envelope, synchronous, &own));
    }

    FakeRequest& receive(int at, int source, int tag, size_t capacity) {
        FakeRequest& own = request(Bytes(capacity));
        start_receive(at, source, tag, own, own.buffer());
        return own;
    }
    void start_receive(int at, int source, int tag, FakeRequest& own, const ib_rma_buffer& place) {
        checked(ib_rma_post_receive(vci(at), &own.storage, &place, 0, source, tag));
    }

    // Polls some ranks, or else all. Throws if the condition does not come true.
    template <class Condition>
    void poll_until(Condition condition, std::vector<int> ranks = {}) {
        if (ranks.empty()) {
            ranks.resize(processes_.size());
            std::iota(ranks.begin(), ranks.end(), 0);
        }
        const Clock::time_point deadline = Clock::system().now() + std::chrono::seconds(60);
        while (!condition()) {
            int busy = 0;
            for (const int rank : ranks) {
                busy += checked(ib_rma_poll(vci(rank)));
            }
            rest_if_idle(busy, deadline);
        }
    }
    // A service thread may need the core.
    static void rest_if_idle(int busy, Clock::time_point deadline) {
        if (busy != 0) {
            return;
        }
        if (Clock::system().now() > deadline) {
            fail("the job is stuck");
        }
        std::this_thread::yield();
    }
    FakeRequest& wait(FakeRequest& request, std::vector<int> ranks = {}) {
        poll_until([&] { return request.done; }, std::move(ranks));
        return request;
    }

    const std::vector<int> nodes;
    // In order of arrival, at any rank. The status's tag is the handler.
    std::vector<FakeRequest*> active_messages;
    size_t active_room = SIZE_MAX;  // the rest of an active message is dropped

private:
    static void finish(void* request) {
        if (std::exchange(static_cast<FakeRequest*>(request)->done, true)) {
            fail("a request was completed twice");
        }
    }
    static FakeRequest& note(const ib_rma_active_message& message) {
        FakeRequest& own = current_->request(Bytes(std::min(message.size, current_->active_room)));
        own.status.tag = message.handler;
        current_->active_messages.push_back(&own);
        return own;
    }
    static ib_rma_host make_host() {
        ib_rma_host host{};
        host.send_done = finish;
        host.send_cancelled = [](void* request) {
            static_cast<FakeRequest*>(request)->cancelled = true;
            finish(request);
        };
        host.receive_done = [](ib_rma_receive* storage, const ib_rma_status* status, size_t size) {
            auto* own = reinterpret_cast<FakeRequest*>(storage);
            own->status = *status;
            own->received = size;
            finish(own);
        };
        host.am_sent = [](void* request, int) { finish(request); };
        host.am_arrived = [](const ib_rma_active_message* message, const void* data) {
            FakeRequest& own = note(*message);
            copy_bytes(own.data.data(), data, own.data.size());
            finish(&own);
        };
        host.am_begin = [](const ib_rma_active_message* message, ib_rma_buffer* place) -> void* {
            FakeRequest& own = note(*message);
            *place = own.buffer();
            return &own;
        };
        host.am_end = [](void* token, size_t) { finish(token); };
        host.matched_tag_bits = INT32_MAX;
        return host;
    }

    struct Close {
        void operator()(ib_rma_process* process) const { ib_rma_close(process); }
    };

    static inline FakeJob* current_ = nullptr;
    std::deque<FakeRequest> requests_;  // outlive the processes
    std::map<int, ZeroPages> node_memory_;
    std::vector<ib_rma_address> addresses_;
    std::vector<std::unique_ptr<ib_rma_process, Close>> processes_;
};

}  // namespace ib_rma
