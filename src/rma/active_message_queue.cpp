#include "rma/active_message_queue.hpp"

#include <boost/container/static_vector.hpp>

#include "rma/reduction.hpp"
#include "rma/target.hpp"

namespace ib_rma::rma {
namespace {

// The target's memory, in the blocks that records can name.
class Blocks {
public:
    explicit Blocks(Call& call)
        : cursor_(call.part->rest), call_(call), is_padded_(call.element == IB_RMA_SHORT_INT) {}

    // Takes as many as lie evenly spaced, up to `most` bytes.
    Record take_run(size_t most) {
        const size_t longest = kLongestBlock - kLongestBlock % call_.element_size;
        const Block first = peek();
        Record record{.address = first.address,
                      .length = static_cast<uint16_t>(std::min({first.length, most, longest})),
                      .operation = static_cast<uint8_t>(call_.operation),
                      .element = static_cast<uint8_t>(call_.element),
                      .fetches = static_cast<bool>(call_.results)};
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
    const Call& call_;
    bool is_padded_;
};

}  // namespace

bool Packet::advance(Endpoint& endpoint) {
    seal();
    std::byte* place = endpoint.reserve(sizeof(RequestsFrame) + used);
    if (place != nullptr) {
        put_bytes(write_frame(place, frame()), payload());
        endpoint.commit();
    }
    return place != nullptr;
}

ActiveMessageQueue::ActiveMessageQueue(Target& target, WindowContext& context, Endpoint& endpoint,
                                       const WindowDescriptor& peer)
    : target_(target),
      context_(context),
      endpoint_(endpoint),
      window_(peer.window),
      handle_(context.origin.request_queues.add(*this)),
      packet_bytes_(std::min(kPacketBytes, peer.most_bytes - kPacketOverhead)),
      target_pulls_((peer.flags & WindowDescriptor::kPulls) != 0) {}

ActiveMessageQueue::~ActiveMessageQueue() {
    context_.origin.request_queues.remove(handle_);
}

// Bounds what a target must keep for an origin that has stopped polling, and keeps one origin from
// taking all of the target's receive buffers. Questions are exempt: each has a caller that waits.
bool ActiveMessageQueue::has_room() const {
    constexpr uint64_t kMostUnanswered = 16;
    return last - answered_ < kMostUnanswered;
}

void ActiveMessageQueue::count_packet(bool wants_reply) {
    if (endpoint_.has_failed()) [[unlikely]] {
        endpoint_.throw_failure();
    }
    last += wants_reply ? 1 : 0;
    ++endpoint_.counters().rma_packets;
}

// If it fails, there is no packet.
bool ActiveMessageQueue::claim_packet(size_t operands, size_t fetched) {
    if (packet_ != nullptr &&
        (packet_->used + operands > packet_bytes_ || packet_->fetched + fetched > packet_bytes_ ||
         !packet_->takes_more())) {
        post();
    }
    return packet_ != nullptr;
}

// For one more record.
void ActiveMessageQueue::open_packet(size_t fetched) {
    if (!claim_packet(0, fetched)) {
        packet_ = context_.origin.packets.get();
        packet_->rank = context_.rank;
        packet_->window = window_;
        packet_->reply_to = handle_;
    }
}

std::byte* ActiveMessageQueue::append(const Record& record) {
    std::byte* place = packet_->records.data() + packet_->used;
    const size_t size = sizeof(record) + round_up(record.operand_size(), kFrameAlignment);
    IB_RMA_ASSERT(packet_->used + size <= packet_->records.size());
    std::memset(place + size - kFrameAlignment, 0, kFrameAlignment);
    std::memcpy(place, &record, sizeof(record));
    packet_->used += size;
    packet_->fetched += record.fetches != 0 ? record.data_size() : 0;
    return place + sizeof(record);
}

Fetch& ActiveMessageQueue::expect(const Cursor& cursor, const Layout* layout, size_t size) {
    Fetch& fetch = *context_.origin.fetches.get();
    fetch.reply = last_with_callers_memory = next_reply();
    fetch.size = size;
    fetch.cursor = cursor;
    fetch.layout = layout;
    fetches_.push_back(fetch);
    return fetch;
}

void ActiveMessageQueue::fill_packet(Call& call) {
    const Cursor& rest = call.part->rest;
    const size_t before = rest.remaining();
    for (Blocks blocks(call); rest.remaining() != 0 && packet_->used <= packet_bytes_;) {
        size_t room = packet_bytes_ - (call.results ? packet_->fetched : 0);
        if (call.operands) {
            room = std::min(room, packet_bytes_ - packet_->used);
        }
        room -= room % call.element_size;
        if (room == 0) {
            break;
        }
        const Record record = blocks.take_run(room);
        std::byte* operands = append(record);
        if (call.operands) {
            call.operands.cursor.gather(operands, record.data_size());
        }
        if (call.operation == IB_RMA_COMPARE_AND_SWAP) {
            copy_bytes(operands + record.length, call.compare, record.length);
        }
    }
    if (call.results) {
        expect(call.results.cursor, call.results.buffer.layout, before - rest.remaining());
        call.results.skip(before - rest.remaining());
    }
}

bool ActiveMessageQueue::can_be_pulled(const Call& call) const {
    // Each run of blocks takes a record, and a frame's records should name much data.
    constexpr size_t kLeastRun = 128;
    const Layout* layout = call.part->remote.layout;
    return call.part->remote.size >= kLeastPulled && target_pulls_ &&
           call.element != IB_RMA_SHORT_INT && call.operands.buffer.layout == nullptr &&
           call.results.buffer.layout == nullptr &&
           (layout == nullptr || layout->runs().size() == 1 ||
            layout->size() >= kLeastRun * layout->runs().size());
}

bool ActiveMessageQueue::lease(Call& call) const {
    const auto lease = [&](const LocalOperand& stream, Access access, RegionLease& region) {
        return !stream || (region = context_.origin.zero_copy.lease(
                               stream.next(call.part->remote.size), access)) != nullptr;
    };
    return can_be_pulled(call) && lease(call.operands, Access::kRemoteRead, call.part->leases[0]) &&
           lease(call.results, Access::kRemoteWrite, call.part->leases[1]);
}

void ActiveMessageQueue::ask_to_pull(Call& call) {
    boost::container::static_vector<Record, kPacketBytes / sizeof(Record)> records;
    const size_t most = kMostPulled - kMostPulled % call.element_size;
    size_t bytes = 0;
    for (Blocks blocks(call); call.part->rest.remaining() != 0 && bytes != most &&
                              records.size() != packet_bytes_ / sizeof(Record);) {
        bytes += records.emplace_back(blocks.take_run(most - bytes)).data_size();
    }
    OriginBuffers buffers{};
    if (call.operands) {
        buffers.operands = call.operands.cursor.peek().address;
        buffers.operands_key = call.part->leases[0]->rkey;
        buffers.operand_bytes = bytes;
        call.operands.skip(bytes);
    }
    if (call.results) {
        buffers.results = call.results.cursor.peek().address;
        buffers.results_key = call.part->leases[1]->rkey;
        call.results.skip(bytes);
    }
    const auto payload = std::as_bytes(std::span(records.data(), records.size()));
    count_packet(true);
    endpoint_.send_frame(
        PullFrame{header_for<PullFrame>(payload.size(), context_.rank), window_, handle_, buffers},
        payload);
}

bool ActiveMessageQueue::send(Call& call, bool held) {
    Call::Part& part = *call.part;
    const bool is_pulled = part.protocol == Call::Protocol::kPulled;
    is_pulled ? post() : name_opening();
    while (part.rest.remaining() != 0) {
        if (!claim_packet(2 * call.element_size, call.element_size) && !has_room()) {
            return false;
        }
        if (is_pulled) {
            ask_to_pull(call);
        } else {
            open_packet(0);
            fill_packet(call);
        }
    }
    if (is_pulled) {
        expect({}, nullptr, 0).leases = std::move(part.leases);
    }
    const Paths path = call.is_read() ? kServedReadPath : kServedWritePath;
    unapplied_.push_back(
        *context_.origin.unapplied.get(Footprint(part.remote), path, next_reply()));
    ++unapplied_count_;
    watermark_.raise(unapplied_.back().footprint.end, path);
    if (packet_ != nullptr && packet_->was_offered()) {
        policy_.count();
    } else if (packet_ != nullptr && !held) {
        policy_.coalesces() ? offer_packet() : post();
    }
    return true;
}

void ActiveMessageQueue::offer_packet() {
    count_packet(true);
    Fetch& fetch = *context_.origin.fetches.get();
    fetch.reply = last;
    fetch.packet = packet_;
    fetches_.push_back(fetch);
    packet_->offer(endpoint_);
}

void ActiveMessageQueue::post(bool wants_reply) {
    if (packet_ == nullptr) {
        return;
    }
    Packet& packet = *std::exchange(packet_, nullptr);
    if (packet.was_offered()) {
        packet.post(endpoint_);
        return;
    }
    wants_reply |= packet.fetched != 0;
    packet.reply_to = wants_reply ? handle_ : 0;
    count_packet(wants_reply);
    endpoint_.send_frame(packet.frame(), packet.payload());
    context_.origin.packets.put(&packet);
}

void ActiveMessageQueue::flush(bool remote) {
    policy_.end_run();
    if (packet_ != nullptr && (remote || packet_->was_offered())) {
        post();
    }
}

bool ActiveMessageQueue::take_reply(std::span<const std::byte> data) {
    if (has_reply(last)) {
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
            context_.origin.packets.put(fetch.packet);
        }
        fetches_.pop_front();
        context_.origin.fetches.put(&fetch);
    }
    forget_applied(answered_);
    target_.complete_requests();
    return data.empty();
}

void ActiveMessageQueue::forget_applied(uint64_t last_reply) {
    for (; !unapplied_.empty() && unapplied_.front().reply <= last_reply; --unapplied_count_) {
        unapplied_.pop_front_and_dispose(
            [this](Unapplied* applied) { context_.origin.unapplied.put(applied); });
    }
    if (unapplied_.empty()) {
        watermark_ = {};
    }
}

bool ActiveMessageQueue::overlaps(const Footprint& footprint, Paths paths) const {
    return watermark_.reaches(footprint.begin, paths) &&
           std::ranges::any_of(unapplied_, [&](const Unapplied& earlier) {
               return (earlier.path & paths) != 0 && earlier.footprint.overlaps(footprint);
           });
}

uint64_t ActiveMessageQueue::ask(Request request, uint64_t argument, std::span<std::byte> answer) {
    open_packet(answer.size());
    append({.address = argument,
            .length = static_cast<uint16_t>(answer.size()),
            .request = request,
            .fetches = !answer.empty()});
    if (!answer.empty()) {
        expect(Cursor({address_of(answer.data()), answer.size()}), nullptr, answer.size());
    }
    post();
    return last;
}

void ActiveMessageQueue::signal(Request request, bool follows_unread_stripes) {
    open_packet(0);
    const bool has_company = packet_->used != 0;
    append({.address = request == Request::kFence && context_.has_used_rdma, .request = request});
    // A post may share its packet with a passive epoch's operations, which a flush must await.
    post(request == Request::kPost && has_company);
    if (request != Request::kPost) {
        forget_applied(UINT64_MAX);  // no reply may come, but the next epoch follows them all
    }
    if (request == Request::kFence) {
        has_unanswered_fence_ = has_company || follows_unread_stripes;
    }
}

void ActiveMessageQueue::name_opening() {
    if (named_opening_ < context_.opening) [[unlikely]] {
        open_packet(0);
        append({.address = named_opening_ = context_.opening, .request = Request::kOpening});
    }
}

bool ActiveMessageQueue::has_caught_up(bool with_last_fence) {
    context_.has_used_rdma = true;
    if (asked_opening_ < context_.opening || (with_last_fence && has_unanswered_fence_))
        [[unlikely]] {
        name_opening();
        open_packet(0);
        post();
        catch_up_reply_ = last;
        asked_opening_ = context_.opening;
        has_unanswered_fence_ = false;
    }
    return has_reply(catch_up_reply_);
}

}  // namespace ib_rma::rma
