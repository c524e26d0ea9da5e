#include "ib_rma/rma.h"

#include "api/boundary.hpp"
#include "rma/window.hpp"

using namespace ib_rma;       // NOLINT(google-build-using-namespace)
using namespace ib_rma::rma;  // NOLINT(google-build-using-namespace)

static_assert(IB_RMA_SERVICE_VCI == kServiceVci);

namespace {

Window& window_of(ib_rma_window* window) {
    return *reinterpret_cast<Window*>(window);
}

Destination destination_of(const ib_rma_target& target) {
    return {target.rank, target.displacement, to_buffer(target.buffer)};
}

Buffer local_part(const ib_rma_buffer& local, const ib_rma_target& target) {
    return to_buffer(local).first(target.buffer.size);
}

// Out of line, so that the path of a single word calls nothing and saves no registers.
[[gnu::noinline]] int join_put(Window& window, const void* origin, size_t size, int rank,
                               int64_t displacement) {
    return guarded<int>(IB_RMA_ERROR, [&] {
        return size != 0 && (window.join_put(origin, size, rank, displacement, false) ||
                             window.join_put(origin, size, rank, displacement, true));
    });
}

[[gnu::noinline]] int begin_get(Window& window, void* origin, size_t size, int rank,
                                int64_t displacement) {
    return guarded<int>(IB_RMA_ERROR, [&] {
        return size != 0 && window.join_get(origin, size, rank, displacement, true);
    });
}

// A lock, or the only gate, of a window whose ranks all share memory.
class SharedWord final : public LockWord, public Gates {
public:
    SharedWord(uint64_t& word, const ib_rma_window_host& host) : word_(word), host_(host) {}

    uint64_t add(uint64_t amount) override { return std::atomic_ref(word_).fetch_add(amount); }
    uint64_t change(Which /*which*/, GateChange change) override {
        return change_gate(word_, change);
    }
    void idle() override { host_.progress(host_.context); }

private:
    uint64_t& word_;
    const ib_rma_window_host& host_;
};

}  // namespace

ib_rma_window* ib_rma_window_create(ib_rma_vci* vci, const ib_rma_window_spec* spec,
                                    const ib_rma_window_host* host, ib_rma_exposures* exposures) {
    return guarded<ib_rma_window*>(nullptr, [&] {
        Window& window = vci->rma.create_window(*spec, *host);
        *exposures = window.exposures();
        return reinterpret_cast<ib_rma_window*>(&window);
    });
}

void ib_rma_window_open(ib_rma_window* window) {
    window_of(window).open();
}

uint64_t* ib_rma_node_gate(ib_rma_window* window) {
    return window_of(window).spec().node_gate;
}

int ib_rma_window_free(ib_rma_window* window) {
    return guarded([&] { window_of(window).origin().free_window(window_of(window)); });
}

void ib_rma_set_same_operation(ib_rma_window* window, bool is_same) {
    window_of(window).set_same_operation(is_same);
}

int ib_rma_attach(ib_rma_window* window, const void* base, size_t size) {
    return guarded<int>(IB_RMA_ERROR, [&] {
        return window_of(window).attach({address_of(base), size});
    });
}

int ib_rma_detach(ib_rma_window* window, const void* base) {
    return guarded([&] { window_of(window).detach(address_of(base)); });
}

[[gnu::flatten]] int ib_rma_join_put(ib_rma_window* window, const void* origin, size_t size,
                                     int rank, int64_t displacement) {
    return size == sizeof(uint64_t) &&
                   window_of(window).join_put(origin, sizeof(uint64_t), rank, displacement, false)
               ? 1
               : join_put(window_of(window), origin, size, rank, displacement);
}

[[gnu::flatten]] int ib_rma_join_get(ib_rma_window* window, void* origin, size_t size, int rank,
                                     int64_t displacement) {
    return size != 0 && window_of(window).join_get(origin, size, rank, displacement, false)
               ? 1
               : begin_get(window_of(window), origin, size, rank, displacement);
}

int ib_rma_put(ib_rma_window* window, const ib_rma_buffer* origin, const ib_rma_target* target) {
    return guarded<int>(IB_RMA_ERROR, [&] {
        return window_of(window).put(local_part(*origin, *target), destination_of(*target));
    });
}

int ib_rma_get(ib_rma_window* window, const ib_rma_buffer* origin, const ib_rma_target* target) {
    return guarded<int>(IB_RMA_ERROR, [&] {
        return window_of(window).get(local_part(*origin, *target), destination_of(*target));
    });
}

