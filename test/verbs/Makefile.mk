check_PROGRAMS += verbs_tests
verbs_tests_SOURCES = test/verbs/UnifiedSource.cpp
verbs_tests_CXXFLAGS = $(TEST_CXXFLAGS)
verbs_tests_LDADD = libcatch_main.la -libverbs
if BUILD_CONNECTX
verbs_tests_SOURCES += test/verbs/connectx_test.cpp test/verbs/dc_test.cpp
verbs_tests_LDADD += -lmlx5
endif

TESTS += test/verbs/run
EXTRA_DIST += test/verbs/run
