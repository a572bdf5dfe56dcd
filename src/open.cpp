// fi_open: the library's named objects. There is one, "logging", to which a program binds its own logger.
#include "src/builtin.hpp"
#include "src/export.hpp"
#include "src/fid_ops.hpp"
#include "src/log.hpp"
#include "src/text.hpp"

#include <mutex>
#include <new>
#include <rdma/fi_ext.h>

namespace weft {
namespace {

constinit std::mutex mutex;
constinit fid* imported = nullptr;

// Closing the program's own fid is what ends the import. The last import is the one in use.
int close_import(fid* logger) {
    const std::lock_guard lock(mutex);
    if (imported == logger) {
        imported = nullptr;
        log::import(nullptr);
    }
    return 0;
}

constexpr fi_ops import_ops = [] {
    fi_ops ops = unsupported_fid_ops;
    ops.close = close_import;
    return ops;
}();

int bind_logger(fid*, fid* logger, uint64_t flags) {
    if (flags || !logger || logger->fclass != FI_CLASS_LOG || !reinterpret_cast<fid_logging*>(logger)->ops)
        return -FI_EINVAL;
    const std::lock_guard lock(mutex);
    logger->ops = abi_table(import_ops);
    imported = logger;
    log::import(reinterpret_cast<fid_logging*>(logger)->ops);
    return 0;
}

int close_logging(fid* logging) {
    delete logging;
    return 0;
}

constexpr fi_ops logging_ops = [] {
    fi_ops ops = unsupported_fid_ops;
    ops.close = close_logging;
    ops.bind = bind_logger;
    return ops;
}();

} // namespace
} // namespace weft

WEFT_EXPORT int fi_open(uint32_t version, const char* name, void* attr, size_t attr_len, uint64_t flags, fid** opened,
                        void* context) {
    using namespace weft;
    if (!name || !opened)
        return -FI_EINVAL;
    if (!text::same(name, "logging"))
        return -FI_ENOSYS;
    if (version < FI_VERSION(1, 13) || attr || attr_len)
        return -FI_EINVAL;
    if (flags)
        return -FI_EBADFLAGS;
    const std::lock_guard lock(mutex);
    if (imported)
        return -FI_EALREADY;
    *opened = new (std::nothrow) fid{FI_CLASS_LOG, context, abi_table(logging_ops)};
    return *opened ? 0 : -FI_ENOMEM;
}
