check_PROGRAMS += tuning_lookup
tuning_lookup_SOURCES = test/unit/tuning/lookup.cpp
tuning_lookup_LDADD = libib_rma_core.la
EXTRA_DIST += test/unit/tuning/instructions test/tune
