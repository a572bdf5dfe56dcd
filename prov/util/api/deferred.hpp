// A domain's deferred work queue.
#pragma once

#include "prov/util/api/domain.hpp"

#include <rdma/fi_trigger.h>

namespace weft {

void queue_work(Domain& domain, const fi_deferred_work& work);
// `counter` is the fid_cntr whose work to drop, or null for all.
void flush_work(Domain& domain, void* counter);

} // namespace weft
