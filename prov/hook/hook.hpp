// The hooks are providers without getinfo. fi_fabric passes them the fabric to wrap in attr->fabric, and its provider
// as the context. Once wrapped, that fabric is closed through its wrapper.
#pragma once

#include <rdma/providers/fi_prov.h>

namespace weft::hook {

// Logs every call with its arguments and result, under FI_LOG_LEVEL=trace.
extern fi_provider trace_provider;

// Counts calls, bytes and -FI_EAGAIN, and logs the totals when the fabric is closed, or else at exit.
extern fi_provider perf_provider;

} // namespace weft::hook
