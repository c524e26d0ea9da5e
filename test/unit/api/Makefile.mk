unit_tests_SOURCES += \
    test/unit/api/whole_job_test.cpp
