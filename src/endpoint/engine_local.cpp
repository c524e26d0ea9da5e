// An engine's inbox, through which the ranks of its node reach it.
#include "endpoint/engine.hpp"

namespace ib_rma {

void Engine::attach(SharedMemory& node) {
    node_ = &node;
    inbox_ = InboxReader(node.inbox(node.own_index(), config_.vci));
    writers_.resize(static_cast<size_t>(node.ranks()) * node.vcis());
    rings_.attach(*inbox_.inbox());
}

Endpoint& Engine::endpoint_of(Inbox::Writer writer) {
    Endpoint*& known = writers_.at(writer.index * node_->vcis() + writer.vci);
    if (known == nullptr) [[unlikely]] {
        const SharedMemory::Resident& resident = node_->resident(writer.index);
        ProcessAddress address{};
        address.key = resident.key;
        address.takes_eager = resident.takes_eager ? 1 : 0;
        known = &connect(address, resident.rank, writer.vci);
    }
    return *known;
}

void Engine::connect_to_node() {
    for (int index = 0; node_ != nullptr && index < node_->ranks(); ++index) {
        if (index != node_->own_index()) {
            endpoint_of({static_cast<uint16_t>(index), 0});
        }
    }
}

bool Engine::drain_inbox(size_t most) {
    size_t count = 0;
    for (; count < most && inbox_.has_arrived(); ++count) {
        Endpoint& from = endpoint_of(inbox_.writer());
        const std::span<const std::byte> packet = inbox_.take();
        if (!from.has_failed()) [[likely]] {
            deliver(from, packet);
        }
        inbox_.release();
    }
    receives_ += count;
    return count != 0;
}

void Engine::drain_local_rings() {
    for (const auto& ring : rings_.polled()) {
        if (ring->shared != nullptr) {
            drain_ring(*ring, SIZE_MAX);
        }
    }
}

void Engine::pass_dead_writer() {
    while (inbox_.is_claimed() && node_->is_dead(inbox_.writer().index) && inbox_.is_claimed()) {
        inbox_.take();
        inbox_.release();
    }
}

void Engine::mark_inbox() {
    inbox_mark_ = node_ != nullptr ? inbox_.claimed() : 0;
}

bool Engine::drain_inbox_to_mark() {
    const auto is_done = [this] { return inbox_mark_ - inbox_.taken() - 1 >= Inbox::kDescriptors; };
    if (!is_done()) {
        pass_dead_writer();
        drain_inbox(Inbox::kDescriptors);
    }
    return is_done();
}

void Engine::review_inbox() {
    pass_dead_writer();
    // Before its first stamp, a packet tells neither its writer nor its length.
    const bool is_nameless = has_unread_in_inbox() && !inbox_.is_claimed() && !inbox_.has_arrived();
    const std::optional<uint32_t> before =
        std::exchange(inbox_stuck_at_, is_nameless ? std::optional(inbox_.taken()) : std::nullopt);
    for (int index = 0; is_nameless && before == inbox_.taken() && index < node_->ranks();
         ++index) {
        if (node_->is_dead(index)) {
            ib_rma::fail("rank ", node_->resident(index).rank,
                         " has died in the middle of a send through shared memory, and the job "
                         "cannot go on.");
        }
    }
}

bool Engine::take_signals() {
    const auto take = [](std::atomic<bool>& flag) { return flag && flag.exchange(false); };
    if (take(inbox().has_nudge)) {
        handover_.note_mail();
    }
    return take(inbox().has_event);
}

// No event tells of room in a peer's inbox, so the service thread looks, ever more seldom. Nor does
// one tell that a writer has made way for the packet that raised the last event.
std::optional<Clock::time_point> Engine::next_local_retry() const {
    using namespace std::chrono_literals;
    if (std::ranges::none_of(resources.enlisted, &Endpoint::is_local)) {
        return has_unread_in_inbox() ? std::optional(clock().now() + 200us) : std::nullopt;
    }
    const Clock::time_point now = clock().now();
    return now + std::clamp<Clock::duration>(now - resources.stalled_at, 20us, 100ms);
}

}  // namespace ib_rma
