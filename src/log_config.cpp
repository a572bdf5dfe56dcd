#include "src/log_config.hpp"

#include "src/log.hpp"
#include "src/settings.hpp"
#include "src/text.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

namespace weft::log {
namespace {

constexpr std::array level_names{"warn", "trace", "info", "debug"};
constexpr std::array subsys_names{"core", "fabric", "domain", "ep_ctrl", "ep_data", "av", "cq", "eq", "mr", "cntr"};

Config the_config;
int location_fd = STDERR_FILENO;
bool location_is_ours = false;

// How many levels a word turns on.
std::optional<int> parse_level(std::string_view word) {
    if (text::same(word, "none") || text::same(word, "off"))
        return 0;
    if (text::same(word, "warning"))
        return 1;
    for (size_t level = 0; level < level_names.size(); ++level)
        if (text::same(word, level_names[level]))
            return static_cast<int>(level) + 1;
    return std::nullopt;
}

std::optional<mode_t> parse_mode(std::string_view digits) {
    mode_t mode = 0;
    const char* last = digits.data() + digits.size();
    auto [end, error] = std::from_chars(digits.data(), last, mode, 8);
    return error == std::errc{} && end == last && mode <= 0777 ? std::optional(mode) : std::nullopt;
}

void read_config() {
    const auto level = settings::log_level.given();
    the_config.level_given = level.has_value();
    the_config.first_level_off = level ? parse_level(*level).value_or(1) : 0;
    const text::NameList subsystems(settings::log_subsys.view());
    for (size_t subsys = 0; subsys < subsys_names.size(); ++subsys)
        if (subsystems.admits(subsys_names[subsys]))
            the_config.subsystems |= 1U << subsys;
    the_config.interval_ms = static_cast<uint64_t>(settings::log_interval.get_quietly());
    settings::log_prov.view().copy(the_config.providers, sizeof the_config.providers - 1);
    first_level_off.store(the_config.first_level_off, std::memory_order_relaxed);
}

void open_location() {
    const std::string_view place = settings::log_location.view();
    if (text::same(place, "stdout"))
        location_fd = STDOUT_FILENO;
    if (text::same(place, "stdout") || text::same(place, "stderr"))
        return;

    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s", WEFT_SV(place));
    if (struct stat status; stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        snprintf(path, sizeof path, "%.*s/ofi_%d.log", WEFT_SV(place), getpid());
    const mode_t mode = parse_mode(settings::log_location_mode.view()).value_or(0600);
    // O_EXCL: never overwrite a file, nor follow a link that someone planted in a shared directory.
    const int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, mode);
    if (fd >= 0) {
        location_fd = fd;
        location_is_ours = true;
        return;
    }
    char line[512];
    std::replace_if(
        path, path + strlen(path), [](unsigned char c) { return c < ' '; }, '?');
    snprintf(line, sizeof line, "libfabric: FI_LOG_LOCATION: can't create %.300s: %m; logging to stderr\n", path);
    write_line(STDERR_FILENO, line);
}

template <size_t N>
void complain_of_word(const settings::Setting& setting, std::string_view word, const std::array<const char*, N>& valid,
                      const char* otherwise) {
    text::Nearest nearest(word);
    for (const char* name : valid)
        nearest.consider(name);
    if (nearest.best().empty())
        setting.reject(word, otherwise);
    else
        complain("%s: can't use \"%.*s\"; did you mean %.*s?", setting.name(), WEFT_SV(word), WEFT_SV(nearest.best()));
}

} // namespace

const Config& config() noexcept {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_config);
    return the_config;
}

void check_config() noexcept {
    if (const auto level = settings::log_level.given(); level && !parse_level(*level))
        complain_of_word(settings::log_level, *level, level_names, "none, warn, trace, info or debug; using warn");
    text::NameList(settings::log_subsys.view()).for_each([](std::string_view word) {
        if (std::none_of(subsys_names.begin(), subsys_names.end(), [&](auto name) { return text::same(word, name); }))
            complain_of_word(settings::log_subsys, word, subsys_names, "a subsystem, such as core or ep_ctrl");
    });
    if (const auto mode = settings::log_location_mode.view(); !parse_mode(mode))
        settings::log_location_mode.reject(mode, "octal permissions; using 0600");
    if (const auto providers = settings::log_prov.view(); providers.size() >= sizeof the_config.providers)
        settings::log_prov.reject(providers, "at most 255 characters; ignoring the rest");
}

const char* level_name(fi_log_level level) noexcept {
    return static_cast<size_t>(level) < level_names.size() ? level_names[level] : "?";
}

const char* subsys_name(fi_log_subsys subsys) noexcept {
    return static_cast<size_t>(subsys) < subsys_names.size() ? subsys_names[subsys] : "?";
}

int location() noexcept {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_location);
    return location_fd;
}

void close_location() noexcept {
    if (location_is_ours)
        close(location_fd);
    location_is_ours = false;
    location_fd = STDERR_FILENO;
}

// A failing write signals the calling thread. So block those signals, and take back the one that the write raised,
// unless the host had one pending already.
void write_line(int fd, std::string_view line) noexcept {
    sigset_t raised, old_mask, pending;
    sigemptyset(&raised);
    sigaddset(&raised, SIGPIPE);
    sigaddset(&raised, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &raised, &old_mask);
    sigpending(&pending);

    ssize_t count = 0;
    while (!line.empty() && (count = TEMP_FAILURE_RETRY(write(fd, line.data(), line.size()))) > 0)
        line.remove_prefix(static_cast<size_t>(count));

    if (count < 0 && (errno == EPIPE || errno == EFBIG)) {
        const int signal = errno == EPIPE ? SIGPIPE : SIGXFSZ;
        sigemptyset(&raised);
        sigaddset(&raised, signal);
        const timespec no_wait{};
        if (!sigismember(&pending, signal))
            TEMP_FAILURE_RETRY(sigtimedwait(&raised, nullptr, &no_wait));
    }
    pthread_sigmask(SIG_SETMASK, &old_mask, nullptr);
}

} // namespace weft::log
