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

void RingSet::attach(Inbox& inbox) {
    inbox_ = &inbox;
    for (size_t index = Inbox::kRings; index-- != 0;) {
        spare_shared_.push_back(&inbox.rings[index]);
    }
}

std::unique_ptr<Ring> RingSet::new_ring(Endpoint& sender) {
    auto ring = std::make_unique<Ring>();
    if (sender.is_local()) {
        if (spare_shared_.empty()) {
            return nullptr;
        }
        ring->shared = spare_shared_.back();
        spare_shared_.pop_back();
        ring->shared->emptied = 0;
        ring->reader = RingReader(ring->shared->bytes.data(), Inbox::kRingSize, true, true);
    } else {
        if (spare_.empty()) {
            ring->memory = try_pin(*adapter_, RingReader::footprint(size_), Access::kRemoteWrite);
        } else {
            ring->memory = std::move(spare_.back());
            spare_.pop_back();
        }
        if (!ring->memory) {
            return nullptr;
        }
        ring->reader =
            RingReader(ring->memory.data(), size_, sender.connection().rc.places_in_order);
    }
    ring->sender = &sender;
    ring->alarm = ring->reader.size() / 4;
    return ring;
}

void RingSet::offer(std::unique_ptr<Ring> ring, bool is_polled) {
    Endpoint& sender = *ring->sender;
    const uint32_t flags = (sender.connection().rc.places_in_order ? RingOfferFrame::kInOrder : 0) |
                           (is_polled ? 0 : RingOfferFrame::kUnpolled);
    const bool is_shared = ring->shared != nullptr;
    const RingOfferFrame frame{
        header_for<RingOfferFrame>(0, flags),
        is_shared ? ring->shared - inbox_->rings.data() + 1 : address_of(ring->memory.data()),
        is_shared ? 0 : ring->memory.rkey(), static_cast<uint32_t>(ring->reader.size())};
    ring->is_polled = is_polled;
    ring->packets = 0;
    ring->active_at = clock_.now();
    sender.connection().rings.incoming =
        (is_polled ? polled_ : unpolled_).emplace_back(std::move(ring)).get();
    ++(is_polled ? sender.counters().ring_promotions : sender.counters().coll_slot_grants);
    sender.send_answer(frame);
}

std::unique_ptr<Ring> RingSet::remove(const Ring& ring) {
    Rings& rings = ring.is_polled ? polled_ : unpolled_;
    const auto found = std::ranges::find(rings, &ring, &std::unique_ptr<Ring>::get);
    IB_RMA_ASSERT(found != rings.end());
    std::unique_ptr<Ring> removed = std::move(*found);
    rings.erase(found);
    return removed;
}

void RingSet::promote(Endpoint& sender) {
    sender.connection().rings.candidacy = 0;
    const Clock::time_point now = clock_.now();
    if (now - std::exchange(sender.connection().rings.candidate_since, now) > kPromotionTime) {
        return;
    }
    if (polled_.size() >= most_polled_) {
        demote_idle(kContendedIdleTime);
    } else if (auto ring = sender.connection().rings.incoming != nullptr
                               ? remove(*sender.connection().rings.incoming)
                               : new_ring(sender)) {
        offer(std::move(ring), true);
    } else {
        most_polled_ = polled_.size();  // the receive queue serves the others
    }
}

void RingSet::grant_unpolled(Endpoint& sender) {
    sender.connection().rings.collective_frames = 0;
    if (auto ring = new_ring(sender)) {
        offer(std::move(ring), false);
    } else {
        most_unpolled_ = unpolled_.size();
    }
}

void RingSet::demote_idle(Clock::duration idle_for) {
    const Clock::time_point now = clock_.now();
    for (const auto& ring : polled_) {
        if (std::exchange(ring->packets, 0) > 0) {
            ring->active_at = now;
        } else if (!ring->revoked && now - ring->active_at > idle_for) {
            // It is polled until the sender, who may be writing right now, lets go.
            ring->revoked = true;
            ring->sender->send_answer(RingRevokeFrame{});
        }
    }
}

// NOLINTBEGIN(readability-convert-member-functions-to-static): handlers are members
void RingSet::on_offer(Endpoint& endpoint, const RingOfferFrame& offer) {
    if (!std::has_single_bit(offer.size) || offer.size < 4 * kMaxRingPacket) {
        endpoint.reject("a ring of an impossible size");
    }
    if (endpoint.is_local()) {
        endpoint.open_local_ring(offer.address);
    } else if (!endpoint.connection().rc.qp) {
        endpoint.reject("a ring without a queue pair");
    }
    endpoint.connection().rings.outgoing.open(offer);
    endpoint.connection().rings.rkey = offer.rkey;
}

void RingSet::on_revoke(Endpoint& endpoint, const RingRevokeFrame& /*frame*/) {
    endpoint.activate().rings.outgoing.close();
    endpoint.send_answer(RingReleaseFrame{});
}
// NOLINTEND(readability-convert-member-functions-to-static)

void RingSet::on_release(Endpoint& endpoint, const RingReleaseFrame& frame) {
    if (endpoint.connection().rings.incoming == nullptr ||
        !endpoint.connection().rings.incoming->revoked) {
        endpoint.reject("the release of a ring that was not asked for");
    }
    // It would take the ring away from under the loop that reads it.
    if (endpoint.connection().rings.incoming->reader.contains(&frame)) {
        endpoint.reject("the release of a ring inside that ring");
    }
    take_back(endpoint);
}

void RingSet::take_back(Endpoint& sender) {
    const std::unique_ptr<Ring> ring =
        remove(*std::exchange(sender.connection().rings.incoming, nullptr));
    // A peer that has left may still write. Deregistering the ring makes sure that it cannot.
    if (!sender.has_failed()) {
        ring->shared != nullptr ? spare_shared_.push_back(ring->shared)
                                : spare_.push_back(std::move(ring->memory));
    }
    sender.counters().ring_demotions += ring->is_polled ? 1 : 0;
}

}  // namespace ib_rma
