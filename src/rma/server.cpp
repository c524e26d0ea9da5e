#include "rma/server.hpp"

#include "base/error.hpp"

namespace ib_rma::rma {
namespace {

constexpr size_t kPageOfWords = 4096;

static_assert(kPacketOverhead + kPacketBytes <= kLeastMaxFrame);

}  // namespace

Server::Server(Fabric& fabric)
    : atomics(fabric.adapter().limits().atomics == IBV_ATOMIC_NONE ? Atomics::kUnusable
                                                                   : Atomics::kUntested),
      adapter_(fabric.adapter()),
      service_(fabric.service()),
      puller_(std::bind_front(&Server::window_for, this)) {
    const auto held = service_.lock();
    service_.engine().handle<RequestsFrame, &Server::on_requests>(*this);
    service_.engine().handle<PullFrame, &Server::on_pull>(*this);
}

bool Server::prepare_to_pull() {
    const auto held = service_.lock();
    return puller_.open(adapter_);
}

uint64_t Server::add(Exposed& window) {
    const auto held = service_.lock();
    return windows_.add(window);
}

void Server::remove(uint64_t handle) {
    const auto held = service_.lock();
    windows_.remove(handle);
}

uint64_t Server::open_epoch(uint64_t handle) {
    const auto held = service_.lock();
    const uint64_t opening = ++windows_.find(handle)->openings;
    puller_.resume(handle);
    return opening;
}

PinnedWord Server::take_word() {
    const auto held = service_.lock();
    if (free_words_.empty()) {
        try {
            pages_.emplace_back(adapter_, kPageOfWords, Access::kAll);
        } catch (const Error&) {
            return {};
        }
        auto* words = reinterpret_cast<uint64_t*>(pages_.back().data());
        for (uint64_t& word : std::span(words, kPageOfWords / sizeof(uint64_t))) {
            free_words_.push_back({&word, pages_.back().rkey()});
        }
    }
    const PinnedWord taken = free_words_.back();
    free_words_.pop_back();
    *taken.word = 0;
    return taken;
}

void Server::give_back(PinnedWord word) {
    if (word.word != nullptr) {
        const auto held = service_.lock();
        free_words_.push_back(word);
    }
}

Exposed& Server::window_for(Endpoint& from, uint64_t handle) {
    Exposed* window = windows_.find(handle);
    if (window == nullptr) {
        from.reject("a request for a window that does not exist");
    }
    return *window;
}

void Server::on_requests(Endpoint& from, const RequestsFrame& frame) {
    puller_.serve(from, frame, payload_of(frame));
}

void Server::on_pull(Endpoint& from, const PullFrame& frame) {
    puller_.pull(from, frame);
}

}  // namespace ib_rma::rma
