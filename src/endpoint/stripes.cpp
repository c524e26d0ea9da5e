#include "endpoint/stripes.hpp"

#include <boost/container/static_vector.hpp>

namespace ib_rma {
namespace {

// Its only frames are those that close a queue pair.
constexpr uint32_t kRailFrame = kFrameOverhead;

}  // namespace

Stripes::Stripes(Engine& first, std::span<const std::unique_ptr<Transport>> further,
                 size_t least_bytes)
    : first_(first), least_bytes_(least_bytes) {
    scratch_.emplace_back(first.adapter(), 1);
    for (const auto& transport : further) {
        const EngineConfig config{.vci = first.config().vci,
                                  .rail = static_cast<uint8_t>(engines_.size() + 1),
                                  .max_frame = kRailFrame,
                                  .receive_buffers = 32,
                                  .most_receive_buffers = 1024,
                                  .send_buffers = 8,
                                  .send_depth = first.config().send_depth};
        scratch_.emplace_back(transport->adapter(), 1);
        engines_.push_back(std::make_unique<Engine>(first.connector(), config, &first));
        engines_.back()->attach(*transport);
        first.rails.push_back(engines_.back().get());
    }
}

size_t Stripes::share_out(Transfer& whole, const RailKeys& local, const RailKeys& remote) {
    const size_t size = whole.remote_.cursor.remaining();
    if (size < least_bytes_) {
        return size;
    }
    const Endpoint& first = *whole.endpoint_;
    boost::container::static_vector<Route, kMostFurtherRails> routes;
    for (size_t rail = 0; rail < std::min(local.count, remote.count); ++rail) {
        try {
            // The other end only lends its memory, so any VCI will do there.
            Endpoint& endpoint = engines_[rail]->connect(first.peer(), first.rank(), 0);
            if (!endpoint.has_failed()) {
                routes.push_back(
                    {&endpoint, local.keys[rail], remote.keys[rail], &scratch_[rail + 1]});
            }
        } catch (const Error&) {
            ++first_.counters().rail_fallbacks;
        }
    }
    constexpr size_t kCacheLine = 64;
    const size_t share = size / (routes.size() + 1) / kCacheLine * kCacheLine;
    size_t left = size;
    for (const Route& route : routes) {
        left -= share;
        pool_.get(*this, whole, left, share)->take(route);
    }
    first_.counters().rail_transfers += left != size ? 1 : 0;
    return left;
}

bool Stripes::poll() {
    bool busy = false;
    for (const auto& engine : engines_) {
        busy |= engine->poll();
    }
    return busy;
}

void Stripes::abandon() noexcept {
    for (const auto& engine : engines_) {
        engine->abandon();
    }
}

Stripes::Stripe::Stripe(Stripes& owner, Transfer& whole, size_t offset, size_t length)
    : Transfer(whole.keeps_order_),
      owner_(owner),
      whole_(whole),
      local_{whole.local_.cursor.peek().address + offset, length},
      remote_{whole.remote_.cursor.peek().address + offset, length} {
    ++whole.parts_;
    ++owner.first_.stripes_under_way;
}

void Stripes::Stripe::take(const Route& route) {
    route_ = route;
    must_read_back_ = whole_.opcode_ == Opcode::kWrite;
    start(*route.endpoint, whole_.opcode_, {Cursor(local_), route.lkey},
          {Cursor(remote_), route.rkey});
}

void Stripes::Stripe::finished() {
    if (std::exchange(must_read_back_, false)) {
        start(*route_.endpoint, Opcode::kRead,
              {Cursor({address_of(route_.scratch->data()), 1}), route_.scratch->lkey()},
              {Cursor({remote_.address + remote_.size - 1, 1}), route_.rkey});
        return;
    }
    if (route_.endpoint != whole_.endpoint_) {
        owner_.first_.counters().rail_bytes += local_.size;
    }
    release().end_part(Outcome::kFinished);
}

// Two rails may be on networks that do not meet. Reading or writing a part twice does no harm.
void Stripes::Stripe::failed() {
    if (route_.endpoint == whole_.endpoint_) {
        release().end_part(Outcome::kFailed);
        return;
    }
    ++owner_.first_.counters().rail_fallbacks;
    take({whole_.endpoint_, whole_.local_.key, whole_.remote_.key, owner_.scratch_.data()});
}

void Stripes::Stripe::dropped() noexcept {
    release().abandon();
}

Transfer& Stripes::Stripe::release() noexcept {
    Transfer& whole = whole_;
    --owner_.first_.stripes_under_way;
    owner_.pool_.put(this);
    return whole;
}

}  // namespace ib_rma
