#include "prov/shm/name.hpp"

#include "src/text.hpp"

#include <atomic>
#include <cinttypes>
#include <climits>
#include <cstdio>
#include <ctime>
#include <sys/random.h>
#include <unistd.h>

namespace weft::shm {
namespace {

constexpr size_t name_length = name_size - 1;
constexpr char padding = '_';
constexpr std::string_view name_prefix = "fi_ns://";
constexpr std::string_view stem_prefix = "fi_shm://";
constexpr std::string_view placeholder = "fi_shm://*";

bool is_this_host(std::string_view node) {
    for (const char* alias : {"", "localhost", "127.0.0.1", "::1", "0.0.0.0", "::"})
        if (text::same(node, alias))
            return true;
    char host[HOST_NAME_MAX + 1] = {};
    return gethostname(host, sizeof host - 1) == 0 && text::same(node, host);
}

// Different names stay different: one that is too long, or that padding would blur, ends in its hash.
std::string fit(std::string name) {
    if (name.size() > name_length || name.back() == padding) {
        char digest[sizeof "~0123456789abcdef"];
        snprintf(digest, sizeof digest, "~%016" PRIx64, text::hash(name));
        name.resize(name_size - sizeof digest, padding);
        name += digest;
    }
    name.resize(name_length, padding);
    return name;
}

} // namespace

std::string make_name(const char* node, const char* service) {
    const std::string_view host = text::clean(node ? node : "");
    const std::string_view port = text::clean(service ? service : "");
    if (host.find("://") != host.npos)
        return node;
    if (port.empty() || port == "0")
        return is_this_host(host) ? fit(std::string(placeholder)) : std::string(stem_prefix).append(host);
    std::string name(name_prefix);
    if (!is_this_host(host))
        name.append(host).append(":");
    return fit(name.append(port));
}

std::string canonical_name(std::string_view spelling) {
    if (is_placeholder(spelling))
        return fit(std::string(placeholder));
    if (const size_t mark = spelling.find("://"); mark != spelling.npos)
        spelling.remove_prefix(mark + 3);
    std::string name(name_prefix);
    if (name.size() + spelling.size() == name_length)
        return name.append(spelling);
    if (const size_t colon = spelling.rfind(':'); colon != spelling.npos && is_this_host(spelling.substr(0, colon)))
        spelling.remove_prefix(colon + 1);
    return fit(name.append(spelling));
}

std::string_view without_padding(std::string_view name) noexcept {
    return name.substr(0, name.find_last_not_of(padding) + 1);
}

std::string unique_name() {
    // The count separates this process's names. The rest separates processes that had or have the same pid, and the
    // clock does that if the kernel has no random bytes to give.
    static constinit std::atomic<uint32_t> count{0};
    timespec now{};
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t noise = 0;
    if (getrandom(&noise, sizeof noise, GRND_NONBLOCK) != sizeof noise)
        noise = static_cast<uint64_t>(now.tv_sec) << 30 | static_cast<uint64_t>(now.tv_nsec);
    char name[name_size];
    const int prefix = snprintf(name, sizeof name, "fi_ns://%d:", getpid());
    const int count_digits = static_cast<int>(name_length) - prefix - 16;
    snprintf(name + prefix, sizeof name - static_cast<size_t>(prefix), "%016" PRIx64 "%0*" PRIx32, noise, count_digits,
             count.fetch_add(1, std::memory_order_relaxed));
    return name;
}

bool is_placeholder(std::string_view name) noexcept {
    return name.starts_with(placeholder);
}

bool is_stem(std::string_view source) noexcept {
    return source.starts_with(stem_prefix) && !is_placeholder(source);
}

std::string name_from_stem(std::string_view stem) {
    static constinit std::atomic<uint32_t> count{0};
    return canonical_name(std::string(stem) + ":" + std::to_string(getuid()) + ":" + std::to_string(count++));
}

} // namespace weft::shm
