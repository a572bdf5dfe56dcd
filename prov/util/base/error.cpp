#include "prov/util/base/error.hpp"

#include "src/log.hpp"

namespace weft {

void throw_errno(const char* action) {
    const int code = errno;
    std::string cause = std::string(action) + ": " + fi_strerror(code);
    if (code == EMFILE)
        cause += "; raise the limit on open files, RLIMIT_NOFILE (ulimit -n)";
    throw Error(code, cause);
}

void refuse(int code, const char* cause) {
    throw Error(code, cause);
}

int log_exception(const fi_provider* provider, fi_log_subsys subsys) noexcept {
    try {
        throw;
    } catch (const Error& error) {
        const int code = error.code();
        if (code == EMFILE || code == ENFILE || code == ENOMEM || code == ENOSPC)
            notice(provider, subsys, "%s", error.what());
        else
            WEFT_LOG(provider, FI_LOG_WARN, subsys, "%s", error.what());
        return code;
    } catch (const std::bad_alloc&) {
        notice(provider, subsys, "out of memory");
        return FI_ENOMEM;
    } catch (const std::exception& error) {
        notice(provider, subsys, "%s", error.what());
        return FI_EOTHER;
    }
}

} // namespace weft
