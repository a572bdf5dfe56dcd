#pragma once

// Marks the definition of a public function. src/libfabric.map gives it its symbol version.
#define WEFT_EXPORT extern "C" [[gnu::visibility("default")]]
