#pragma once

#include <algorithm>
#include <map>
#include <string>

#include "base/clock.hpp"
#include "verbs/adapter.hpp"

namespace ib_rma {

// The ports to which the kernel has found no route. A search blocks for up to a second, so it is
// repeated seldom enough that dead hosts leave time for the handshakes of live ones.
class MissingRoutes {
public:
    explicit MissingRoutes(const Clock& clock) : clock_(clock) {}

    // Runs a step that may throw NoRoute, unless it is too soon. True if the step succeeded.
    template <class Step>
    bool attempt(const PortAddress& port, const Step& step) {
        const auto found = missing_.find(port.gid);
        if (found != missing_.end() &&
            clock_.now() < std::max(found->second.retry_at, rest_until_)) {
            return false;
        }
        const Clock::time_point start = clock_.now();
        try {
            step();
        } catch (const NoRoute& error) {
            const Clock::time_point end = clock_.now();
            const auto is_recent = [&](const auto& entry) { return entry.second.retry_at > start; };
            const auto others = std::ranges::count_if(missing_, is_recent);
            rest_until_ = end + (end - start);
            // The others' turns come first, each with its rest.
            missing_[port.gid] = {error.what(), rest_until_ + (end - start) * 2 * others};
            return false;
        }
        missing_.erase(port.gid);
        return true;
    }

    // Null unless the last search failed.
    const std::string* reason_of(const PortAddress& port) const {
        const auto found = missing_.find(port.gid);
        return found != missing_.end() ? &found->second.reason : nullptr;
    }

private:
    struct Failure {
        std::string reason;
        Clock::time_point retry_at;
    };

    const Clock& clock_;
    std::map<Gid, Failure> missing_;
    Clock::time_point rest_until_;
};

}  // namespace ib_rma
