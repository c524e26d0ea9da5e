// The part of Target that has the target's CPU do the work.
#include <bit>
#include <boost/container/static_vector.hpp>

#include "rma/reduction.hpp"
#include "rma/target.hpp"

namespace ib_rma::rma {
namespace {

// Bounds what a target must keep for an origin that has stopped polling, and keeps one origin from
// taking all of the target's receive buffers.
constexpr uint64_t kMostUnanswered = 16;

// The target's memory, in the blocks that records can name.
class Blocks {
public:
    Blocks(Cursor& cursor, const Action& action)
        : cursor_(cursor), action_(action), is_padded_(action.element == IB_RMA_SHORT_INT) {}

    // Takes as many as lie evenly spaced, up to `most` bytes.
    Record take_run(size_t most) {
        const size_t longest = kLongestBlock - kLongestBlock % action_.element_size;
        const Block first = peek();
        Record record{.address = first.address,
                      .length = static_cast<uint16_t>(std::min({first.length, most, longest})),
                      .operation = static_cast<uint8_t>(action_.operation),
                      .element = static_cast<uint8_t>(action_.element),
                      .fetches = action_.results != nullptr};
        pass(record.length);
        // Padded elements come here from any number of regions, and a record lies in one.
        const size_t most_blocks =
            is_padded_ ? 1 : std::min<size_t>(most / record.length, UINT16_MAX);
        while (cursor_.remaining() != 0 && record.count < most_blocks) {
            const Block next = peek();
            if (record.count == 1) {
                record.stride = static_cast<int64_t>(next.address - first.address);
            }
            if (next.length != record.length ||
                next.address != first.address + record.count * record.stride) {
                break;
            }
            record.count += cursor_.pass_blocks(record.stride, most_blocks - record.count - 1);
            pass(record.length);
            ++record.count;
        }
        return record;
    }

private:
    static constexpr size_t kLongestBlock = 32768;

    Block peek() const {
        return is_padded_ ? Block{cursor_.peek().address, kShortIntSize} : cursor_.peek();
    }
    void pass(size_t bytes) {
        if (is_padded_) {
            cursor_.advance(sizeof(short));
            bytes -= sizeof(short);
        }
        cursor_.advance(bytes);
    }

