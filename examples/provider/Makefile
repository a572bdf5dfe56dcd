# Builds a provider plugin against an installed Weft:
#   make PREFIX=/opt/weft
#   FI_PROVIDER_PATH=$PWD /opt/weft/bin/fi_info -p loop --check
PREFIX = /opt/weft
INCLUDEDIR = $(PREFIX)/include
LIBDIR = $(PREFIX)/lib
CFLAGS = -O2 -Wall -Wextra

# The core opens files whose names end in "fi.so".
libloop-fi.so: loop.c
	$(CC) $(CFLAGS) -I$(INCLUDEDIR) -shared -fPIC -fvisibility=hidden -o $@ $< -L$(LIBDIR) -l:libfabric.so.1
