AC_INIT([Weft], [0.1.0], [], [weft])
AC_CONFIG_SRCDIR([src/libfabric.map])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_HEADERS([config.h])
AC_PREFIX_DEFAULT([/opt/weft])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
AC_PROG_RANLIB
AC_PROG_LN_S
PKG_PROG_PKG_CONFIG
AC_LANG([C++])

AC_ARG_ENABLE([werror],
  [AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR_FLAGS], [-Werror])])

AC_ARG_ENABLE([sanitizers],
  [AS_HELP_STRING([--enable-sanitizers=LIST], [build with -fsanitize=LIST, such as address,undefined])],
  [], [enable_sanitizers=no])
AS_IF([test "$enable_sanitizers" = yes], [enable_sanitizers=address,undefined])
AS_IF([test "$enable_sanitizers" != no],
  [AC_SUBST([SANITIZER_FLAGS], ["-fsanitize=$enable_sanitizers -fno-sanitize-recover=all -fno-omit-frame-pointer"])])
AM_CONDITIONAL([SANITIZED], [test "$enable_sanitizers" != no])

PKG_CHECK_MODULES([NUMA], [numa], [], [AC_MSG_ERROR([libnuma is missing: install libnuma-dev])])
PKG_CHECK_MODULES([SODIUM], [libsodium], [], [AC_MSG_ERROR([libsodium is missing: install libsodium-dev])])

PKG_CHECK_MODULES([CRITERION], [criterion], [have_criterion=yes], [have_criterion=no])
AM_CONDITIONAL([HAVE_CRITERION], [test "$have_criterion" = yes])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
