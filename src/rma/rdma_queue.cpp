#include "rma/rdma_queue.hpp"

#include "rma/target.hpp"

namespace ib_rma::rma {

RdmaQueue::RdmaQueue(Target& target, Origin& origin, Endpoint& endpoint, size_t most_bytes,
                     bool needs_read_back)
    : counters_(endpoint.counters()),
      target_(target),
      origin_(origin),
      endpoint_(endpoint),
      batch_bytes_(std::min(Batch::kBytes, most_bytes)),
      needs_read_back_(needs_read_back) {}

void RdmaQueue::remove(LoneTransfer& transfer) noexcept {
    work_.erase(work_.iterator_to(transfer));
    origin_.lone_transfers.put(&transfer);
}

void RdmaQueue::remove(Batch& batch) noexcept {
    if (&batch == batch_) {
        note_unread(std::exchange(batch_, nullptr)->final_write());
    }
    work_.erase(work_.iterator_to(batch));
    origin_.batches.put(&batch);
}

void RdmaQueue::remove(ZeroCopyTransfer& transfer) noexcept {
    work_.erase(work_.iterator_to(transfer));
    origin_.transfers.put(&transfer);
}

void RdmaQueue::report_completion() {
    if (work_.empty()) {
        watermark_ = {};
    }
    target_.complete_requests();
}

Batch* RdmaQueue::open_batch(size_t bytes) {
    IB_RMA_ASSERT(bytes <= batch_bytes_);
    if (batch_ != nullptr) {
        if (batch_->room() >= bytes && batch_->takes_more()) {
            return batch_;
        }
        post();
    }
    if (SendBuffer* buffer = origin_.batch_buffers->take(buffers_); buffer != nullptr) {
        batch_ = origin_.batches.get(*this, *buffer, batch_bytes_);
        enqueue(*batch_);
    }
    return batch_;
}

void RdmaQueue::end_operation() {
    IB_RMA_ASSERT(batch_ != nullptr && !batch_->is_empty());
    if (batch_->is_offered()) {
        end_appending();
    } else if (policy_.coalesces()) {
        batch_->offer(endpoint_);
    } else {
        post();
    }
}

void RdmaQueue::post() {
    if (Batch* batch = std::exchange(batch_, nullptr); batch != nullptr) {
        IB_RMA_ASSERT(!batch->is_empty());
        note_unread(batch->final_write());
        batch->post(endpoint_);
    }
}

bool RdmaQueue::lease(Call& call) const {
    const LocalOperand& local = call.is_read() ? call.results : call.operands;
    const size_t size = call.part->remote.size;
    if (size > kMostCopied && (size == local.buffer.size || local.buffer.layout == nullptr)) {
        call.part->leases[0] = origin_.zero_copy.lease(
            local.next(size), call.is_read() ? Access::kLocalWrite : Access::kLocalRead);
    }
    return call.part->leases[0] != nullptr;
}

void RdmaQueue::move_in_place(Call& call) {
    Call::Part& part = *call.part;
    LocalOperand& stream = call.is_read() ? call.results : call.operands;
    const Buffer local = stream.next(part.remote.size);
    const bool is_striped = part.rail_keys.count != 0;
    const RailKeys local_keys = is_striped ? part.leases[0]->rails->local : RailKeys{};
    const KeyedCursor here{Cursor(local), part.leases[0]->lkey};
    const Paths path = call.is_read() ? kReadPath : is_striped ? kSidePath : kWritePath;
    post();
    ZeroCopyTransfer& transfer =
        *origin_.transfers.get(*this, std::move(part.leases[0]), local.layout, part.remote, path);
    enqueue(transfer);
    watermark_.raise(transfer.footprint.end, path);
    last_with_callers_memory = last;
    last_on_side = is_striped ? last : last_on_side;
    if (call.is_read()) {
        last_read = last;
    } else {
        note_unread({part.rest.peek().address, part.region.rkey});
    }
    ++counters_.rma_zero_copy;
    transfer.start_striped(endpoint_, call.is_read() ? Opcode::kRead : Opcode::kWrite, here,
                           {part.rest, part.region.rkey}, local_keys, part.rail_keys);
    if (local.layout == nullptr) {  // or it was the only part
        stream.skip(local.size);
    }
}

bool RdmaQueue::write(Call& call) {
    for (Cursor& rest = call.part->rest; rest.remaining() != 0;) {
        const Block block{rest.peek().address, std::min<size_t>(rest.peek().length, batch_bytes_)};
        if (open_batch(block.length) == nullptr) {
            return false;
        }
        batch_->aim_at(call.part->region);
        call.operands.cursor.gather(add_write(*batch_, block), block.length);
        rest.advance(block.length);
    }
    end_operation();
    return true;
}

bool RdmaQueue::read(Call& call) {
    Cursor& rest = call.part->rest;
    LocalOperand& local = call.results;
    // Data with a layout here takes batches of its own, each of which is scattered as a whole.
    const bool scatters = local.buffer.layout != nullptr;
    while (rest.remaining() != 0) {
        if (open_batch(std::min<size_t>(scatters ? SIZE_MAX : rest.peek().length, batch_bytes_)) ==
            nullptr) {
            return false;
        }
        batch_->aim_at(call.part->region);
        if (scatters) {
            batch_->scatter_to(local.cursor, local.buffer.layout);
        }
        do {
            const Block block{rest.peek().address, std::min(rest.peek().length, batch_->room())};
            add_read(*batch_, block, scatters ? nullptr : to_pointer(local.cursor.peek().address));
            local.skip(block.length);
            rest.advance(block.length);
        } while (scatters && rest.remaining() != 0 && batch_->room() != 0);
        if (scatters) {
            post();
        }
    }
    if (!scatters) {
        end_operation();
    }
    return true;
}

bool RdmaQueue::apply_atomics(Call& call) {
    constexpr size_t kWord = sizeof(uint64_t);
    const Paths path = Atomic::path_of(call.operation);
    Atomic change{call.operation, call.element};
    if (call.operation == IB_RMA_COMPARE_AND_SWAP) {
        std::memcpy(&change.expected, call.compare, kWord);
    }
    for (Cursor& rest = call.part->rest; rest.remaining() != 0; rest.advance(kWord)) {
        if (open_batch(Batch::kAtomicBytes) == nullptr) {
            return false;
        }
        if (call.operands) {
            call.operands.cursor.gather(reinterpret_cast<std::byte*>(&change.operand), kWord);
        }
        std::byte* old = nullptr;
        if (call.results) {
            old = to_pointer(call.results.cursor.peek().address);
            call.results.skip(kWord);
            last_with_callers_memory = batch_->number;
        }
        batch_->atomic({rest.peek().address, call.part->region.rkey}, change, old);
        watermark_.raise(rest.peek().address + kWord, path);
        last_atomic = batch_->number;
        last_read = path == kReadPath ? last_atomic : last_read;
        last_on_side = path == kSidePath ? last_atomic : last_on_side;
    }
    end_operation();
    return true;
}

bool RdmaQueue::fetch_add(RemoteAddress word, uint64_t amount, uint64_t& old) {
    if (open_batch(Batch::kAtomicBytes) == nullptr) {
        return false;
    }
    batch_->atomic(word, {.operand = amount}, reinterpret_cast<std::byte*>(&old));
    post();
    return true;
}

bool RdmaQueue::overlaps(const Footprint& footprint, Paths paths) {
    return watermark_.reaches(footprint.begin, paths) &&
           std::ranges::any_of(work_,
                               [&](RdmaWork& work) { return work.overlaps(footprint, paths); });
}

bool RdmaQueue::drain(uint64_t number) {
    if (batch_ != nullptr && batch_->number <= number) {
        post();
    }
    return has_completed(number);
}

void RdmaQueue::note_unread(RemoteAddress write) {
    if (needs_read_back_) {
        if (write.address == 0 && unread_write_.address != 0) {
            read_behind_ = last;
        }
        unread_end_ = std::max(unread_write_.address != 0 ? unread_end_ : 0, watermark_.end);
        unread_write_ = write;
    }
}

bool RdmaQueue::post_with_read_back() {
    const RemoteAddress written = batch_ != nullptr ? batch_->final_write() : unread_write_;
    if (needs_read_back_ && written.address != 0) {
        if (open_batch(Batch::kAtomicBytes) == nullptr) {
            return false;
        }
        batch_->read_back(written);
        ++counters_.rma_read_backs;
    }
    post();
    return true;
}

bool RdmaQueue::drain_to_memory(uint64_t address) {
    const bool needs_read = unread_write_.address != 0 && address < unread_end_;
    return (!needs_read || post_with_read_back()) && has_completed(read_behind_);
}

}  // namespace ib_rma::rma
