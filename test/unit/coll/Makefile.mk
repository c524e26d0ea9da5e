unit_tests_SOURCES += test/unit/coll/collectives_test.cpp test/unit/coll/schedules_test.cpp

# Optimised and without sanitizers in every build, since it is timed.
check_PROGRAMS += fan_in
fan_in_SOURCES = test/bench/fan_in.cpp src/match/collective_matcher.cpp
fan_in_CXXFLAGS = $(UNSANITIZED_CXXFLAGS)
