unit_tests_SOURCES += \
    test/unit/rma/rma_test.cpp
