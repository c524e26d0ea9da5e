## Included by MPICH's Makefile.am, once maint/graft has put this directory in its tree.

if BUILD_NEMESIS_NETMOD_IB_RMA

mpi_core_sources += \
    src/mpid/ch3/channels/nemesis/netmod/ib_rma/ib_rma_nem_faults.c \
    src/mpid/ch3/channels/nemesis/netmod/ib_rma/ib_rma_nem_init.c \
    src/mpid/ch3/channels/nemesis/netmod/ib_rma/ib_rma_nem_large.c \
    src/mpid/ch3/channels/nemesis/netmod/ib_rma/ib_rma_nem_packets.c

endif
