unit_tests_SOURCES += \
    test/unit/verbs/adapter_test.cpp \
    test/unit/verbs/loopback.hpp \
    test/unit/verbs/node_cache_test.cpp \
    test/unit/verbs/port_choice_test.cpp
