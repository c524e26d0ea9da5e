AC_PREREQ([2.69])
AC_INIT([ib-rma], [0.1.0])
AC_CONFIG_SRCDIR([src/base/error.hpp])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([build-aux/m4])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

dnl Makefile.am holds the default flags, so that tests can have others and the user's still win.
: "${CFLAGS=}" "${CXXFLAGS=}"
AC_PROG_CC
AC_PROG_CXX
LT_INIT([disable-static])
AC_LANG([C++])

AC_ARG_ENABLE([embedded],
    [AS_HELP_STRING([--enable-embedded], [build as a part of MPICH, without the tests])],
    [], [enable_embedded=no])
AM_CONDITIONAL([BUILD_TESTS], [test "$enable_embedded" = no])

AC_ARG_ENABLE([sanitizers],
    [AS_HELP_STRING([--enable-sanitizers@<:@=LIST@:>@],
        [compile with -fsanitize=LIST (default list: address,undefined)])],
    [], [enable_sanitizers=no])
AS_IF([test "$enable_sanitizers" = yes], [enable_sanitizers=address,undefined])
AS_IF([test "$enable_sanitizers" = no],
    [OPTIMIZE_FLAGS="-O2 -g" SANITIZER_FLAGS=],
    [OPTIMIZE_FLAGS="-O1 -g1"
     SANITIZER_FLAGS="-fsanitize=$enable_sanitizers -fno-sanitize-recover=all -fno-omit-frame-pointer"])
AC_SUBST([OPTIMIZE_FLAGS])
AC_SUBST([SANITIZER_FLAGS])

AC_ARG_ENABLE([werror],
    [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])],
    [], [enable_werror=no])
WARNING_FLAGS="-Wall -Wextra"
AS_IF([test "$enable_werror" = yes], [WARNING_FLAGS="$WARNING_FLAGS -Werror"])
AC_SUBST([WARNING_FLAGS])

AC_MSG_CHECKING([whether $CXX compiles C++20])
saved_CXXFLAGS=$CXXFLAGS
CXXFLAGS="-std=c++20 $SANITIZER_FLAGS $CXXFLAGS"
AC_LINK_IFELSE(
    [AC_LANG_PROGRAM([[#include <bit>]], [[static_assert(std::bit_cast<unsigned>(1) == 1);]])],
    [AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no])
     AC_MSG_ERROR([$CXX $CXXFLAGS does not work; set CXX to a C++20 compiler with std::bit_cast:
g++ 11 or later (RHEL 8: gcc-toolset-11)])])
CXXFLAGS=$saved_CXXFLAGS

dnl It is in a library of its own before glibc 2.34.
AC_SEARCH_LIBS([dlsym], [dl])

dnl IB_RMA_NEED_HEADER(HEADER, DEBIAN-PACKAGE)
dnl Only looks for the header: compiling these takes seconds each.
AC_DEFUN([IB_RMA_NEED_HEADER], [
    AC_MSG_CHECKING([for $1])
    AC_COMPILE_IFELSE([AC_LANG_SOURCE([[
#if !__has_include(<$1>)
#error missing
#endif
]])],
        [AC_MSG_RESULT([yes])],
        [AC_MSG_RESULT([no])
         AC_MSG_ERROR([$1 is missing; install it (Debian: $2) or add its directory to CPPFLAGS])])])

IB_RMA_NEED_HEADER([infiniband/verbs.h], [libibverbs-dev])
IB_RMA_NEED_HEADER([boost/intrusive/list.hpp], [libboost-dev])
IB_RMA_NEED_HEADER([nlohmann/json.hpp], [nlohmann-json3-dev])
IB_RMA_NEED_HEADER([CLI/CLI.hpp], [libcli11-dev])
AS_IF([test "$enable_embedded" = no], [IB_RMA_NEED_HEADER([catch2/catch.hpp], [catch2])])

IB_RMA_NEED_HEADER([infiniband/mlx5dv.h], [libibverbs-dev])
dnl softhca's ConnectX model plays the driver of Linux 5.6, and needs headers as new.
AC_CHECK_DECL([UVERBS_ATTR_GET_CONTEXT_CORE_SUPPORT], [connectx=yes], [connectx=no],
    [#include <rdma/ib_user_ioctl_cmds.h>])
AM_CONDITIONAL([BUILD_CONNECTX], [test $connectx = yes])
dnl Not added to LIBS: softhca stands in for libibverbs and must not link it.
AC_CHECK_LIB([ibverbs], [ibv_query_qp_data_in_order], [:],
    [AC_MSG_ERROR([libibverbs from rdma-core 36 or later is needed (Debian: libibverbs-dev)])])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
