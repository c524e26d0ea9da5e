# Optimised and without sanitizers in every build, since its instructions are counted.
check_PROGRAMS += match_workload
match_workload_SOURCES = test/unit/match/workload.cpp src/match/matcher.cpp
match_workload_CXXFLAGS = $(UNSANITIZED_CXXFLAGS)
EXTRA_DIST += test/unit/match/instructions
