unit_tests_SOURCES += \
    test/unit/memory/cache_test.cpp \
    test/unit/memory/fake_registrar.hpp \
    test/unit/memory/invalidation_test.cpp \
    test/unit/memory/page.hpp \
    test/unit/memory/pinning_test.cpp \
    test/unit/memory/ways_to_release.hpp
