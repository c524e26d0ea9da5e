fuzz_targets = test/fuzz/UnifiedSource.cpp
unit_tests_SOURCES += $(fuzz_targets) test/fuzz/replay_test.cpp

# Made only on request, in a build by clang with the sanitizer fuzzer-no-link.
EXTRA_PROGRAMS = fuzzer
fuzzer_SOURCES = $(fuzz_targets) test/fuzz/fuzzer.cpp
fuzzer_CPPFLAGS = $(unit_tests_CPPFLAGS)
fuzzer_CXXFLAGS = $(AM_CXXFLAGS) -fPIC -DPIC -include src/precompiled.hpp
fuzzer_LDFLAGS = -fsanitize=fuzzer
fuzzer_LDADD = libib_rma_tune.la libib_rma_core.la
