# Each directory's Makefile.mk appends to the variables that are started here.

AM_CPPFLAGS = -I$(top_srcdir)/include -I$(top_srcdir)/src -iquote $(top_srcdir) \
    -DIB_RMA_SYSCONFDIR='"$(sysconfdir)"'
common_flags = $(WARNING_FLAGS) -pthread -fvisibility=hidden
AM_CFLAGS = $(common_flags) $(OPTIMIZE_FLAGS) $(SANITIZER_FLAGS)
# g++ takes an included source for a header, in which private types would be a mistake.
unified_flags = -Wno-unknown-warning-option -Wno-subobject-linkage
# A preloaded library loads before the sanitizers' run time, so softhca takes these flags.
UNSANITIZED_CXXFLAGS = -std=c++20 $(common_flags) -fvisibility-inlines-hidden $(OPTIMIZE_FLAGS) \
    $(unified_flags)
AM_CXXFLAGS = $(UNSANITIZED_CXXFLAGS) $(SANITIZER_FLAGS)
# Optimising Catch2's macros costs more time than the tests take to run.
TEST_CXXFLAGS = $(AM_CXXFLAGS) -O0 -g1

bin_PROGRAMS =
bin_SCRIPTS =
lib_LTLIBRARIES =
pkglib_LTLIBRARIES =
noinst_LTLIBRARIES = libib_rma_core.la
noinst_HEADERS =
dist_man_MANS =
check_PROGRAMS =
check_LTLIBRARIES =
TESTS =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST = autogen.sh COPYRIGHT README.md CHANGELOG.md mypy.ini .clang-format .clang-tidy .flake8 .gitignore

# A directory is compiled as one unit, which takes a third of the time: its files share most headers.
libib_rma_core_la_SOURCES = \
    src/base/UnifiedSource.cpp \
    src/verbs/UnifiedSource.cpp \
    src/memory/UnifiedSource.cpp \
    src/transport/UnifiedSource.cpp \
    src/endpoint/UnifiedSource.cpp \
    src/match/UnifiedSource.cpp \
    src/p2p/UnifiedSource.cpp \
    src/rma/UnifiedSource.cpp \
    src/coll/UnifiedSource.cpp \
    src/tuning/UnifiedSource.cpp \
    src/diagnosis/UnifiedSource.cpp \
    src/api/UnifiedSource.cpp
libib_rma_core_la_LIBADD = -libverbs -lm
libib_rma_core_la_CXXFLAGS = $(AM_CXXFLAGS) -include src/precompiled.hpp

# The compiler looks for the precompiled form in the build directory, and reads the header itself
# if it cannot use that.
PRECOMPILE = $(AM_V_GEN)$(MKDIR_P) $(@D) && $(CXX) $(DEFS) $(AM_CPPFLAGS) $(CPPFLAGS) -x c++-header
EXTRA_DIST += src/precompiled.hpp test/unit/precompiled.hpp
CLEANFILES += src/precompiled.hpp.gch test/unit/precompiled.hpp.gch

$(libib_rma_core_la_OBJECTS): src/precompiled.hpp.gch
src/precompiled.hpp.gch: src/precompiled.hpp
	$(PRECOMPILE) $(AM_CXXFLAGS) $(CXXFLAGS) -fPIC -DPIC -o $@ $(srcdir)/src/precompiled.hpp

include src/softhca/Makefile.mk
include src/tools/tune/Makefile.mk
include src/tools/info/Makefile.mk
include src/site/Makefile.mk
include test/toolchains/Makefile.mk

if BUILD_TESTS
check_LTLIBRARIES += libcatch_main.la
libcatch_main_la_SOURCES = test/unit/main.cpp
libcatch_main_la_CXXFLAGS = -std=c++20 -O0

check_PROGRAMS += unit_tests
TESTS += unit_tests
unit_tests_SOURCES = \
    test/unit/api/whole_job_test.cpp \
    test/unit/base/base_test.cpp \
    test/unit/coll/UnifiedSource.cpp \
    test/unit/endpoint/UnifiedSource.cpp \
    test/unit/match/matcher_test.cpp \
    test/unit/memory/UnifiedSource.cpp \
    test/unit/p2p/UnifiedSource.cpp \
    test/unit/rma/UnifiedSource.cpp \
    test/unit/support/simulated_network.cpp \
    test/unit/transport/UnifiedSource.cpp \
    test/unit/tuning/tuning_test.cpp \
    test/unit/verbs/UnifiedSource.cpp
unit_tests_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/test/unit
unit_tests_CXXFLAGS = $(TEST_CXXFLAGS) -include test/unit/precompiled.hpp
unit_tests_LDADD = libcatch_main.la libib_rma_tune.la libib_rma_core.la

$(unit_tests_OBJECTS): test/unit/precompiled.hpp.gch
test/unit/precompiled.hpp.gch: test/unit/precompiled.hpp src/precompiled.hpp
	$(PRECOMPILE) $(TEST_CXXFLAGS) $(CXXFLAGS) -o $@ $(srcdir)/test/unit/precompiled.hpp

include test/unit/memory/Makefile.mk
include test/unit/endpoint/Makefile.mk
include test/unit/match/Makefile.mk
include test/unit/coll/Makefile.mk
include test/unit/tuning/Makefile.mk
include test/fuzz/Makefile.mk
include test/verbs/Makefile.mk
endif

LOG_COMPILER = $(abs_top_builddir)/softhca
# softhca's library comes before AddressSanitizer's in the search order, and replaces none of it.
AM_TESTS_ENVIRONMENT = export ASAN_OPTIONS="verify_asan_link_order=0:$$ASAN_OPTIONS";

# Builds the tests without running them.
.PHONY: check-programs
check-programs: all
	$(MAKE) $(AM_MAKEFLAGS) $(check_LTLIBRARIES) $(check_PROGRAMS)

# In EXTRA_DIST, these directories would bring along what has been built in them.
whole_directories = .ci docs examples include maint src test
dist-hook:
	target=`cd $(distdir) && pwd` && cd $(srcdir) && find $(whole_directories) \
	    '(' -name .deps -o -name .libs -o -name __pycache__ -o -name .mypy_cache ')' -prune -o \
	    ! -type d ! -name .dirstamp ! -name '*.o' ! -name '*.l[ao]' ! -name '*.gch' \
	    ! -name '*.log' ! -name '*.trs' ! -name '*~' \
	    -exec cp -f --parents --preserve=timestamps --target-directory="$$target" {} +
