# exports.map decides what the library shows.
softhca_flags = $(UNSANITIZED_CXXFLAGS) -fvisibility=default -fno-semantic-interposition

noinst_LTLIBRARIES += libsofthca_fabric.la
libsofthca_fabric_la_CXXFLAGS = $(softhca_flags)
libsofthca_fabric_la_SOURCES = src/softhca/UnifiedSourceFabric.cpp

# The adapter's objects and rules, which both models have.
noinst_LTLIBRARIES += libsofthca_adapter.la
libsofthca_adapter_la_CXXFLAGS = $(softhca_flags)
libsofthca_adapter_la_LIBADD = libsofthca_fabric.la
libsofthca_adapter_la_SOURCES = src/softhca/UnifiedSourceAdapter.cpp

pkglib_LTLIBRARIES += libsofthca.la
libsofthca_la_CXXFLAGS = $(softhca_flags)
libsofthca_la_LDFLAGS = -module -avoid-version -shared \
    -Wl,--version-script=$(top_srcdir)/src/softhca/exports.map
libsofthca_la_LIBADD = libsofthca_adapter.la
EXTRA_libsofthca_la_DEPENDENCIES = src/softhca/exports.map
EXTRA_DIST += src/softhca/exports.map
libsofthca_la_SOURCES = \
    src/softhca/api_device.cpp \
    src/softhca/api_objects.cpp

bin_PROGRAMS += softhca
softhca_SOURCES = src/softhca/launcher.cpp
softhca_CPPFLAGS = $(AM_CPPFLAGS) -DSOFTHCA_BINDIR='"$(bindir)"' -DSOFTHCA_LIBDIR='"$(pkglibdir)"'
softhca_CXXFLAGS = $(UNSANITIZED_CXXFLAGS)
softhca_LDADD = libsofthca_fabric.la
EXTRA_softhca_DEPENDENCIES = libsofthca.la

dist_man_MANS += src/softhca/softhca.1

if BUILD_CONNECTX
pkglib_LTLIBRARIES += libsofthca-connectx.la
libsofthca_connectx_la_CXXFLAGS = $(softhca_flags)
libsofthca_connectx_la_LDFLAGS = -module -avoid-version -shared \
    -Wl,--version-script=$(top_srcdir)/src/softhca/connectx/exports.map
libsofthca_connectx_la_LIBADD = libsofthca_adapter.la -ldl
EXTRA_libsofthca_connectx_la_DEPENDENCIES = src/softhca/connectx/exports.map connectx-sysfs.stamp
libsofthca_connectx_la_SOURCES = src/softhca/connectx/UnifiedSource.cpp src/softhca/connectx/system_calls.cpp
EXTRA_softhca_DEPENDENCIES += libsofthca-connectx.la

# The launcher looks for this tree beside the library.
make_sysfs = $(SHELL) $(top_srcdir)/src/softhca/connectx/make-sysfs
CLEANFILES += connectx-sysfs.stamp
connectx-sysfs.stamp: src/softhca/connectx/make-sysfs
	$(AM_V_GEN)$(make_sysfs) .libs/connectx-sysfs && touch $@

install-data-hook:
	$(make_sysfs) "$(DESTDIR)$(pkglibdir)/connectx-sysfs"

uninstall-hook:
	rm -rf "$(DESTDIR)$(pkglibdir)/connectx-sysfs"
endif
