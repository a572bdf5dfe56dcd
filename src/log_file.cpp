#include "src/log_file.hpp"

#include "src/settings.hpp"
#include "src/text.hpp"
#include "src/write_signals.hpp"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstring>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

namespace weft::log {
namespace {

int location_fd = STDERR_FILENO;
bool location_is_ours = false;

std::optional<mode_t> parse_mode(std::string_view digits) {
    mode_t mode = 0;
    const char* last = digits.data() + digits.size();
    auto [end, error] = std::from_chars(digits.data(), last, mode, 8);
    return error == std::errc{} && end == last && mode <= 0777 ? std::optional(mode) : std::nullopt;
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

} // namespace

void check_location_mode() noexcept {
    if (const auto mode = settings::log_location_mode.view(); !parse_mode(mode))
        settings::log_location_mode.reject(mode, "octal permissions; using 0600");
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

void write_line(int fd, std::string_view line) noexcept {
    const WriteSignalsHeld signals;
    ssize_t count = 0;
    while (!line.empty() && (count = TEMP_FAILURE_RETRY(write(fd, line.data(), line.size()))) > 0)
        line.remove_prefix(static_cast<size_t>(count));
    if (count < 0 && (errno == EPIPE || errno == EFBIG))
        signals.take_back(errno == EPIPE ? SIGPIPE : SIGXFSZ);
}

} // namespace weft::log
