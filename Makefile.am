# Each directory's Makefile.mk appends to the variables that are started here.

AM_CPPFLAGS = -I$(top_srcdir)/include -I$(top_srcdir)/src -iquote $(top_srcdir)
common_flags = $(WARNING_FLAGS) -pthread -fvisibility=hidden
AM_CFLAGS = $(common_flags) $(OPTIMIZE_FLAGS) $(SANITIZER_FLAGS)
# A preloaded library loads before the sanitizers' run time, so softhca takes these flags.
UNSANITIZED_CXXFLAGS = -std=c++20 $(common_flags) -fvisibility-inlines-hidden $(OPTIMIZE_FLAGS)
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

libib_rma_core_la_SOURCES =
libib_rma_core_la_LIBADD = -libverbs
libib_rma_core_la_CXXFLAGS = $(AM_CXXFLAGS) -include src/precompiled.hpp

# The compiler looks for the precompiled form in the build directory, and reads the header itself
# if it cannot use that.
PRECOMPILE = $(AM_V_GEN)$(MKDIR_P) $(@D) && $(CXX) $(DEFS) $(AM_CPPFLAGS) $(CPPFLAGS) -x c++-header
EXTRA_DIST += src/precompiled.hpp test/unit/precompiled.hpp
CLEANFILES += src/precompiled.hpp.gch test/unit/precompiled.hpp.gch

$(libib_rma_core_la_OBJECTS): src/precompiled.hpp.gch
src/precompiled.hpp.gch: src/precompiled.hpp
	$(PRECOMPILE) $(AM_CXXFLAGS) $(CXXFLAGS) -fPIC -DPIC -o $@ $(srcdir)/src/precompiled.hpp

include src/base/Makefile.mk
include src/verbs/Makefile.mk
include src/memory/Makefile.mk
include src/transport/Makefile.mk
include src/endpoint/Makefile.mk
include src/match/Makefile.mk
include src/p2p/Makefile.mk
include src/rma/Makefile.mk
include src/coll/Makefile.mk
include src/tuning/Makefile.mk
include src/api/Makefile.mk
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
unit_tests_SOURCES =
unit_tests_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/test/unit
unit_tests_CXXFLAGS = $(TEST_CXXFLAGS) -include test/unit/precompiled.hpp
unit_tests_LDADD = libcatch_main.la libib_rma_tune.la libib_rma_core.la

$(unit_tests_OBJECTS): test/unit/precompiled.hpp.gch
test/unit/precompiled.hpp.gch: test/unit/precompiled.hpp src/precompiled.hpp
	$(PRECOMPILE) $(TEST_CXXFLAGS) $(CXXFLAGS) -o $@ $(srcdir)/test/unit/precompiled.hpp

include test/unit/support/Makefile.mk
include test/unit/base/Makefile.mk
include test/unit/verbs/Makefile.mk
include test/unit/memory/Makefile.mk
include test/unit/transport/Makefile.mk
include test/unit/endpoint/Makefile.mk
include test/unit/match/Makefile.mk
include test/unit/p2p/Makefile.mk
include test/unit/rma/Makefile.mk
include test/unit/coll/Makefile.mk
include test/unit/tuning/Makefile.mk
include test/unit/api/Makefile.mk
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
