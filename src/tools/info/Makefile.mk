bin_PROGRAMS += ib-rma-info
# Nothing here is timed, and the JSON library is slow to optimise.
ib_rma_info_CXXFLAGS = $(AM_CXXFLAGS) -O0 -g1
ib_rma_info_LDADD = libib_rma_core.la
ib_rma_info_SOURCES = src/tools/info/UnifiedSource.cpp

dist_man_MANS += src/tools/info/ib-rma-info.1
