unit_tests_SOURCES += \
    test/unit/transport/transport_test.cpp
