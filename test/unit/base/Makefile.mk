unit_tests_SOURCES += \
    test/unit/base/base_test.cpp
