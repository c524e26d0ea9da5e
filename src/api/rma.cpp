#include "ib_rma/rma.h"

#include "api/boundary.hpp"
#include "rma/window.hpp"

using namespace ib_rma;       // NOLINT(google-build-using-namespace)
using namespace ib_rma::rma;  // NOLINT(google-build-using-namespace)

static_assert(IB_RMA_SERVICE_VCI == kServiceVci);

namespace {

Locks& locks_of(ib_rma_window* window) {
    return *reinterpret_cast<Locks*>(window);
}

Window& window_of(ib_rma_window* window) {
    return static_cast<Window&>(locks_of(window));
}

ib_rma_window* handle_of(Locks& window) {
    return reinterpret_cast<ib_rma_window*>(&window);
}

// A window that lies wholly in shared memory has no VCI.
template <class Body>
int on_window(Locks& window, Body body) {
    return window.handover != nullptr ? guarded<int>(*window.handover, IB_RMA_ERROR, body)
                                      : guarded<int>(IB_RMA_ERROR, body);
}

template <class Owner, class... Parameters>
int start(Owner& window, Task (Owner::*task)(Parameters...),
          std::type_identity_t<Parameters>... arguments) {
    return on_window(window, [&] { return window.tasks().start((window.*task)(arguments...)); });
}

template <Call::Kind Kind>
[[gnu::noinline]] int transfer_any(Window& window, void* origin, size_t size, int rank,
                                   int64_t displacement, const ib_rma_layouts* layouts) {
    return guarded<int>(*window.handover, IB_RMA_ERROR, [&] {
        if (Target* target = window.find(rank);
            layouts == nullptr && size != 0 && target != nullptr) {
            if (target->append<Kind>(origin, size, displacement) ||
                target->post_alone<Kind>(origin, size, displacement)) {
                return 0;
            }
            if (const auto result = target->start_small<Kind>(origin, size, displacement)) {
                return *result;
            }
        }
        constexpr bool kIsPut = Kind == Call::Kind::kPut;
        const ib_rma_layouts where = layouts != nullptr ? *layouts : ib_rma_layouts{};
        Call call(Kind, kIsPut ? IB_RMA_REPLACE : IB_RMA_NO_OP,
                  to_buffer({where.target_offset, size, where.target}));
        (kIsPut ? call.operands : call.results) =
            LocalOperand(to_buffer({address_of(origin), size, where.origin}));
        return window.issue(call, rank, displacement);
    });
}

constexpr size_t kWord = sizeof(uint64_t);

// The first two steps each have a copy for a single word.
template <Call::Kind Kind>
[[gnu::noinline, gnu::flatten]] int post_word(Window& window, void* origin, Target& target,
                                              int rank, int64_t displacement) {
    try {
        if (const TentativeGuard guard(*window.handover);
            guard.has_engine() && target.post_alone<Kind>(origin, kWord, displacement)) {
            return 0;
        }
    } catch (...) {
        record_error();
        return IB_RMA_ERROR;
    }
    return transfer_any<Kind>(window, origin, kWord, rank, displacement, nullptr);
}

// It calls nothing, and saves no registers, if it can append.
template <Call::Kind Kind>
int transfer(Window& window, void* origin, size_t size, int rank, int64_t displacement,
             const ib_rma_layouts* layouts) {
    Target* target = layouts == nullptr && size == kWord ? window.find(rank) : nullptr;
    if (target == nullptr) {
        return transfer_any<Kind>(window, origin, size, rank, displacement, layouts);
    }
    if (const TentativeGuard guard(*window.handover);
        guard.has_engine() && target->append<Kind>(origin, kWord, displacement)) {
        return 0;
    }
    return post_word<Kind>(window, origin, *target, rank, displacement);
}

}  // namespace

int ib_rma_test(ib_rma_window* window, int ticket) {
    return on_window(locks_of(window), [&] {
        TaskQueue& tasks = locks_of(window).tasks();
        if (tasks.take_wish_for_service()) {
            locks_of(window).assist_service();
        }
        return tasks.collect(ticket);
    });
}

int ib_rma_window_create(ib_rma_vci* vci, const ib_rma_window_spec* spec,
                         const ib_rma_window_host* host, ib_rma_window** window,
                         ib_rma_descriptors* descriptors) {
    return guarded<int>(*vci, IB_RMA_ERROR, [&] {
        // NOLINTNEXTLINE(bugprone-unchecked-optional-access): a native window needs an adapter
        Window& created = vci->rma->create_window(*spec, *host);
        *window = handle_of(created);
        *descriptors = created.descriptors();
        return start(created, &Window::describe);
    });
}

