#include "rma/batch.hpp"

#include <algorithm>
#include <bit>

#include "rma/rdma_queue.hpp"
#include "rma/reduction.hpp"

namespace ib_rma::rma {
namespace {

constexpr uint64_t kLine = 64;

size_t hash_of_line(uint64_t line) {
    return line * 0x9e3779b97f4a7c15 >> 54;
}

}  // namespace

RemoteAddress Batch::final_write() const {
    const Entry& last = entries_[count_ - 1];
    return last.verb == Verb::kWrite ? RemoteAddress{last.address, last.rkey} : RemoteAddress{};
}

void Batch::scatter_to(const Cursor& cursor, const Layout* layout) {
    scatter_ = cursor;
    scatter_layout_ = layout;
}

void Batch::atomic(RemoteAddress remote, const Atomic& change, std::byte* old) {
    used_ = round_up(used_, sizeof(uint64_t));
    looping_ |= Atomic::is_one_step(change.operation) ? 0 : 1U << count_;
    // Adding 0 would write the old value back, perhaps over a store of the target's.
    Entry& entry =
        begin_entry(change.operation == IB_RMA_NO_OP ? Verb::kRead : Verb::kAtomic, remote);
    extensible_ = Verb::kAtomic;
    entry.destination = old;
    entry.operand = change.operand;
    entry.expected = change.expected;
    entry.operation = change.operation;
    entry.element = change.element;
    extend(entry, {remote.address, sizeof(uint64_t)});
    has_results_ = true;
}

void Batch::read_back(RemoteAddress remote) {
    Entry& entry = begin_entry(Verb::kRead, remote);
    entry.destination = nullptr;
    extend(entry, {remote.address, 1});
    extensible_ = Verb::kAtomic;
}

Paths Batch::path_of(const Entry& entry) {
    if (entry.verb == Verb::kAtomic) {
        return Atomic::path_of(static_cast<ib_rma_operation>(entry.operation));
    }
    return entry.verb == Verb::kWrite ? kWritePath : kReadPath;
}

void Batch::summarize() {
    Summary& summary = summary_ ? *summary_ : summary_.emplace(Summary{});
    for (const Entry& entry : std::span(entries_).first(count_).subspan(summary.entries)) {
        summary.paths |= path_of(entry);
        for (uint64_t line = entry.address / kLine; line * kLine < entry.address + entry.length;
             ++line) {
            summary.lines[hash_of_line(line)] = true;
        }
    }
    // The last may yet grow.
    summary.entries = std::max(count_, 1U) - 1;
    summary.bytes = used_;
}

bool Batch::overlaps(const Footprint& footprint, Paths paths) {
    if (!summary_ || summary_->bytes != used_) {
        summarize();
    }
    const uint64_t first = footprint.begin / kLine;
    const uint64_t last = (footprint.end - 1) / kLine;
    bool is_near = last - first >= kEntries;
    for (uint64_t line = first; !is_near && line <= last; ++line) {
        is_near = summary_->lines[hash_of_line(line)];
    }
    return is_near && (summary_->paths & paths) != 0 &&
           std::ranges::any_of(std::span(entries_).first(count_), [&](const Entry& entry) {
               return Footprint(Block{entry.address, entry.length}).overlaps(footprint) &&
                      (path_of(entry) & paths) != 0;
           });
}

uint64_t Batch::outcome(const Entry& entry, uint64_t old) {
    apply(static_cast<ib_rma_operation>(entry.operation),
          static_cast<ib_rma_element>(entry.element), reinterpret_cast<std::byte*>(&old),
          reinterpret_cast<const std::byte*>(&entry.operand), nullptr, sizeof(old));
    return old;
}

inline WorkRequest Batch::describe(const Entry& entry, Sge& piece, uint32_t max_inline) const {
    piece = {address_of(data_) + entry.offset, entry.length, buffer_.lkey()};
    const RemoteAddress remote{entry.address, entry.rkey};
    if (entry.verb != Verb::kAtomic) {
        const bool is_write = entry.verb == Verb::kWrite;
        return {is_write ? Opcode::kWrite : Opcode::kRead,
                is_write && entry.length <= max_inline,
                {&piece, 1},
                remote};
    }
    if (entry.operation == IB_RMA_SUM) {
        return {Opcode::kFetchAdd, false, {&piece, 1}, remote, entry.operand};
    }
    const uint64_t swap =
        entry.operation == IB_RMA_COMPARE_AND_SWAP ? entry.operand : outcome(entry, entry.expected);
    return {Opcode::kCompareSwap, false, {&piece, 1}, remote, entry.expected, swap};
}

bool Batch::advance(Endpoint& endpoint) {
    seal();
    const uint32_t room = endpoint.room();
    if (room == 0) {
        return false;
    }
    if (unposted_ == 0) {
        unposted_ = UINT32_MAX >> (kEntries - count_);
    }
    if (looping_ != 0 && !std::exchange(is_looping_, true)) {
        endpoint.engine().handover().begin_work();
    }
    std::array<Sge, kEntries> pieces;  // NOLINT(*-member-init): filled as far as they are used
    const uint32_t max_inline = endpoint.max_inline();
    const auto wanted = static_cast<uint32_t>(std::popcount(unposted_));
    endpoint.post(std::min(wanted, room), wanted <= room ? this : nullptr, [&] {
        const int index = std::countr_zero(unposted_);
        unposted_ &= unposted_ - 1;
        return describe(entries_[index], pieces[index], max_inline);
    });
    return wanted <= room;
}

bool Batch::must_repeat(Entry& entry) const {
    uint64_t old = 0;
    std::memcpy(&old, data_ + entry.offset, sizeof(old));
    // An operation that would change nothing took effect when the word was read.
    return std::exchange(entry.expected, old) != old && outcome(entry, old) != old;
}

bool Batch::must_go_on() {
    for (uint32_t left = looping_; left != 0; left &= left - 1) {
        if (const int index = std::countr_zero(left); !must_repeat(entries_[index])) {
            looping_ &= ~(1U << index);
        }
    }
    if (looping_ != 0) {
        queue_.counters().rma_swap_retries += std::popcount(looping_);
        unposted_ = looping_;
    }
    return looping_ != 0;
}

void Batch::completed() {
    if (looping_ != 0 && must_go_on()) {
        queue_.endpoint().submit(*this);
        return;
    }
    if (scatter_layout_ != nullptr) {
        scatter_.scatter(data_, used_);
    }
    for (const Entry& entry : std::span(entries_).first(has_results_ ? count_ : 0)) {
        if (entry.verb != Verb::kWrite && entry.destination != nullptr) {
            copy_bytes(entry.destination, data_ + entry.offset, entry.length);
        }
    }
    RdmaQueue& queue = queue_;
    abandon();
    queue.report_completion();
}

void Batch::abandon() noexcept {
    if (is_looping_) {
        queue_.endpoint().engine().handover().end_work();
    }
    buffer_.release();
    queue_.remove(*this);
}

void LoneTransfer::completed() {
    if (buffer_ != nullptr) {
        copy_bytes(destination_, buffer_->data(), remote_.length);
    }
    RdmaQueue& queue = queue_;
    abandon();
    queue.report_completion();
}

void LoneTransfer::abandon() noexcept {
    if (buffer_ != nullptr) {
        buffer_->release();
    }
    queue_.remove(*this);
}

void ZeroCopyTransfer::finished() {
    RdmaQueue& queue = queue_;
    dropped();
    queue.report_completion();
}

void ZeroCopyTransfer::dropped() noexcept {
    queue_.remove(*this);
}

}  // namespace ib_rma::rma
