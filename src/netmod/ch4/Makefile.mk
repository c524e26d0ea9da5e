## Included by MPICH's Makefile.am, once maint/graft has put this directory in its tree.

if BUILD_CH4_NETMOD_IB_RMA

mpi_core_sources += \
    src/mpid/ch4/netmod/ib_rma/func_table.c \
    src/mpid/ch4/netmod/ib_rma/ib_rma_am.c \
    src/mpid/ch4/netmod/ib_rma/ib_rma_coll.c \
    src/mpid/ch4/netmod/ib_rma/ib_rma_coll_blocks.c \
    src/mpid/ch4/netmod/ib_rma/ib_rma_coll_comm.c \
    src/mpid/ch4/netmod/ib_rma/ib_rma_coll_host.c \
    src/mpid/ch4/netmod/ib_rma/ib_rma_coll_nonblocking.c \
    src/mpid/ch4/netmod/ib_rma/ib_rma_datatype.c \
    src/mpid/ch4/netmod/ib_rma/ib_rma_faults.c \
    src/mpid/ch4/netmod/ib_rma/ib_rma_identities.c \
    src/mpid/ch4/netmod/ib_rma/ib_rma_init.c \
    src/mpid/ch4/netmod/ib_rma/ib_rma_p2p.c \
    src/mpid/ch4/netmod/ib_rma/ib_rma_partitioned.c \
    src/mpid/ch4/netmod/ib_rma/ib_rma_rma_elements.c \
    src/mpid/ch4/netmod/ib_rma/ib_rma_rma_epochs.c \
    src/mpid/ch4/netmod/ib_rma/ib_rma_rma_operations.c \
    src/mpid/ch4/netmod/ib_rma/ib_rma_rma_sync.c \
    src/mpid/ch4/netmod/ib_rma/ib_rma_rma_windows.c \
    src/mpid/ch4/netmod/ib_rma/ib_rma_shortcuts.c \
    src/mpid/ch4/netmod/ib_rma/ib_rma_shortcuts_p2p.c \
    src/mpid/ch4/netmod/ib_rma/ib_rma_spawn.c

## ib-rma-tune is an MPI program, so it is linked here, after libmpi. The core builds the rest of it.
bin_PROGRAMS += src/env/ib-rma-tune
src_env_ib_rma_tune_SOURCES = modules/ib-rma/src/tools/tune/with_mpi.c
src_env_ib_rma_tune_LDADD = modules/ib-rma/libib_rma_tune.la modules/ib-rma/libib_rma_core.la \
    lib/lib@MPILIBNAME@.la -lstdc++ -lm

endif
