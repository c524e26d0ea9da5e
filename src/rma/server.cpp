#include "rma/server.hpp"

#include "base/error.hpp"

namespace ib_rma::rma {
namespace {

constexpr size_t kPageOfWords = 4096;

static_assert(sizeof(RequestsFrame) + kPacketBytes <= kLeastMaxFrame);

}  // namespace

Server::Server(Fabric& fabric)
    : atomics(fabric.adapter().limits().atomics == IBV_ATOMIC_NONE ? Atomics::kUnusable
                                                                   : Atomics::kUntested),
      adapter_(fabric.adapter()),
      service_(fabric.service()) {
    const auto held = service_.lock();
    service_.engine().handle<RequestsFrame, &Server::on_requests>(*this);
}

uint64_t Server::add(Exposed& window) {
    const auto held = service_.lock();
    return windows_.add(window);
}

void Server::remove(uint64_t handle) {
    const auto held = service_.lock();
    windows_.remove(handle);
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

void Server::on_requests(Connection& from, const RequestsFrame& frame) {
    Exposed* window = windows_.find(frame.window);
    if (window == nullptr) {
        from.reject("a request for a window that does not exist");
    }
    const size_t fetched = window->serve(frame.header.word(), payload_of(frame), reply_);
    if (frame.reply_to != 0) {
        from.send_frame(ReplyFrame{header_for<ReplyFrame>(fetched), frame.reply_to},
                        std::span(reply_).first(fetched));
    }
}

}  // namespace ib_rma::rma
