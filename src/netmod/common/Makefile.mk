## Included by MPICH's Makefile.am, once maint/graft has put this directory in its tree.

if BUILD_IB_RMA

AM_CPPFLAGS += -I$(top_srcdir)/modules/ib-rma/include -I$(top_srcdir)/src/mpid/common/ib_rma

mpi_core_sources += \
    src/mpid/common/ib_rma/ib_rma_job.c \
    src/mpid/common/ib_rma/ib_rma_layout.c \
    src/mpid/common/ib_rma/ib_rma_selection.c \
    src/mpid/common/ib_rma/ib_rma_settings.c

errnames_txt_files += src/mpid/common/ib_rma/errnames.txt

external_subdirs += modules/ib-rma
pmpi_convenience_libs += modules/ib-rma/libib_rma_core.la

## -fvisibility=hidden does not cover instances of the standard library's templates.
external_ldflags += -Wl,--exclude-libs,libib_rma_core.a

endif