    Cursor& cursor_;
    const Action& action_;
    bool is_padded_;
};

}  // namespace

void Target::await_room() {
    context_.serve_until([this] { return asked_ - answered_ < kMostUnanswered; });
}

void Target::count_request(bool wants_reply) {
    if (endpoint_->has_failed()) [[unlikely]] {
        endpoint_->throw_failure();
    }
    asked_ += wants_reply ? 1 : 0;
    ++counters().rma_packets;
}

void Target::open_packet(size_t operands, size_t fetched) {
    while (packet_ == nullptr || packet_->used + operands > packet_bytes_ ||
           packet_->fetched + fetched > packet_bytes_ || !packet_->claim()) {
        post_packet();
        await_room();
        if (packet_ == nullptr) {
            packet_ = origin().packets.get();
            packet_->rank = context_.rank;
            packet_->window = exposure_.window;
            packet_->reply_to = handle_;
            become_busy();
        }
    }
}

std::byte* Target::append(const Record& record) {
    std::byte* place = packet_->records.data() + packet_->used;
    const size_t size = sizeof(record) + round_up(record.operand_size(), kFrameAlignment);
    std::memset(place + size - kFrameAlignment, 0, kFrameAlignment);
    std::memcpy(place, &record, sizeof(record));
    packet_->used += size;
    packet_->fetched += record.fetches != 0 ? record.data_size() : 0;
    return place + sizeof(record);
}

Fetch& Target::expect(const Cursor& cursor, const Layout* layout, size_t size) {
    Fetch& fetch = *origin().fetches.get();
    fetch.reply = owed_.replies = next_reply();
    fetch.size = size;
    fetch.cursor = cursor;
    fetch.layout = layout;
    fetches_.push_back(fetch);
    return fetch;
}

void Target::fill_packet(const Action& action, Cursor& remote) {
    Blocks blocks(remote, action);
    const size_t before = remote.remaining();
    while (remote.remaining() != 0 && packet_->used <= packet_bytes_) {
        size_t room = packet_bytes_ - (action.results != nullptr ? packet_->fetched : 0);
        if (action.operands != nullptr) {
            room = std::min(room, packet_bytes_ - packet_->used);
        }
        room -= room % action.element_size;
        if (room == 0) {
            break;
        }
        const Record record = blocks.take_run(room);
        std::byte* operands = append(record);
        if (action.operands != nullptr) {
            action.operands->cursor.gather(operands, record.data_size());
        }
        if (action.operation == IB_RMA_COMPARE_AND_SWAP) {
            copy_bytes(operands + record.length, action.compare, record.length);
        }
    }
    if (action.results != nullptr) {
        expect(action.results->cursor, action.results->buffer.layout, before - remote.remaining());
        action.results->skip(before - remote.remaining());
    }
}

bool Target::can_be_pulled(const Action& action, const Buffer& remote) const {
    const auto is_contiguous = [](const Stream* stream) {
        return stream == nullptr || stream->buffer.layout == nullptr;
    };
    // Each run of blocks takes a record, and a frame's records should name much data.
    constexpr size_t kLeastRun = 128;
    const Layout* layout = remote.layout;
    return remote.size >= kLeastPulled && (exposure_.flags & Exposure::kPulls) != 0 &&
           action.element != IB_RMA_SHORT_INT && is_contiguous(action.operands) &&
           is_contiguous(action.results) &&
           (layout == nullptr || layout->runs().size() == 1 ||
            layout->size() >= kLeastRun * layout->runs().size());
}

void Target::ask_to_pull(const Action& action, Cursor& remote, OriginBuffers loan) {
    boost::container::static_vector<Record, kPacketBytes / sizeof(Record)> records;
    Blocks blocks(remote, action);
    const size_t most = kMostPulled - kMostPulled % action.element_size;
    size_t bytes = 0;
    while (remote.remaining() != 0 && bytes != most &&
           records.size() != packet_bytes_ / sizeof(Record)) {
        bytes += records.emplace_back(blocks.take_run(most - bytes)).data_size();
    }
    if (action.operands != nullptr) {
        loan.operands = action.operands->cursor.peek().address;
        loan.operand_bytes = bytes;
        action.operands->skip(bytes);
    }
    if (action.results != nullptr) {
        loan.results = action.results->cursor.peek().address;
        action.results->skip(bytes);
    }
    const auto payload = std::as_bytes(std::span(records.data(), records.size()));
    count_request(true);
    endpoint_->send_frame(PullFrame{header_for<PullFrame>(payload.size(), context_.rank),
                                    exposure_.window, handle_, loan},
                          payload);
}

bool Target::lend(const Action& action, const Buffer& remote) {
    const auto lease = [&](const Stream& stream, Access access) {
        return origin().zero_copy.lease({stream.cursor.peek().address, remote.size}, access);
    };
    RegionLease operands;
    RegionLease results;
    if ((action.operands != nullptr &&
         !(operands = lease(*action.operands, Access::kRemoteRead))) ||
        (action.results != nullptr && !(results = lease(*action.results, Access::kRemoteWrite)))) {
        return false;
    }
    const OriginBuffers loan{0, 0, operands ? operands->rkey : 0, results ? results->rkey : 0, 0};
    ++counters().rma_pulled;
    await_opening();
    for (Cursor cursor(remote); cursor.remaining() != 0;) {
        // Another thread may open a packet during the wait, and count on the next number.
        do {
            post_packet();
            await_room();
        } while (packet_ != nullptr);
        become_busy();
        ask_to_pull(action, cursor, loan);
    }
    expect({}, nullptr, 0).loans = {std::move(operands), std::move(results)};
    return true;
}

void Target::copy_to_packets(const Action& action, const Buffer& remote) {
    follow_opening();
    for (Cursor cursor(remote); cursor.remaining() != 0;) {
        open_packet(2 * action.element_size, action.element_size);
        fill_packet(action, cursor);
    }
}

void Target::serve(const Action& action, const Buffer& remote, bool held, bool ordered) {
    const Footprint footprint(remote);
    const bool is_read = action.operation == IB_RMA_NO_OP;
    ++serving_;
    if (ordered) {
        follow(footprint, is_read ? kBeforeServedRead : kBeforeServedWrite);
    }
    if (!can_be_pulled(action, remote) || !lend(action, remote)) {
        copy_to_packets(action, remote);
    }
    note_served(footprint, is_read ? kServedReadPath : kServedWritePath);
    --serving_;
    if (packet_ == nullptr) {
        return;
    }
    if (packet_->is_offered()) {
        packet_pace_.count();
        packet_->release();
    } else if (!held) {
        packet_pace_.gathers() ? offer_packet() : post_packet();
    }
}

void Target::offer_packet() {
    count_request(true);
    Fetch& fetch = *origin().fetches.get();
    fetch.reply = asked_;
    fetch.packet = packet_;
    fetches_.push_back(fetch);
    packet_->offer(*endpoint_);
}

void Target::post_packet(bool wants_reply) {
    if (packet_ == nullptr) {
        return;
    }
    Packet& packet = *std::exchange(packet_, nullptr);
    if (packet.is_offered()) {
        packet.post(*endpoint_);
        return;
    }
    wants_reply |= packet.fetched != 0;
    packet.reply_to = wants_reply ? handle_ : 0;
    count_request(wants_reply);
    endpoint_->send_frame(packet.frame(), packet.payload());
    origin().packets.put(&packet);
}

bool Target::take_reply(std::span<const std::byte> data) {
    if (answered_ == asked_) {
        return false;
    }
    ++answered_;
    while (!fetches_.empty() && fetches_.front().reply == answered_) {
        Fetch& fetch = fetches_.front();
        if (fetch.size > data.size()) {
            return false;
        }
        fetch.cursor.scatter(data.data(), fetch.size);
        data = data.subspan(fetch.size);
        if (fetch.packet != nullptr) {
            packet_ = packet_ != fetch.packet ? packet_ : nullptr;
            origin().packets.put(fetch.packet);
        }
        fetches_.pop_front();
        origin().fetches.put(&fetch);
    }
    forget_served(answered_);
    report_progress();
    return data.empty();
}

void Target::ask(Request request, uint64_t argument, void* answer, size_t size) {
    open_packet(0, size);
    append({.address = argument,
            .length = static_cast<uint16_t>(size),
            .request = request,
            .fetches = size != 0});
    if (size != 0) {
        expect(Cursor({address_of(answer), size}), nullptr, size);
    }
    post_packet();
}

void Target::follow_opening() {
    if (followed_opening_ < context_.opening) [[unlikely]] {
        open_packet(0, 0);
        append({.address = followed_opening_ = context_.opening, .request = Request::kOpening});
    }
}

void Target::catch_up() {
    follow_opening();
    open_packet(0, 0);
    post_packet();
    await({0, asked_});
    may_be_unapplied_ = false;
    reached_opening_ = context_.opening;
}

// No target can hold RDMA back, and an early pull would keep its stages from other origins.
void Target::await_opening() {
    context_.has_used_rdma = true;
    if (reached_opening_ < context_.opening) [[unlikely]] {
        catch_up();
    }
}

// RDMA could also overtake what the last fence left in the target's receive queue.
void Target::await_applied() {
    await_opening();
    if (may_be_unapplied_) [[unlikely]] {
        catch_up();
    }
}

RemoteRegion Target::region_at(uint64_t address) {
    if (auto known = regions_.upper_bound(address);
        known != regions_.begin() && (--known)->second.contains({address, 1})) {
        return known->second;
    }
    ++counters().rma_key_lookups;
    RemoteRegion reach;
    ask(Request::kLookUp, address, &reach, sizeof(reach));
    await({0, asked_});
    if (!reach.contains({address, 1})) {
        return {};
    }
    return regions_[reach.begin] = reach;
}

RailKeys Target::rail_keys_of(const RemoteRegion& reach) {
    if (const auto known = rail_keys_.find(reach.begin); known != rail_keys_.end()) {
        return known->second;
    }
    ++counters().rma_key_lookups;
    RailKeys keys{};
    ask(Request::kRailKeys, reach.begin, &keys, sizeof(keys));
    await({0, asked_});
    return rail_keys_[reach.begin] = keys;
}

void Target::announce_detach(uint64_t address) {
    ask(Request::kForget, address, nullptr, 0);
}

Mark Target::ask_to_change_gate(GateChange change, uint64_t& old) {
    ask(Request::kChangeGate, std::bit_cast<uint64_t>(change), &old, sizeof(old));
    return {0, asked_};
}

void Target::signal(Request request) {
    open_packet(0, 0);
    const bool has_company = packet_->used != 0;
    append({.address = request == Request::kFence && context_.has_used_rdma, .request = request});
    // A post may share its packet with a passive epoch's operations, which a flush must await.
    post_packet(request == Request::kPost && has_company);
    if (request == Request::kFence) {
        may_be_unapplied_ = has_company;
    }
}

void Target::close_epoch(Request request) {
    // The signal lets the target change what is being read. Writes, unless striped, are ahead of it
    // in the queue pair, and its arrival shows that they are in memory.
    flush(false);
    await({std::max(last_read_, last_on_side_), owed_.replies});
    const bool had_unread_write = std::exchange(unread_write_, {}).address != 0;
    signal(request);
    forget_served(UINT64_MAX);  // no reply may come, but the next epoch follows them all
    // After a fence this rank goes on, and its stripes could overtake that write on another rail.
    may_be_unapplied_ |= request == Request::kFence && had_unread_write &&
                         !origin().fabric.rails().adapters().empty();
}

}  // namespace ib_rma::rma