void ib_rma_window_open(ib_rma_window* window) {
    on_window(locks_of(window), [&] { return window_of(window).open(), 0; });
}

int ib_rma_shared_locks_create(uint64_t* words, ib_rma_window** window) {
    return guarded([&] { *window = handle_of(*new SharedMemoryLocks(words)); });
}

uint64_t* ib_rma_window_free(ib_rma_window* window) {
    uint64_t* shared = locks_of(window).shared_word();
    on_window(locks_of(window), [&] { return locks_of(window).destroy(), 0; });
    return shared;
}

void ib_rma_set_same_operation(ib_rma_window* window, bool is_same) {
    on_window(locks_of(window), [&] { return window_of(window).set_same_operation(is_same), 0; });
}

int ib_rma_attach(ib_rma_window* window, const void* base, size_t size) {
    return on_window(locks_of(window), [&] {
        return window_of(window).attach({address_of(base), size});
    });
}

int ib_rma_detach(ib_rma_window* window, const void* base) {
    return start(window_of(window), &Window::detach, address_of(base));
}

[[gnu::flatten]] int ib_rma_put(ib_rma_window* window, const void* origin, size_t size, int rank,
                                int64_t displacement, const ib_rma_layouts* layouts) {
    return transfer<Call::Kind::kPut>(window_of(window), const_cast<void*>(origin), size, rank,
                                      displacement, layouts);
}

[[gnu::flatten]] int ib_rma_get(ib_rma_window* window, void* origin, size_t size, int rank,
                                int64_t displacement, const ib_rma_layouts* layouts) {
    return transfer<Call::Kind::kGet>(window_of(window), origin, size, rank, displacement, layouts);
}

int ib_rma_accumulate(ib_rma_window* window, const ib_rma_accumulation* accumulation,
                      const ib_rma_target* target) {
    return on_window(locks_of(window), [&] {
        Call call(Call::Kind::kAccumulate, accumulation->operation, to_buffer(target->buffer));
        call.element = accumulation->element;
        call.element_size = accumulation->element_size;
        call.is_ordered = !accumulation->unordered;
        call.compare = accumulation->compare;
        call.operands = LocalOperand(to_buffer(accumulation->origin).first(call.remote.size));
        call.results = LocalOperand(to_buffer(accumulation->result).first(call.remote.size));
        return window_of(window).issue(call, target->rank, target->displacement);
    });
}

int ib_rma_notify(ib_rma_window* window, int rank, void* request) {
    return on_window(locks_of(window), [&] { return window_of(window).notify(rank, request), 0; });
}

int ib_rma_lock(ib_rma_window* window, int rank, bool exclusive, bool no_check) {
    return start(locks_of(window), &Locks::lock, rank, exclusive, no_check);
}

int ib_rma_unlock(ib_rma_window* window, int rank) {
    return start(locks_of(window), &Locks::unlock, rank);
}

int ib_rma_flush(ib_rma_window* window, int rank, bool remote) {
    return start(window_of(window), &Window::flush, rank, remote);
}

int ib_rma_fence(ib_rma_window* window, bool no_precede, bool no_succeed) {
    return start(window_of(window), &Window::fence, no_precede, no_succeed);
}

void ib_rma_fence_voted(ib_rma_window* window, bool any_yes) {
    window_of(window).expect_rdma(any_yes);
}

int ib_rma_post(ib_rma_window* window, const int* origins, int count, bool no_check) {
    return start(window_of(window), &Window::post, {origins, origins + count}, no_check);
}

int ib_rma_start(ib_rma_window* window, const int* targets, int count, bool no_check) {
    return start(window_of(window), &Window::start, {targets, targets + count}, no_check);
}

int ib_rma_complete(ib_rma_window* window) {
    return start(window_of(window), &Window::complete);
}

int ib_rma_has_exposure_ended(ib_rma_window* window) {
    return on_window(locks_of(window), [&] {
        if (!window_of(window).has_exposure_ended()) {
            window_of(window).assist_service();
        }
        return window_of(window).has_exposure_ended();
    });
}

void ib_rma_count_rma_fallback(ib_rma_vci* vci) {
    ++vci->engine.counters().rma_am_fallback;
}
