unit_tests_SOURCES += test/unit/coll/collectives_test.cpp test/unit/coll/schedules_test.cpp