int ib_rma_accumulate(ib_rma_window* window, const ib_rma_accumulation* accumulation,
                      const ib_rma_target* target) {
    return guarded<int>(IB_RMA_ERROR, [&] {
        Stream operands(local_part(accumulation->origin, *target));
        Stream results(local_part(accumulation->result, *target));
        const Action action{accumulation->operation,
                            accumulation->element,
                            accumulation->element_size,
                            operands.buffer.size != 0 ? &operands : nullptr,
                            results.buffer.size != 0 ? &results : nullptr,
                            accumulation->compare};
        return window_of(window).accumulate({action, !accumulation->unordered},
                                            destination_of(*target));
    });
}

int ib_rma_admit(ib_rma_window* window, const ib_rma_target* target, bool is_put) {
    return guarded<int>(IB_RMA_ERROR,
                        [&] { return window_of(window).admit(destination_of(*target), is_put); });
}

int ib_rma_notify(ib_rma_window* window, int rank, void* request) {
    return guarded([&] { window_of(window).notify(rank, request); });
}

int ib_rma_lock(ib_rma_window* window, int rank, bool exclusive, bool no_check) {
    return guarded([&] { window_of(window).lock(rank, exclusive, no_check); });
}

int ib_rma_lock_all(ib_rma_window* window, bool no_check) {
    return guarded([&] { window_of(window).lock_all(no_check); });
}

int ib_rma_unlock(ib_rma_window* window, int rank) {
    return guarded([&] {
        rank == IB_RMA_ALL_RANKS ? window_of(window).unlock_all() : window_of(window).unlock(rank);
    });
}

int ib_rma_flush(ib_rma_window* window, int rank, bool remote) {
    return guarded([&] {
        Window& flushed = window_of(window);
        const Engine& engine = flushed.origin().engine;
        const uint64_t polls = engine.polls();
        rank == IB_RMA_ALL_RANKS ? flushed.flush_all(remote) : flushed.flush(rank, remote);
        // A program may spin on a flush that has nothing to wait for.
        if (engine.polls() == polls) {
            flushed.make_progress();
        }
    });
}

int ib_rma_fence(ib_rma_window* window, bool no_precede) {
    return guarded<int>(IB_RMA_ERROR, [&] { return window_of(window).fence(no_precede); });
}

void ib_rma_fence_voted(ib_rma_window* window, bool any_yes) {
    window_of(window).expect_rdma(any_yes);
}

int ib_rma_post(ib_rma_window* window, const int* origins, int count) {
    return guarded([&] { window_of(window).post({origins, origins + count}); });
}

int ib_rma_start(ib_rma_window* window, const int* targets, int count) {
    return guarded([&] { window_of(window).start({targets, targets + count}); });
}

int ib_rma_complete(ib_rma_window* window, const int* targets, int count) {
    return guarded([&] { window_of(window).complete({targets, targets + count}); });
}

int ib_rma_end_exposure(ib_rma_window* window, int origins, bool wait) {
    return guarded<int>(IB_RMA_ERROR,
                        [&] { return window_of(window).end_exposure(origins, wait); });
}

uint64_t ib_rma_lock_word_shared(uint64_t* word, bool holds_others, uint32_t* history,
                                 const ib_rma_window_host* host) {
    SharedWord shared(*word, *host);
    return lock_shared(shared, holds_others, *history);
}

uint64_t ib_rma_lock_word_exclusive(uint64_t* word, uint64_t* gate, uint32_t* epochs,
                                    const ib_rma_window_host* host) {
    SharedWord shared(*word, *host);
    SharedWord gates(*gate, *host);
    return lock_behind_gate(shared, *gate, *epochs, gates);
}

void ib_rma_unlock_word(uint64_t* word, uint64_t release) {
    std::atomic_ref<uint64_t>(*word).fetch_add(release);
}

void ib_rma_enter_gate(uint64_t* gate, uint32_t* epochs, const ib_rma_window_host* host) {
    SharedWord shared(*gate, *host);
    enter_gate(*gate, Entrant::kLockAll, *epochs, shared);
}

void ib_rma_leave_gate(uint64_t* gate, bool exclusive, uint32_t* epochs) {
    leave_gate(*gate, exclusive ? Entrant::kExclusive : Entrant::kLockAll, *epochs);
}

void ib_rma_count_rma_fallback(ib_rma_vci* vci) {
    ++vci->engine.counters().rma_am_fallback;
}
