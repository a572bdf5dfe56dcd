// Imported loggers, and the logging and parameter calls that plugins use.
#include "fabtests/core/client.hpp"

#include <csignal>
#include <rdma/fi_ext.h>
#include <rdma/providers/fi_log.h>
#include <string>
#include <unistd.h>

TestSuite(logging, .timeout = 60);
TestSuite(params, .timeout = 60);

namespace {

fi_provider plugin{.name = "mock"};
std::string heard;

void remember(const fi_provider* provider, fi_log_level, fi_log_subsys, const char*, int, const char* message) {
    heard.append(provider->name).append("|").append(message);
}

int only_warnings(const fi_provider*, fi_log_level level, fi_log_subsys, uint64_t) {
    return level == FI_LOG_WARN;
}

} // namespace

Test(logging, an_imported_logger_hears_why_nothing_matches) {
    setenv("FI_LOG_LEVEL", "none", 1);
    fi_ops_log callbacks{.enabled = only_warnings, .log = remember};
    fid_logging logger{.ops = &callbacks};
    cr_assert_eq(fi_import_log(newest, 0, &logger), 0);
    const Info hints = hints_for("shm");
    hints->tx_attr->iov_limit = 1000;
    cr_expect_not(find(hints));
    cr_expect_str_eq(heard.c_str(), "core|shm: tx_attr->iov_limit is at most 4, not 1000\n");

    fid_logging second{.ops = &callbacks};
    cr_expect_eq(fi_import_log(newest, 0, &second), -FI_EALREADY);
    cr_assert_eq(fi_close(&logger.fid), 0);
    heard.clear();
    find(hints);
    cr_expect(heard.empty() && !fi_log_enabled(&plugin, FI_LOG_WARN, FI_LOG_CORE));
    cr_expect_eq(fi_import_log(newest, 0, &second), 0);
    fi_close(&second.fid);
}

Test(logging, a_logger_without_a_filter_follows_the_variables) {
    setenv("FI_LOG_LEVEL", "trace", 1);
    fi_ops_log callbacks{.log = remember};
    fid_logging logger{.ops = &callbacks};
    cr_assert_eq(fi_import_log(newest, 0, &logger), 0);
    FI_TRACE(&plugin, FI_LOG_CQ, "a\tb %d\n", 1);
    FI_INFO(&plugin, FI_LOG_CQ, "unheard\n");
    cr_expect_str_eq(heard.c_str(), "mock|a\\tb 1\n");
    heard.clear();
    FI_WARN(&plugin, FI_LOG_CQ, "%s", std::string(5000, '\1').c_str());
    cr_expect(heard.size() <= strlen("mock|") + 1023 && heard.ends_with("\\x01\n"));
    fi_close(&logger.fid);
}

Test(logging, fi_open_checks_its_arguments) {
    fid* opened = nullptr;
    cr_expect_eq(fi_open(FI_VERSION(1, 12), "logging", nullptr, 0, 0, &opened, nullptr), -FI_EINVAL);
    cr_expect_eq(fi_open(newest, "logging", &opened, 8, 0, &opened, nullptr), -FI_EINVAL);
    cr_expect_eq(fi_open(newest, "logging", nullptr, 0, 1, &opened, nullptr), -FI_EBADFLAGS);
    cr_expect_eq(fi_open(newest, "larder", nullptr, 0, 0, &opened, nullptr), -FI_ENOSYS);
    cr_assert_eq(fi_open(newest, "logging", nullptr, 0, 0, &opened, nullptr), 0);
    fid stranger{.fclass = FI_CLASS_CQ};
    cr_expect_eq(fi_import_fid(opened, &stranger, 0), -FI_EINVAL);
    cr_expect_eq(fi_close(opened), 0);
}

Test(logging, a_sparse_message_waits_for_the_interval) {
    setenv("FI_LOG_LEVEL", "warn", 1);
    setenv("FI_LOG_INTERVAL", "600000", 1);
    uint64_t showtime = 0;
    cr_expect_not(fi_log_ready(&plugin, FI_LOG_INFO, FI_LOG_CORE, &showtime));
    cr_expect(fi_log_ready(&plugin, FI_LOG_WARN, FI_LOG_CORE, &showtime));
    cr_expect_not(fi_log_ready(&plugin, FI_LOG_WARN, FI_LOG_CORE, &showtime));
}

Test(logging, a_closed_pipe_raises_no_signal_and_leaves_errno) {
    int ends[2];
    const int saved = dup(STDERR_FILENO);
    cr_assert(pipe(ends) == 0 && close(ends[0]) == 0 && dup2(ends[1], STDERR_FILENO) >= 0);
    signal(SIGPIPE, SIG_DFL);
    errno = ENOTTY;
    fi_log(&plugin, FI_LOG_WARN, FI_LOG_CORE, "test", 1, "unheard");
    const int after = errno;
    dup2(saved, STDERR_FILENO);
    cr_expect_eq(after, ENOTTY);
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
    cr_expect_not(sigismember(&blocked, SIGPIPE));
}

Test(params, each_type_is_read_as_people_type_it) {
    setenv("FI_LOG_LEVEL", "none", 1);
    cr_assert_eq(fi_param_define(&plugin, "flag", FI_PARAM_BOOL, "help"), 0);
    cr_assert_eq(fi_param_define(&plugin, "count", FI_PARAM_INT, "help"), 0);
    cr_assert_eq(fi_param_define(&plugin, "size", FI_PARAM_SIZE_T, "help"), 0);
    cr_assert_eq(fi_param_define(&plugin, "name", FI_PARAM_STRING, "help"), 0);
    cr_expect_eq(fi_param_define(&plugin, nullptr, FI_PARAM_INT, "help"), -FI_EINVAL);

    int number = 7;
    cr_expect_eq(fi_param_get_int(&plugin, "other", &number), -FI_ENOENT);
    cr_expect_eq(fi_param_get_int(&plugin, "count", &number), -FI_ENODATA);
    for (const char* bad : {"12 apples", "4294967296"}) {
        setenv("FI_MOCK_COUNT", bad, 1);
        cr_expect(fi_param_get_int(&plugin, "count", &number) == -FI_EINVAL && number == 7);
    }
    setenv("FI_MOCK_COUNT", " -12\r", 1);
    cr_expect(fi_param_get_int(&plugin, "count", &number) == 0 && number == -12);
    setenv("FI_MOCK_FLAG", "'On'", 1);
    cr_expect(fi_param_get_bool(&plugin, "flag", &number) == 0 && number == 1);
    setenv("FI_MOCK_FLAG", "perhaps", 1);
    cr_expect_eq(fi_param_get_bool(&plugin, "flag", &number), -FI_EINVAL);

    size_t size = 0;
    setenv("FI_MOCK_SIZE", "8G", 1);
    cr_expect(fi_param_get_size_t(&plugin, "size", &size) == 0 && size == size_t{8} << 30);
    char* first = nullptr;
    char* second = nullptr;
    setenv("FI_MOCK_NAME", " \"eth 0\" ", 1);
    cr_assert_eq(fi_param_get_str(&plugin, "name", &first), 0);
    setenv("FI_MOCK_NAME", "ib0", 1);
    cr_assert_eq(fi_param_get_str(&plugin, "name", &second), 0);
    cr_expect(strcmp(first, "eth 0") == 0 && strcmp(second, "ib0") == 0);
}
