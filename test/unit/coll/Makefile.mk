# Optimised and without sanitizers in every build, since it is timed.
check_PROGRAMS += fan_in
fan_in_SOURCES = test/bench/fan_in.cpp src/match/collective_matcher.cpp
fan_in_CXXFLAGS = $(UNSANITIZED_CXXFLAGS)
