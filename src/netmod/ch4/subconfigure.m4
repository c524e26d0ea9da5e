[#] start of __file__
dnl MPICH_SUBCFG_AFTER=src/mpid/ch4

AC_DEFUN([PAC_SUBCFG_PREREQ_]PAC_SUBCFG_AUTO_SUFFIX, [
    build_ch4_netmod_ib_rma=no
    AM_COND_IF([BUILD_CH4], [
        AS_CASE([" $ch4_netmods "], [*" ib_rma "*], [build_ch4_netmod_ib_rma=yes])
    ])
    AM_CONDITIONAL([BUILD_CH4_NETMOD_IB_RMA], [test "$build_ch4_netmod_ib_rma" = yes])
])

AC_DEFUN([PAC_SUBCFG_BODY_]PAC_SUBCFG_AUTO_SUFFIX, [
    AM_COND_IF([BUILD_CH4_NETMOD_IB_RMA], [
        AC_DEFINE([HAVE_CH4_NETMOD_IB_RMA], [1], [The ib-rma netmod is built])
        AC_DEFINE([MPIDI_BUILD_CH4_LOCALITY_INFO], [1], [CH4 should build locality info])

        dnl The core is a package of its own, built with the user's flags and not MPICH's.
        PAC_PUSH_ALL_FLAGS()
        PAC_RESET_ALL_FLAGS()
        PAC_CONFIG_SUBDIR_ARGS([modules/ib-rma], [--enable-embedded], [],
            [AC_MSG_ERROR([ib-rma configure failed])])
        PAC_POP_ALL_FLAGS()

        dnl The C driver links libmpi, so it must be told of the C++ run time.
        PAC_LIBS_ADD([-libverbs])
        PAC_LIBS_ADD([-lstdc++])
        PAC_LIBS_ADD([-lm])
    ])
])

[#] end of __file__
