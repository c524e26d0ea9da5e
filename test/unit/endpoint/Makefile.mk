unit_tests_SOURCES += \
    test/unit/endpoint/adaptive_routing_test.cpp \
    test/unit/endpoint/credit_test.cpp \
    test/unit/endpoint/handover_stress_test.cpp \
    test/unit/endpoint/handover_test.cpp \
    test/unit/endpoint/limits_test.cpp \
    test/unit/endpoint/missing_routes_test.cpp \
    test/unit/endpoint/overrun_test.cpp \
    test/unit/endpoint/silence_test.cpp \
    test/unit/endpoint/simulation_test.cpp \
    test/unit/endpoint/endpoint_test.cpp

check_PROGRAMS += scale
scale_SOURCES = test/bench/scale.cpp test/unit/support/simulated_network.cpp
scale_CPPFLAGS = $(unit_tests_CPPFLAGS)
scale_LDADD = libib_rma_core.la
scale_LDFLAGS = -Wl,--wrap=getrlimit
