#include "endpoint/missing_routes.hpp"

#include <catch2/catch.hpp>
#include <thread>

namespace ib_rma {

TEST_CASE("a slow search for a route is not repeated at once, and holds up no other port",
          "[transport]") {
    constexpr std::chrono::milliseconds kSearch{100};
    const PortAddress dead{
        .gid = {1}, .lid = 0, .mtu = 0, .link_layer = {}, .flags = 0, .responder_depth = 0};
    PortAddress live = dead;
    live.gid = {2};
    MissingRoutes routes;
    Clock::time_point failed_at;
    CHECK_FALSE(routes.attempt(dead, [&] {
        std::this_thread::sleep_for(kSearch);
        failed_at = Clock::system().now();
        throw NoRoute("no answer");
    }));
    REQUIRE(routes.reason_of(dead) != nullptr);
    CHECK(*routes.reason_of(dead) == "no answer");
    CHECK(routes.attempt(live, [] {}));
    CHECK_THROWS_WITH(routes.attempt(live, [] { fail("another fault"); }), "another fault");

    while (!routes.attempt(dead, [] {})) {
        std::this_thread::sleep_for(kSearch / 20);
    }
    CHECK(Clock::system().now() - failed_at >= kSearch);
    CHECK(routes.reason_of(dead) == nullptr);
}

}  // namespace ib_rma
