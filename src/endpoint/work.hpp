// What an endpoint keeps queued on behalf of the layers above. They own the objects, and
// either thread may call them.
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
    // Posts what it can, and submits nothing. True once nothing is left to post.
    virtual bool advance(Endpoint& endpoint) = 0;
    // Follows the last advance, when the operation is off the queue and may free itself.
    virtual void posted() = 0;
    // Comes instead of posted() if the process shuts down first.
    virtual void abandon() noexcept = 0;
    // And this if it fails. By default the VCI cannot go on.
    virtual void fail(Endpoint& endpoint);

protected:
    ~Operation() = default;
};

// A callback, as uct_completion_t. It waits for a work request, and so for all before it on the
// same endpoint.
class Completion : public FifoHook {
public:
    virtual void completed() = 0;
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
