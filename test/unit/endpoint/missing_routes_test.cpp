#include "endpoint/missing_routes.hpp"

#include <catch2/catch.hpp>

#include "support/manual_clock.hpp"

namespace ib_rma {

TEST_CASE("a slow search for a route is not repeated at once, and holds up no other port",
          "[endpoint]") {
    constexpr std::chrono::seconds kSearch{1};
    const PortAddress dead{
        .gid = {1}, .lid = 0, .mtu = 0, .link_layer = {}, .flags = 0, .responder_depth = 0};
    PortAddress live = dead;
    live.gid = {2};
    ManualClock clock;
    MissingRoutes routes(clock);
    CHECK_FALSE(routes.attempt(dead, [&] {
        clock.advance(kSearch);
        throw NoRoute("no answer");
    }));
    REQUIRE(routes.reason_of(dead) != nullptr);
    CHECK(*routes.reason_of(dead) == "no answer");
    CHECK(routes.attempt(live, [] {}));
    CHECK_THROWS_WITH(routes.attempt(live, [] { fail("another fault"); }), "another fault");

    clock.advance(kSearch - std::chrono::milliseconds(1));
    CHECK_FALSE(routes.attempt(dead, [] {}));
    clock.advance(std::chrono::milliseconds(1));
    CHECK(routes.attempt(dead, [] {}));
    CHECK(routes.reason_of(dead) == nullptr);
}

}  // namespace ib_rma
