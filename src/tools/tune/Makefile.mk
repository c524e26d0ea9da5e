# All of ib-rma-tune but main() and its use of MPI. MPICH's makefile adds with_mpi.c and links the
# program once libmpi exists. None of this is timed, and optimising CLI11 takes a minute.
noinst_LTLIBRARIES += libib_rma_tune.la
libib_rma_tune_la_CXXFLAGS = $(AM_CXXFLAGS) -O0 -g1
libib_rma_tune_la_SOURCES = src/tools/tune/UnifiedSource.cpp

dist_man_MANS += src/tools/tune/ib-rma-tune.1
EXTRA_DIST += src/tools/tune/with_mpi.c

# Outside MPICH, a copy that does everything but measure.
if BUILD_TESTS
bin_PROGRAMS += ib-rma-tune
ib_rma_tune_SOURCES = src/tools/tune/without_mpi.cpp
ib_rma_tune_LDADD = libib_rma_tune.la libib_rma_core.la
endif
