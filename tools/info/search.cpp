#include "tools/info/search.hpp"

#include "src/extensions.hpp"

#include <cstring>
#include <rdma/fi_ext.h>

namespace weft::tools::info {
namespace {

// An imported logger that keeps the library's explanations. Its callbacks have no context argument.
class Listener {
public:
    explicit Listener(std::vector<std::string>& reasons) {
        reasons_ = &reasons;
        imported_ = fi_import_log(fi_version(), 0, &logger_) == 0;
    }
    Listener(const Listener&) = delete;
    Listener& operator=(const Listener&) = delete;
    ~Listener() {
        if (imported_)
            fi_close(&logger_.fid);
        reasons_ = nullptr;
    }

private:
    static int enabled(const fi_provider*, fi_log_level level, fi_log_subsys, uint64_t) { return level == FI_LOG_WARN; }

    static void log(const fi_provider*, fi_log_level, fi_log_subsys, const char* func, int, const char* message) {
        if (strcmp(func, explanation_func) == 0)
            reasons_->emplace_back(message, strcspn(message, "\n"));
    }

    static inline std::vector<std::string>* reasons_ = nullptr;
    fi_ops_log callbacks_{.enabled = enabled, .log = log};
    fid_logging logger_{.ops = &callbacks_};
    bool imported_;
};

} // namespace

Answer search(const Options& options, const fi_info* hints, uint64_t more_flags) {
    Answer answer;
    const auto ask = [&] {
        fi_info* list = nullptr;
        answer.error =
            fi_getinfo(options.version, options.node, options.service, options.flags | more_flags, hints, &list);
        answer.entries.reset(list);
    };
    // The first call leaves the log where the user wants it.
    ask();
    if (answer.error) {
        const Listener listener(answer.reasons);
        ask();
    }
    return answer;
}

} // namespace weft::tools::info
