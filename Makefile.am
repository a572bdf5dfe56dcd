# Each folder adds to these lists in its Makefile.include.
bin_PROGRAMS =
bin_SCRIPTS =
check_PROGRAMS =
TESTS =
CLEANFILES =
EXTRA_DIST = LICENSE NEWS.md autogen.sh .clang-format .clang-tidy pyproject.toml

WARNINGS = -Wall -Wextra $(WERROR_FLAGS)
AM_CPPFLAGS = -I$(top_srcdir) -I$(top_srcdir)/include \
	$(JSON_CFLAGS) $(NUMA_CFLAGS) $(SODIUM_CFLAGS) $(URING_CFLAGS) $(VERBS_CFLAGS)
AM_CFLAGS = -std=gnu11 $(WARNINGS) $(SANITIZER_FLAGS)
AM_CXXFLAGS = -std=gnu++20 -pthread -fPIC -fvisibility=hidden -fvisibility-inlines-hidden \
	-ffunction-sections -fdata-sections $(WARNINGS) -Wno-missing-field-initializers $(SANITIZER_FLAGS)
AM_LDFLAGS = $(SANITIZER_FLAGS)
ARFLAGS = cr

# The library is compiled once, into an archive that the shared object and the unit tests both link.
noinst_LIBRARIES = libweft.a
libweft_a_SOURCES =
WEFT_LIBS = $(NUMA_LIBS) $(SODIUM_LIBS) $(URING_LIBS)

# Automake links it as a program, because Libtool would force a shared libstdc++ on it, and the
# host process may bring one of any age.
sharedlibdir = $(libdir)
sharedlib_PROGRAMS = lib/libfabric.so.1
lib_libfabric_so_1_SOURCES =
nodist_EXTRA_lib_libfabric_so_1_SOURCES = link-as-c++.cpp
lib_libfabric_so_1_LDADD = $(WEFT_LIBS)
lib_libfabric_so_1_LDFLAGS = $(AM_LDFLAGS) -shared -Wl,-soname,libfabric.so.1 \
	-Wl,--version-script=$(top_srcdir)/src/libfabric.map -Wl,-z,relro,-z,now,--gc-sections,--as-needed \
	-Wl,--whole-archive,libweft.a,--no-whole-archive
if !SANITIZED
lib_libfabric_so_1_LDFLAGS += -static-libstdc++ -Wl,-z,defs
endif
EXTRA_lib_libfabric_so_1_DEPENDENCIES = libweft.a src/libfabric.map
EXTRA_DIST += src/libfabric.map

# Programs that use the public API find the library at ../lib, in the build tree and once installed.
# A RUNPATH yields to LD_LIBRARY_PATH, so they run on any other libfabric.so.1 too.
CLIENT_LDADD = lib/libfabric.so.1
CLIENT_LINK_FLAGS = $(AM_LDFLAGS) -Wl,--enable-new-dtags,-rpath,'$$ORIGIN/../lib',-rpath,'$(libdir)'

# Fills in a template. That is left to make, because the directories are final only then.
SUBSTITUTE = sed -e 's|@prefix[@]|$(prefix)|g' -e 's|@bindir[@]|$(bindir)|g' -e 's|@libdir[@]|$(libdir)|g' \
	-e 's|@includedir[@]|$(includedir)|g' -e 's|@mandir[@]|$(mandir)|g' -e 's|@WEFT_LIBS[@]|$(WEFT_LIBS)|g' \
	-e 's|@PACKAGE_STRING[@]|$(PACKAGE_STRING)|g'

TEST_EXTENSIONS = .py .sh
PY_LOG_COMPILER = $(srcdir)/tests/python/run
AM_TESTS_ENVIRONMENT = export CRITERION_VERBOSITY_LEVEL=1;

# Builds all that `make check` runs, so that the building can be parallel and the tests not.
.PHONY: check-build print-cppflags
check-build: all
	$(MAKE) $(AM_MAKEFLAGS) $(check_PROGRAMS)

# Other selections than `make check`, for the options of scripts/test.
.PHONY: check-quick check-long check-threads
QUICK_TESTS = fabtests/conformance.sh fabtests/test_documents.py tests/abi/abi.sh tests/engine/simulate \
	tests/engine/unit tests/fuzz/replay.sh tests/manual/test_pages.py tests/packaging/test_includes.py tests/unit
check-quick:
	$(MAKE) $(AM_MAKEFLAGS) check TESTS='$(filter $(QUICK_TESTS),$(TESTS)) fabtests/quick.sh'

check-long:
	$(MAKE) $(AM_MAKEFLAGS) check TESTS=fabtests/long.sh

check-threads:
	$(MAKE) $(AM_MAKEFLAGS) check TESTS=fabtests/threads.sh check_PROGRAMS= check_LIBRARIES=

print-cppflags:
	@printf '%s\n' $(AM_CPPFLAGS)

include include/Makefile.include
include src/Makefile.include
include src/snapshot/Makefile.include
include src/tostr/Makefile.include
include prov/util/Makefile.include
include prov/util/api/Makefile.include
include prov/util/atomic/Makefile.include
include prov/util/base/Makefile.include
include prov/util/collective/Makefile.include
include prov/util/gpu/Makefile.include
include prov/util/engine/Makefile.include
include prov/util/os/Makefile.include
include prov/util/state/Makefile.include
include prov/util/info/Makefile.include
include prov/util/net/Makefile.include
include prov/shm/Makefile.include
include prov/tcp/Makefile.include
include prov/hook/Makefile.include
include prov/udp/Makefile.include
include prov/verbs/Makefile.include
include prov/auto/Makefile.include
include tools/Makefile.include
include man/Makefile.include
include examples/Makefile.include
include fabtests/Makefile.include
include tests/Makefile.include
include tests/cost/Makefile.include
include tests/abi/Makefile.include
include tests/engine/Makefile.include
include tests/tools/Makefile.include
include fabtests/core/Makefile.include
include fabtests/device/Makefile.include
include fabtests/mpi/Makefile.include
include fabtests/verbs/Makefile.include
include packaging/Makefile.include
include tests/fuzz/Makefile.include
include tests/tcp/Makefile.include

PRECOMPILED = src/standard.hpp
# An empty PRECOMPILED_USERS in the environment turns this off, for ccache.
PRECOMPILED_USERS ?= $(libweft_a_OBJECTS) $(bin_fi_conformance_OBJECTS)
EXTRA_DIST += $(PRECOMPILED)
CLEANFILES += $(PRECOMPILED).gch

$(PRECOMPILED).gch: $(PRECOMPILED) Makefile
	$(AM_V_CXX)$(MKDIR_P) $(@D) && $(CXXCOMPILE) -x c++-header -o $@ $(srcdir)/$(PRECOMPILED)

$(PRECOMPILED_USERS): private DEFS += -include $(PRECOMPILED)
$(PRECOMPILED_USERS): | $(PRECOMPILED).gch
