#include "rma/target.hpp"

namespace ib_rma::rma {

Target::Target(WindowContext& context, Endpoint& endpoint, ib_rma_locality locality,
               const WindowDescriptor& descriptor)
    : descriptor_(descriptor),
      context_(context),
      locality_(locality),
      // A write's completion shows only that the target's adapter has the data. That will do if
      // the news of it must enter the node through the same adapter.
      rdma_(*this, context.origin, endpoint, descriptor.most_bytes,
            (descriptor.flags & WindowDescriptor::kNeedsReadBack) != 0 || is_on_this_node() ||
                context.origin.always_reads_back),
      requests_(*this, context, endpoint, descriptor) {}

bool Target::begin_flush(bool remote, Mark& mark) {
    rdma_.end_run();
    requests_.flush(remote);
    if (!remote) {
        rdma_.post();
    } else if (!rdma_.post_with_read_back()) {
        return false;
    }
    mark = remote ? everything() : callers_memory();
    return true;
}

bool Target::close_epoch(Request request) {
    // The signal lets the target change what is being read. Writes, unless striped, are ahead of it
    // in the queue pair, and its arrival shows that they are in memory.
    Mark mark;
    begin_flush(false, mark);
    if (!has_reached({std::max(rdma_.last_read, rdma_.last_on_side), mark.replies})) {
        return false;
    }
    // After a fence this rank goes on, and its stripes could overtake such a write on another rail.
    requests_.signal(request, rdma_.forget_unread_writes() &&
                                  !context_.origin.fabric.rails().adapters().empty());
    return true;
}

bool Target::is_settled() const {
    return has_reached(everything()) && rdma_.endpoint().is_clear();
}

bool Target::retire() {
    is_busy_ = !rdma_.is_idle() || !requests_.is_idle();
    return !is_busy_;
}

Task Target::add_to_lock(uint64_t amount) {
    ++rdma_.counters().rma_lock_steps;
    uint64_t old = 0;
    if (descriptor_.lock_address == 0) {
        requests_.ask(Request::kAddToLock, amount, std::as_writable_bytes(std::span(&old, 1)));
    } else {
        co_await tasks().until([&] {
            return requests_.has_caught_up(true) &&
                   rdma_.fetch_add({descriptor_.lock_address, descriptor_.lock_rkey}, amount, old);
        });
    }
    co_await reached(everything());
    co_return old;
}

Task Target::unlock(uint64_t amount) {
    // The adapter keeps its own work in order, so that the release can follow it unawaited, and
    // serves as the read-back. It knows nothing of the target's CPU, of a loop's next try, or
    // of other adapters.
    if (amount == 0 || !requests_.is_idle() || descriptor_.lock_address == 0 ||
        !rdma_.has_completed(rdma_.last_on_side)) {
        Mark mark;
        co_await tasks().until([&] { return begin_flush(true, mark); });
        co_await reached(mark);
    }
    if (amount != 0) {
        // An atomic may overtake a read. A fenced work request could not, but some drivers then
        // hang after a retransmission, as Soft-RoCE has been seen to.
        co_await tasks().until([this] { return rdma_.drain(rdma_.last_read); }, false);
        rdma_.end_run();
        requests_.flush(true);
        co_await add_to_lock(amount);
    }
    co_return 0;
}

void Target::notify(void* request) {
    PendingRequest& pending = *context_.origin.requests.get();
    pending.mark = callers_memory();
    pending.request = request;
    pending_requests_.push_back(pending);
    complete_requests();
}

void Target::complete_requests() {
    while (!pending_requests_.empty() && has_reached(pending_requests_.front().mark)) {
        PendingRequest& pending = pending_requests_.front();
        pending_requests_.pop_front();
        context_.origin.engine.tell_host(
            [done = context_.host.request_done, request = pending.request] { done(request); });
        context_.origin.requests.put(&pending);
    }
}

}  // namespace ib_rma::rma
