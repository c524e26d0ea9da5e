#include "endpoint/ring_set.hpp"

#include <algorithm>
#include <bit>

#include "memory/locked_memory.hpp"

namespace ib_rma {
namespace {

using namespace std::chrono_literals;

// A sender is busy if it sends kPromotionPackets within this time.
constexpr Clock::duration kPromotionTime = 1s;
// How long a ring may be idle while a busy sender goes without.
constexpr Clock::duration kContendedIdleTime = 20ms;

}  // namespace

std::unique_ptr<Ring> RingSet::take_ring() {
    if (!spare_.empty()) {
        auto ring = std::move(spare_.back());
        spare_.pop_back();
        return ring;
    }
    if (active_.size() >= most_) {
        return nullptr;
    }
    auto ring = std::make_unique<Ring>();
    ring->memory = try_pin(adapter_, RingReader::footprint(size_), Access::kRemoteWrite);
    if (!ring->memory) {
        most_ = static_cast<uint32_t>(active_.size());  // the receive queue serves the others
        return nullptr;
    }
    return ring;
}

void RingSet::consider(Endpoint& sender) {
    sender.rings.candidacy = 0;
    const Clock::time_point now = clock_.now();
    if (now - std::exchange(sender.rings.candidate_since, now) > kPromotionTime) {
        return;
    }
    auto ring = take_ring();
    if (!ring) {
        demote_idle(kContendedIdleTime);
        return;
    }
    const bool in_order = sender.connection().places_in_order;
    ring->reader = RingReader(ring->memory.data(), size_, in_order);
    ring->sender = &sender;
    ring->alarm = size_ / 4;
    ring->revoked = false;
    ring->reviewed_position = 0;
    ring->active_at = now;
    sender.rings.incoming = active_.emplace_back(std::move(ring)).get();
    ++sender.counters().ring_promotions;
    const PinnedBuffer& memory = sender.rings.incoming->memory;
    sender.send_frame(RingOfferFrame{header_for<RingOfferFrame>(0, in_order ? 1 : 0),
                                     address_of(memory.data()), memory.rkey(),
                                     static_cast<uint32_t>(size_)});
}

void RingSet::demote_idle(Clock::duration idle_for) {
    const Clock::time_point now = clock_.now();
    for (const auto& ring : active_) {
        if (ring->reviewed_position != ring->reader.position()) {
            ring->reviewed_position = ring->reader.position();
            ring->active_at = now;
        } else if (!ring->revoked && now - ring->active_at > idle_for) {
            // It is polled until the sender, who may be writing right now, lets go.
            ring->revoked = true;
            ring->sender->send_frame(RingRevokeFrame{});
        }
    }
}

// NOLINTBEGIN(readability-convert-member-functions-to-static): handlers are members
void RingSet::on_offer(Endpoint& endpoint, const RingOfferFrame& offer) {
    if (!std::has_single_bit(offer.size) || offer.size < 4 * kMaxRingPacket) {
        endpoint.reject("a ring of an impossible size");
    }
    endpoint.rings.outgoing.open(offer);
    endpoint.rings.rkey = offer.rkey;
}

void RingSet::on_revoke(Endpoint& endpoint, const RingRevokeFrame& /*frame*/) {
    endpoint.rings.outgoing.close();
    endpoint.send_frame(RingReleaseFrame{});
}
// NOLINTEND(readability-convert-member-functions-to-static)

void RingSet::on_release(Endpoint& endpoint, const RingReleaseFrame& frame) {
    if (endpoint.rings.incoming == nullptr || !endpoint.rings.incoming->revoked) {
        endpoint.reject("the release of a ring that was not asked for");
    }
    // It would take the ring away from under the loop that reads it.
    if (address_of(&frame) - address_of(endpoint.rings.incoming->memory.data()) <
        RingReader::footprint(size_)) {
        endpoint.reject("the release of a ring inside that ring");
    }
    take_back(endpoint);
}

void RingSet::take_back(Endpoint& sender) {
    const auto found = std::ranges::find(active_, std::exchange(sender.rings.incoming, nullptr),
                                         &std::unique_ptr<Ring>::get);
    // A peer that has left may still write. Deregistering the ring makes sure that it cannot.
    if (!sender.has_failed()) {
        spare_.push_back(std::move(*found));
    }
    active_.erase(found);
    ++sender.counters().ring_demotions;
}

}  // namespace ib_rma
