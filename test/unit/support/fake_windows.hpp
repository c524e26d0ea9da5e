// A window over all ranks of a FakeJob, on one VCI, for one thread at a time.
#pragma once

#include <functional>

#include "ib_rma/rma.h"
#include "support/fake_job.hpp"

namespace ib_rma {

// The job must close before this goes, unless free() has been called.
class FakeWindows {
public:
    FakeWindows(size_t bytes, int vci) : bytes_(bytes), vci_(vci) {}

    void create(FakeJob& job, ib_rma_window_spec spec = {}) {
        job_ = &job;
        polled = job.size();
        std::vector<ib_rma_descriptors> descriptors(job.size());
        for (int rank = 0; rank < job.size(); ++rank) {
            Rank& own = ranks_.emplace_back(Rank{this, rank, Bytes(bytes_), nullptr});
            spec.base = spec.is_dynamic ? nullptr : own.memory.data();
            spec.size = spec.is_dynamic ? 0 : bytes_;
            spec.displacement_unit = 1;
            spec.rank = rank;
            spec.ranks = job.size();
            if (ranks_per_node > 1) {
                spec.keeps_node_gate = rank % ranks_per_node == 0;
                spec.node_gate = spec.keeps_node_gate ? &gates_.emplace_back() : &gates_.back();
            }
            const ib_rma_window_host host{&own, connect, [](void*) {}};
            await(rank, ib_rma_window_create(job.vci(rank, vci_), &spec, &host, &own.window,
                                             &descriptors[rank]));
        }
        for (size_t to = 0; to < ranks_.size(); ++to) {
            for (size_t from = 0; from < ranks_.size(); ++from) {
                const size_t size = descriptors[from].size;
                std::memmove(static_cast<std::byte*>(descriptors[to].records) + from * size,
                             static_cast<std::byte*>(descriptors[from].records) + from * size,
                             size);
            }
            ib_rma_window_open(ranks_[to].window);
        }
    }
    void free() {
        for (const Rank& rank : ranks_) {
            ib_rma_window_free(rank.window);
        }
    }

    ib_rma_window* at(int rank) { return ranks_[rank].window; }
    Bytes& memory(int rank) { return ranks_[rank].memory; }

    // Turns a ticket into its result.
    int await(int rank, int result) {
        while (result >= IB_RMA_PENDING) {
            take_turn();
            result = ib_rma_test(at(rank), result);
        }
        return checked(result);
    }
    // Has a rank call a function of rma.h, and awaits the result.
    int call(int rank, auto function, auto... arguments) {
        return await(rank, function(at(rank), arguments...));
    }

    void put(int from, int to, const Bytes& data, int64_t at_byte = 0) {
        call(from, ib_rma_put, data.data(), data.size(), to, at_byte, nullptr);
    }
    void get(int from, int to, Bytes& data, int64_t at_byte = 0) {
        call(from, ib_rma_get, data.data(), data.size(), to, at_byte, nullptr);
    }
    // No adapter adds doubles, so the target's service VCI does. `old` may be empty.
    void add(int from, int to, std::span<const double> terms, std::span<double> old = {}) {
        ib_rma_accumulation sum{};
        sum.origin = buffer_of(terms.data(), terms.size_bytes());
        sum.result = buffer_of(old.data(), old.size_bytes());
        sum.operation = IB_RMA_SUM;
        sum.element = IB_RMA_DOUBLE;
        sum.element_size = sizeof(double);
        const ib_rma_target target{to, 0, {0, terms.size_bytes(), nullptr}};
        call(from, ib_rma_accumulate, &sum, &target);
    }

    // What happens during a wait.
    std::function<void()> take_turn = [this] {
        int busy = 0;
        for (int rank = 0; rank < polled; ++rank) {
            busy += checked(ib_rma_poll(job_->vci(rank, vci_)));
        }
        FakeJob::rest_if_idle(busy, deadline_);
    };
    int polled = 0;                            // the first so many ranks
    ib_rma_locality locality = IB_RMA_REMOTE;  // of other ranks
    int ranks_per_node = 1;                    // that share a gate

private:
    struct Rank {
        FakeWindows* all;
        int rank;
        Bytes memory;
        ib_rma_window* window;
    };

    static ib_rma_buffer buffer_of(const void* data, size_t size) {
        return {address_of(data), size, nullptr};
    }
    static ib_rma_endpoint* connect(void* context, int rank, ib_rma_locality* locality) {
        const Rank& own = *static_cast<Rank*>(context);
        *locality = rank == own.rank ? IB_RMA_ON_NODE : own.all->locality;
        return own.all->job_->peer(own.rank, rank, own.all->vci_, IB_RMA_SERVICE_VCI);
    }

    FakeJob* job_ = nullptr;
    size_t bytes_;
    int vci_;
    std::deque<Rank> ranks_;
    std::deque<uint64_t> gates_;
    Clock::time_point deadline_ = Clock::system().now() + std::chrono::minutes(2);
};

}  // namespace ib_rma
