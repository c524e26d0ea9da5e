// The same for the tests.
#include <catch2/catch.hpp>

#include "../../src/precompiled.hpp"
