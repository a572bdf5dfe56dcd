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
m4_ifndef([PKG_PROG_PKG_CONFIG], [m4_fatal([pkg.m4 is missing: install pkg-config])])
PKG_PROG_PKG_CONFIG
AS_IF([test -z "$PKG_CONFIG"], [AC_MSG_ERROR([pkg-config is missing: install pkg-config])])
AC_LANG([C++])

AC_MSG_CHECKING([whether $CXX compiles C++20])
weft_cxxflags=$CXXFLAGS
CXXFLAGS="-std=gnu++20 $CXXFLAGS"
AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include <bit>]], [[return std::bit_cast<int>(0U);]])],
  [AC_MSG_RESULT([yes])], [AC_MSG_ERROR([$CXX does not compile C++20: install g++ 12 or clang 14, or newer])])
CXXFLAGS=$weft_cxxflags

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

dnl Unless it is sanitized, the library brings its own C++ runtime.
AS_IF([test "$enable_sanitizers" = no], [
  AC_MSG_CHECKING([whether $CXX links libstdc++ statically])
  weft_ldflags=$LDFLAGS
  LDFLAGS="$LDFLAGS -static-libstdc++"
  AC_LINK_IFELSE([AC_LANG_PROGRAM([], [[throw 0;]])], [AC_MSG_RESULT([yes])],
    [AC_MSG_ERROR([libstdc++.a is missing: install the libstdc++-N-dev of this compiler, or libstdc++-static])])
  LDFLAGS=$weft_ldflags])

PKG_CHECK_MODULES([NUMA], [numa], [], [AC_MSG_ERROR([libnuma is missing: install libnuma-dev])])
PKG_CHECK_MODULES([SODIUM], [libsodium], [], [AC_MSG_ERROR([libsodium is missing: install libsodium-dev])])
dnl Only the tools use these.
PKG_CHECK_MODULES([JSON], [nlohmann_json >= 3.9], [],
  [AC_MSG_ERROR([nlohmann-json 3.9 or newer is missing: install nlohmann-json3-dev])])
PKG_CHECK_MODULES([CURSES], [ncursesw], [], [AC_MSG_ERROR([ncurses is missing: install libncurses-dev])])

dnl WEFT_LIBRARY(VARIABLE, PREFIX, MODULES, PACKAGES) settles a choice that depends on a library.
dnl Left open, it follows what is installed. Asked for, the library has to be there.
AC_DEFUN([WEFT_LIBRARY], [
  AS_IF([test "$$1" != no], [PKG_CHECK_MODULES([$2], [$3], [$1=yes], [
    AS_IF([test "$$1" = yes], [AC_MSG_ERROR([$3 not found: install $4])])
    $1=no
    $1_reason=" (install $4)"])])])

dnl WEFT_CHOICE(VARIABLE, NAME) gives Makefiles the conditional WITH_NAME, and C++ the macro WEFT_WITH_NAME.
AC_DEFUN([WEFT_CHOICE], [
  AS_CASE([$$1], [yes], [weft_value=1], [no], [weft_value=0], [AC_MSG_ERROR([$1 must be yes or no, not "$$1"])])
  AC_SUBST([$1])
  AC_DEFINE_UNQUOTED([WEFT_WITH_$2], [$weft_value], [1 if $1 is yes.])
  AM_CONDITIONAL([WITH_$2], [test "$$1" = yes])])

AC_ARG_ENABLE([shm], [AS_HELP_STRING([--disable-shm], [leave out the shared-memory provider])], [], [enable_shm=yes])
AC_ARG_ENABLE([tcp], [AS_HELP_STRING([--disable-tcp], [leave out the TCP provider])], [], [enable_tcp=yes])
AC_ARG_ENABLE([udp], [AS_HELP_STRING([--disable-udp], [leave out the UDP provider])], [], [enable_udp=yes])
AC_ARG_ENABLE([verbs],
  [AS_HELP_STRING([--disable-verbs], [leave out the RDMA provider (default: built if rdma-core is found)])])
AC_ARG_ENABLE([auto],
  [AS_HELP_STRING([--disable-auto], [leave out the provider that picks a transport for each peer])])
AC_ARG_WITH([liburing],
  [AS_HELP_STRING([--without-liburing], [give tcp only its epoll back end (default: used if found)])])
AC_ARG_WITH([criterion],
  [AS_HELP_STRING([--without-criterion], [leave out the unit tests (default: built if Criterion is found)])])

WEFT_LIBRARY([enable_verbs], [VERBS], [libibverbs librdmacm], [libibverbs-dev and librdmacm-dev])
WEFT_LIBRARY([with_liburing], [URING], [liburing >= 2.3], [liburing-dev])
WEFT_LIBRARY([with_criterion], [CRITERION], [criterion], [libcriterion-dev])
AS_IF([test "$enable_shm$enable_tcp" = yesyes], [: "${enable_auto=yes}"],
  [test "$enable_auto" = yes], [AC_MSG_ERROR([the auto provider needs shm and tcp])],
  [enable_auto=no enable_auto_reason=" (needs shm and tcp)"])

WEFT_CHOICE([enable_auto], [AUTO])
WEFT_CHOICE([enable_verbs], [VERBS])
WEFT_CHOICE([enable_tcp], [TCP])
WEFT_CHOICE([enable_shm], [SHM])
WEFT_CHOICE([enable_udp], [UDP])
WEFT_CHOICE([with_liburing], [LIBURING])
AM_CONDITIONAL([HAVE_CRITERION], [test "$with_criterion" = yes])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

AS_ECHO(["
$PACKAGE_STRING
  prefix      $prefix
  compiler    $CXX $CXXFLAGS
  sanitizers  $enable_sanitizers
  auto        $enable_auto$enable_auto_reason
  verbs       $enable_verbs$enable_verbs_reason
  tcp         $enable_tcp
  shm         $enable_shm
  udp         $enable_udp
  io_uring    $with_liburing$with_liburing_reason
  unit tests  $with_criterion$with_criterion_reason
"]) >&AS_MESSAGE_FD
