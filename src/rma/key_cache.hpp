#pragma once

#include <map>

#include "rma/active_message_queue.hpp"

namespace ib_rma::rma {

// The remote keys of one target that its descriptor lacks: those of a dynamic window's regions, and
// those for further adapters. Each is asked for at its first use, by one call at a time. Its
// functions return nothing until the answer has come.
class KeyCache {
public:
    explicit KeyCache(ActiveMessageQueue& requests) : requests_(requests) {}

    // Empty if nothing is attached there.
    std::optional<RemoteRegion> region_at(uint64_t address) {
        if (auto known = regions_.upper_bound(address);
            known != regions_.begin() && (--known)->second.contains({address, 1})) {
            return known->second;
        }
        if (!fetch(Request::kLookUp, address, region_)) {
            return std::nullopt;
        }
        return region_.contains({address, 1}) ? regions_[region_.begin] = region_ : RemoteRegion{};
    }
    std::optional<RailKeys> rail_keys_of(const RemoteRegion& region) {
        if (const auto known = rail_keys_.find(region.begin); known != rail_keys_.end()) {
            return known->second;
        }
        if (!fetch(Request::kRailKeys, region.begin, keys_)) {
            return std::nullopt;
        }
        return rail_keys_[region.begin] = keys_;
    }
    void forget(uint64_t region) {
        regions_.erase(region);
        rail_keys_.erase(region);
    }

private:
    template <class Answer>
    bool fetch(Request request, uint64_t address, Answer& answer) {
        if (reply_ == 0) {
            ++requests_.endpoint().counters().rma_key_lookups;
            reply_ = requests_.ask(request, address, std::as_writable_bytes(std::span(&answer, 1)));
        }
        reply_ = requests_.has_reply(reply_) ? 0 : reply_;
        return reply_ == 0;
    }

    ActiveMessageQueue& requests_;
    std::map<uint64_t, RemoteRegion> regions_;
    std::map<uint64_t, RailKeys> rail_keys_;
    uint64_t reply_ = 0;  // that brings one of these two
    RemoteRegion region_;
    RailKeys keys_{};
};

}  // namespace ib_rma::rma
