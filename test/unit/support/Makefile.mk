unit_tests_SOURCES += \
    test/unit/support/fake_job.hpp
