#include "src/config.hpp"

#include "src/text.hpp"

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <fcntl.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <unistd.h>

namespace weft::config {
namespace {

constexpr size_t max_file_size = 64 * 1024;

char file_path[PATH_MAX];
char file_text[max_file_size + 1];
File the_file;

std::optional<std::string_view> non_empty(std::string_view value) {
    return value.empty() ? std::nullopt : std::optional(value);
}

// A program that has more rights than its user must not load, read or create files of the user's choice.
bool is_distrusted(std::string_view name) {
    return (name == "FI_PROVIDER_PATH" || name == "FI_CONFIG_FILE" || name == "FI_LOG_LOCATION") &&
           getauxval(AT_SECURE);
}

std::optional<std::string_view> from_environment(std::string_view name) {
    std::optional<std::string_view> found;
    if (is_distrusted(name))
        return found;
    for (char** entry = environ; entry && *entry; ++entry) {
        if (text::upper(**entry) != 'F')
            continue;
        const std::string_view line = *entry;
        if (line.size() <= name.size() || line[name.size()] != '=' || !text::starts_with(line, name))
            continue;
        found = non_empty(text::clean(line.substr(name.size() + 1)));
        if (line.starts_with(name))
            break;
    }
    return found;
}

// As in a shell, the last assignment wins.
std::optional<std::string_view> from_file(std::string_view name) {
    std::optional<std::string_view> found;
    Reader reader(file().text);
    while (const auto line = reader.next())
        if (text::same(line->name, name))
            found = non_empty(line->value);
    return found;
}

int read_text(int fd) {
    size_t size = 0;
    while (size <= max_file_size) {
        const ssize_t count = TEMP_FAILURE_RETRY(read(fd, file_text + size, sizeof file_text - size));
        if (count < 0)
            return errno;
        if (count == 0) {
            the_file.text = {file_text, size};
            return 0;
        }
        size += static_cast<size_t>(count);
    }
    return EFBIG;
}

void read_file() {
    const int saved_errno = errno;
    const auto chosen = from_environment("FI_CONFIG_FILE");
    const std::string_view path = chosen.value_or(WEFT_SYSCONFDIR "/libfabric.conf");
    snprintf(file_path, sizeof file_path, "%.*s", WEFT_SV(path));
    the_file.path = file_path;
    // O_NONBLOCK, so that a FIFO in the file's place can't hang the process.
    if (const int fd = open(file_path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); fd >= 0) {
        the_file.error = read_text(fd);
        close(fd);
    } else if (chosen || (errno != ENOENT && errno != ENOTDIR)) {
        the_file.error = errno;
    }
    errno = saved_errno;
}

// A '#' starts a comment at the line's start or after a blank, but not inside quotes.
std::string_view without_comment(std::string_view line) {
    char quote = 0;
    for (size_t i = 0; i < line.size(); ++i) {
        if (quote)
            quote = line[i] == quote ? '\0' : quote;
        else if (line[i] == '"' || line[i] == '\'')
            quote = line[i];
        else if (line[i] == '#' && (i == 0 || line[i - 1] == ' ' || line[i - 1] == '\t'))
            return line.substr(0, i);
    }
    return line;
}

bool is_name(std::string_view name) {
    return std::all_of(name.begin(), name.end(), [](char c) {
        return (text::upper(c) >= 'A' && text::upper(c) <= 'Z') || (c >= '0' && c <= '9') || c == '_' || c == '-';
    });
}

} // namespace

Reader::Reader(std::string_view text) noexcept : rest_(text) {
    constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
    if (rest_.starts_with(byte_order_mark))
        rest_.remove_prefix(byte_order_mark.size());
}

std::optional<Line> Reader::next() noexcept {
    while (!rest_.empty()) {
        const size_t end = std::min(rest_.find_first_of("\r\n"), rest_.size());
        std::string_view line = text::clean(without_comment(rest_.substr(0, end)));
        rest_.remove_prefix(end);
        rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : std::min<size_t>(1, rest_.size()));
        ++number_;
        if (line.empty())
            continue;
        if (text::starts_with(line, "export ") || text::starts_with(line, "export\t"))
            line.remove_prefix(sizeof "export");
        const size_t equals = line.find('=');
        const std::string_view name = text::clean(line.substr(0, equals));
        if (equals == line.npos || !is_name(name))
            return Line{number_, {}, {}};
        return Line{number_, name, text::clean(line.substr(equals + 1))};
    }
    return std::nullopt;
}

const File& file() noexcept {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_file);
    return the_file;
}

std::optional<std::string_view> lookup(std::string_view name) noexcept {
    const auto in_environment = from_environment(name);
    const auto in_file = from_file(name);
    if (!in_environment || !in_file)
        return in_file ? in_file : in_environment;
    constexpr std::string_view prefer = "FI_PREFER_SYSCONFIG";
    const auto file_first = from_environment(prefer).value_or(from_file(prefer).value_or("no"));
    return text::parse_bool(file_first).value_or(false) ? in_file : in_environment;
}

} // namespace weft::config
