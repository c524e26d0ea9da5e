check_PROGRAMS += scale
scale_SOURCES = test/bench/scale.cpp test/unit/support/simulated_network.cpp
scale_CPPFLAGS = $(unit_tests_CPPFLAGS)
scale_LDADD = libib_rma_core.la
scale_LDFLAGS = -Wl,--wrap=getrlimit
