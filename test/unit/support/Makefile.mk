unit_tests_SOURCES += \
    test/unit/support/fake_job.hpp \
    test/unit/support/fake_windows.hpp \
    test/unit/support/softhca.hpp
