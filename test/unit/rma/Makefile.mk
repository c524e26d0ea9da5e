unit_tests_SOURCES += \
    test/unit/rma/epochs_test.cpp \
    test/unit/rma/locks_test.cpp \
    test/unit/rma/order_test.cpp \
    test/unit/rma/rma_test.cpp
