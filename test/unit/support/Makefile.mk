unit_tests_SOURCES += \
    test/unit/support/fake_job.hpp \
    test/unit/support/fake_windows.hpp \
    test/unit/support/manual_clock.hpp \
    test/unit/support/simulated_job.hpp \
    test/unit/support/simulated_network.cpp \
    test/unit/support/simulated_network.hpp \
    test/unit/support/simulated_traffic.hpp \
    test/unit/support/softhca.hpp
