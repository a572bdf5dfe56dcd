#include "prov/verbs/linger.hpp"

#include "prov/util/os/linger.hpp"
#include "prov/verbs/stream_set.hpp"

namespace weft::verbs {
namespace {

class ClosedEndpoint {
public:
    explicit ClosedEndpoint(std::unique_ptr<StreamSet> streams) noexcept : streams_(std::move(streams)) {}

    LingerProgress serve() noexcept {
        const bool worked = streams_->progress();
        if (!streams_->keeps_any())
            return LingerProgress::done;
        return worked ? LingerProgress::moving : LingerProgress::waiting;
    }

    void report_loss(const char* cause) noexcept {
        for (Stream& stream : streams_->streams())
            stream.end(FI_ETIMEDOUT, cause);
    }

private:
    std::unique_ptr<StreamSet> streams_;
};

} // namespace

void linger(std::unique_ptr<StreamSet> streams) noexcept {
    streams->leave_engine();
    try {
        LingerThread<ClosedEndpoint>::keep(std::move(streams));
    } catch (const std::exception&) {
        log_exception(&provider, FI_LOG_EP_CTRL);
    }
}

void finish_sends() noexcept {
    const Time start = Clock::now();
    LingerThread<ClosedEndpoint>::finish();
    ExitFlush::run_all(start);
}

} // namespace weft::verbs
