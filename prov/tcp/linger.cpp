#include "prov/tcp/linger.hpp"

#include "prov/util/base/error.hpp"

namespace weft::tcp {

void Linger::keep(ClosingStream::Remains remains) noexcept {
    try {
        LingerThread<ClosingStream>::keep(std::move(remains));
    } catch (const std::exception&) {
        log_exception(nullptr, FI_LOG_EP_CTRL);
    }
}

void Linger::finish() noexcept {
    LingerThread<ClosingStream>::finish();
}

} // namespace weft::tcp
