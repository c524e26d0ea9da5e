#include "rma/target.hpp"

namespace ib_rma::rma {
namespace {

// Up to here a copy costs less than finding the buffer's registration and a completion of its own.
constexpr size_t kMostCopied = 4096;

}  // namespace

void Stream::skip(size_t bytes) {
    while (bytes != 0) {
        const size_t step = std::min(bytes, cursor.peek().length);
        cursor.advance(step);
        bytes -= step;
    }
}

Target::Target(WindowContext& context, int rank, const Exposure& exposure)
    : exposure_(exposure),
      context_(context),
      endpoint_(reinterpret_cast<Endpoint*>(
          context.host.connect(context.host.context, rank, &is_on_this_node_))),
      handle_(origin().targets.add(*this)),
      chain_bytes_(std::min<size_t>({Chain::kBytes, exposure.most_bytes, origin().most_bytes})),
      packet_bytes_(std::min({kPacketBytes, exposure.most_bytes - kPacketOverhead,
                              origin().most_bytes - kPacketOverhead})),
      // A write's completion shows only that the target's adapter has the data. That will do if
      // the news of it must enter the node through the same adapter.
      needs_read_back_((exposure.flags & Exposure::kNeedsReadBack) != 0 || is_on_this_node_ ||
                       origin().always_reads_back) {}

Target::~Target() {
    origin().targets.remove(handle_);
    std::erase(context_.busy, this);
}

void Target::become_busy() {
    if (!std::exchange(is_busy_, true)) {
        context_.busy.push_back(this);
    }
}

void Target::list(Work& work) {
    work.number = ++last_work_;
    work_.push_back(work);
    become_busy();
}

void Target::unlist(Work& work) noexcept {
    if (&work == chain_) {
        note_unread(std::exchange(chain_, nullptr)->final_write());
    }
    work_.erase(work_.iterator_to(work));
}

bool Target::begin_chain() {
    SendBuffer* buffer = origin().chain_buffers->take(buffers_);
    if (buffer == nullptr) {
        return false;
    }
    chain_ = origin().chains.get(*this, *buffer, chain_bytes_);
    list(*chain_);
    return true;
}

Chain& Target::open_chain(size_t bytes) {
    await_applied();
    while (chain_ == nullptr || chain_->room() < bytes || !chain_->claim()) {
        post_chain();
        if (!begin_chain()) {
            idle();
        }
    }
    return *chain_;
}

Chain* Target::join_or_begin(int64_t displacement, Block& remote, Paths paths, bool is_locked) {
    if (!address_at(displacement, remote.address)) {
        return nullptr;
    }
    const bool fits = chain_ != nullptr && chain_->accepts(remote);
    // A rank of this node may be reached by a copy instead.
    const bool may_begin =
        is_locked && remote.length <= std::min<size_t>(kMostCopied, chain_bytes_) &&
        !is_on_this_node_ && whole().is_pinned != 0 && whole().contains(remote) &&
        reached_opening_ >= context_.opening && !may_be_unapplied_;
    if (!(fits || may_begin) || is_search_long() || overlaps_pending(Footprint(remote), paths)) {
        return nullptr;
    }
    if (fits && chain_->claim()) {
        return chain_;
    }
    post_chain();
    if (!may_begin || !begin_chain()) {
        return nullptr;
    }
    context_.has_used_rdma = true;
    chain_->aim_at(whole());
    return chain_;
}

void Target::end_operation() {
    if (chain_->is_offered()) {
        end_joining(*chain_);
    } else if (chain_pace_.gathers()) {
        chain_->offer(*endpoint_);
    } else {
        post_chain();
    }
}

void Target::post_chain() {
    Chain* chain = std::exchange(chain_, nullptr);
    if (chain == nullptr) {
        return;
    }
    if (chain->is_empty()) {
        chain->abandon();
        return;
    }
    note_unread(chain->final_write());
    chain->post(*endpoint_);
}

void Target::note_unread(RemoteWord write) {
    if (needs_read_back_) {
        if (write.address == 0 && unread_write_.address != 0) {
            read_behind_ = last_work_;
        }
        unread_end_ = std::max(unread_write_.address != 0 ? unread_end_ : 0, pending_end_);
        unread_write_ = write;
    }
}

bool Target::move_in_place(Opcode opcode, const RemoteRegion& reach, const Buffer& remote,
                           Stream& local) {
    const bool is_part = remote.size != local.buffer.size;
    if (remote.size <= kMostCopied || (is_part && local.buffer.layout != nullptr)) {
        return false;
    }
    const Buffer buffer = is_part ? Buffer{local.cursor.peek().address, remote.size} : local.buffer;
    const bool is_read = opcode == Opcode::kRead;
    RegionLease region =
        origin().zero_copy.lease(buffer, is_read ? Access::kLocalWrite : Access::kLocalRead);
    if (!region) {
        return false;
    }
    const bool stripes =
        region->rails != nullptr && remote.size >= origin().fabric.rails().least_bytes();
    const RailKeys local_keys = stripes ? region->rails->local : RailKeys{};
    const RailKeys remote_keys = stripes ? rail_keys_of(reach) : RailKeys{};
    await_applied();
    const bool is_striped = remote_keys.count != 0;
    const Footprint footprint(remote);
    if (is_striped) {
        await_for_stripes(footprint, is_read);
    }
    post_chain();
    const Paths path = is_read ? kReadPath : is_striped ? kSidePath : kWritePath;
    note_pending(footprint.end, path);
    const KeyedCursor here{Cursor(buffer), region->lkey};
    const KeyedCursor there{Cursor(remote), reach.rkey};
    Bulk& bulk = *origin().bulks.get(*this, std::move(region), buffer.layout, remote, path);
    list(bulk);
    owed_.work = bulk.number;
    if (is_read) {
        last_read_ = bulk.number;
    } else {
        note_unread({there.cursor.peek().address, reach.rkey});
    }
    if (is_striped) {
        last_on_side_ = bulk.number;
    }
    ++counters().rma_zero_copy;
    bulk.start_striped(*endpoint_, opcode, here, there, local_keys, remote_keys);
    if (is_part) {
        local.skip(remote.size);
    }
    return true;
}

void Target::write(const RemoteRegion& reach, const Buffer& remote, Stream& local) {
    follow(Footprint(remote), kBeforeWrite);
    if (move_in_place(Opcode::kWrite, reach, remote, local)) {
        return;
    }
    for (Cursor cursor(remote); cursor.remaining() != 0;) {
        Block block = cursor.peek();
        block.length = std::min<size_t>(block.length, chain_bytes_);
        Chain& chain = open_chain(block.length);
        chain.aim_at(reach);
        note_pending(block.address + block.length, kWritePath);
        local.cursor.gather(chain.write(block), block.length);
        cursor.advance(block.length);
    }
    end_operation();
}

void Target::read(const RemoteRegion& reach, const Buffer& remote, Stream& local) {
    follow(Footprint(remote), kBeforeRead);
    if (move_in_place(Opcode::kRead, reach, remote, local)) {
        return;
    }
    Cursor cursor(remote);
    if (local.buffer.layout != nullptr) {
        while (cursor.remaining() != 0) {
            read_scattered(reach, cursor, local);
        }
        return;
    }
    while (cursor.remaining() != 0) {
        Block block = cursor.peek();
        block.length = std::min<size_t>(block.length, chain_bytes_);
        Chain& chain = open_chain(block.length);
        chain.aim_at(reach);
        chain.read(block, to_pointer(local.cursor.peek().address));
        note_read(chain, block);
        local.cursor.advance(block.length);
        cursor.advance(block.length);
    }
    end_operation();
}

void Target::read_scattered(const RemoteRegion& reach, Cursor& remote, Stream& local) {
    Chain& chain = open_chain(chain_bytes_);
    chain.aim_at(reach);
    chain.scatter_to(local.cursor, local.buffer.layout);
    while (remote.remaining() != 0 && chain.room() != 0) {
        Block block = remote.peek();
        block.length = std::min(block.length, chain.room());
        chain.read(block, nullptr);
        note_read(chain, block);
        remote.advance(block.length);
        local.skip(block.length);
    }
    post_chain();
}

void Target::atomic(RemoteWord remote, const Atomic& change, std::byte* old, bool ordered) {
    const Footprint footprint(Block{remote.address, sizeof(uint64_t)});
    const Paths path = Atomic::path_of(change.operation);
    if (ordered) {
        follow(footprint, path == kReadPath ? kBeforeRead : kBeforeAtomic);
    }
    Chain* chain = &prepare_atomic();
    chain->atomic(remote, change, old);
    note_pending(footprint.end, path);
    last_atomic_ = chain->number;
    if (path == kReadPath) {
        last_read_ = chain->number;
    }
    if (old != nullptr) {
        owed_.work = chain->number;
    }
    if (path == kSidePath) {
        last_on_side_ = chain->number;
    }
}

void Target::finish_atomics() {
    // Counted as served work, so that no other thread starts another meanwhile.
    ++serving_;
    post_chain();
    await({last_atomic_, 0});
    --serving_;
}

Mark Target::flush(bool remote) {
    chain_pace_.end_run();
    packet_pace_.end_run();
    if (!remote) {
        post_chain();
        if (packet_ != nullptr && packet_->is_offered()) {
            post_packet();
        }
        return owed_;
    }
    post_packet();
    if (needs_read_back_) {
        const auto last_write = [this] {
            return chain_ != nullptr && !chain_->is_empty() ? chain_->final_write() : unread_write_;
        };
        if (last_write().address != 0) {
            Chain& chain = prepare_atomic();
            if (const RemoteWord written = last_write(); written.address != 0) {
                chain.read_back(written);
                ++counters().rma_read_backs;
            }
        }
    }
    post_chain();
    return everything();
}

void Target::await(Mark mark) {
    context_.serve_until([&] { return answered_ >= mark.replies; });
    context_.wait([&] { return has_reached(mark); });
}

void Target::settle() {
    await(everything());
    context_.serve_until([this] { return endpoint_->is_clear(); });
}

bool Target::retire() {
    is_busy_ = !has_reached(everything()) || packet_ != nullptr || unread_write_.address != 0;
    return !is_busy_;
}

void Target::notify(void* request) {
    if (has_reached(owed_)) {
        context_.host.request_done(request);
        return;
    }
    Notice& notice = *origin().notices.get();
    notice.mark = owed_;
    notice.request = request;
    notices_.push_back(notice);
}

void Target::report_progress() {
    if (work_.empty() && served_.empty()) {
        pending_end_ = 0;
        pending_paths_ = 0;
    }
    while (!notices_.empty() && has_reached(notices_.front().mark)) {
        Notice& notice = notices_.front();
        notices_.pop_front();
        context_.host.request_done(notice.request);
        origin().notices.put(&notice);
    }
}

void Target::add_to_lock(uint64_t amount, uint64_t* old) {
    ++counters().rma_lock_steps;
    if (exposure_.lock_address == 0) {
        ask(Request::kAddToLock, amount, old, old != nullptr ? sizeof(*old) : 0);
        return;
    }
    prepare_atomic().atomic({exposure_.lock_address, exposure_.lock_rkey}, {.operand = amount},
                            reinterpret_cast<std::byte*>(old));
    post_chain();
}

uint64_t Target::add(uint64_t amount) {
    uint64_t old = 0;
    add_to_lock(amount, &old);
    await(everything());
    return old;
}

Mark Target::unlock() {
    if (release == 0) {
        return flush(true);
    }
    // The adapter keeps its own work in order, so that the release can follow it unawaited, and
    // serves as the read-back. It knows nothing of the target's CPU, of a loop's next try, or
    // of other adapters.
    if (!serves_nothing() || exposure_.lock_address == 0 || !has_reached({last_on_side_, 0})) {
        await(flush(true));
    }
    // An atomic may overtake a read. IBV_SEND_FENCE would forbid that, but on Soft-RoCE an atomic
    // that had it has been seen to hang after a retransmission.
    if (!has_reached({last_read_, 0})) {
        post_chain();
        await({last_read_, 0});
    }
    chain_pace_.end_run();
    packet_pace_.end_run();
    add_to_lock(std::exchange(release, 0), nullptr);
    return everything();
}

}  // namespace ib_rma::rma
