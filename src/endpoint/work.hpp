// What an endpoint keeps queued on behalf of the layers above. They own the objects.
#pragma once

#include <boost/intrusive/slist.hpp>
#include <cstdint>

namespace ib_rma {

class Endpoint;

using FifoHook =
    boost::intrusive::slist_base_hook<boost::intrusive::link_mode<boost::intrusive::normal_link>>;
template <class T>
using Fifo = boost::intrusive::slist<T, boost::intrusive::cache_last<true>,
                                     boost::intrusive::constant_time_size<false>>;

template <class T>
T& take_front(Fifo<T>& fifo) {
    T& first = fifo.front();
    fifo.pop_front();
    return first;
}

// Something to post, in order with everything else on its endpoint, as room allows. It is what
// uct_pending_req_t is in UCX.
class Operation : public FifoHook {
public:
    // These two may run on the service thread, and then touch only the operation and the
    // endpoint: not the host, and not the registration cache.
    // Posts what it can, and submits nothing. True once nothing is left to post.
    virtual bool advance(Endpoint& endpoint) = 0;
    // Follows the last advance, when the operation is off the queue and may free itself. One that
    // has more to do asks Engine::put_off() first.
    virtual void posted() = 0;
    // Comes instead of posted() if the process shuts down first.
    virtual void abandon() noexcept = 0;
    // And this if it fails. By default the VCI cannot go on.
    virtual void fail(Endpoint& endpoint);

protected:
    ~Operation() = default;
};

// One on the heap, that nobody waits for.
class DisposableOperation : public Operation {
public:
    virtual ~DisposableOperation() = default;
    void posted() final { delete this; }
    void abandon() noexcept final { delete this; }
    void fail(Endpoint& /*endpoint*/) final { delete this; }
};

// A callback, as uct_completion_t. It waits for a work request, and so for all before it on the
// same endpoint. A lent engine's completions wait for the application, unless they only free a
// buffer.
class Completion : public FifoHook {
public:
    virtual void completed() = 0;
    virtual bool only_frees_buffer() const { return false; }
    // On the service thread, and like advance(): what must be posted before it is complete, if any.
    virtual Operation* follow_up() { return nullptr; }
    virtual const char* operation() const { return "a send"; }
    // Comes instead of completed() if the process shuts down first.
    virtual void abandon() noexcept = 0;
    // And this if it fails. By default the VCI cannot go on.
    virtual void fail(Endpoint& endpoint);

    uint64_t sequence = 0;  // of the request, for SendQueue

protected:
    ~Completion() = default;
};

}  // namespace ib_rma
