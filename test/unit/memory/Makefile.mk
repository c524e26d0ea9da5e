# One library with imports that are bound at their first call, and one with read-only ones.
check_LTLIBRARIES += late_lazy.la late_relro.la
late_lazy_la_SOURCES = test/unit/memory/late_library.c
late_lazy_la_LDFLAGS = -module -avoid-version -rpath /nowhere -Wl,-z,lazy
late_relro_la_SOURCES = test/unit/memory/late_library.c
late_relro_la_CFLAGS = $(AM_CFLAGS) -fno-plt
late_relro_la_LDFLAGS = -module -avoid-version -rpath /nowhere -Wl,-z,relro,-z,now
EXTRA_unit_tests_DEPENDENCIES = late_lazy.la late_relro.la
