#include "src/plugin.hpp"

#include "src/builtin.hpp"
#include "src/params.hpp"
#include "src/signal_guard.hpp"
#include "src/text.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <dirent.h>
#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <link.h>
#include <memory>
#include <sys/stat.h>
#include <unistd.h>
#include <utility>

namespace weft {
namespace {

bool has_all_segments(int fd, size_t size) {
    ElfW(Ehdr) header{};
    // The loader itself rejects what is too short for a header, or has another form.
    if (pread(fd, &header, sizeof header, 0) != sizeof header || header.e_phentsize != sizeof(ElfW(Phdr)))
        return true;
    for (size_t i = 0; i < header.e_phnum; ++i) {
        ElfW(Phdr) segment{};
        if (pread(fd, &segment, sizeof segment, static_cast<off_t>(header.e_phoff + i * sizeof segment)) !=
            sizeof segment)
            return false;
        if (segment.p_type == PT_LOAD && (segment.p_offset > size || segment.p_filesz > size - segment.p_offset))
            return false;
    }
    return true;
}

// dlopen would hang on a FIFO, and die of SIGBUS on a file that was cut short. Returns what is wrong, or null.
const char* find_hazard(const char* file) {
    const int fd = open(file, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return nullptr;
    struct stat status {};
    const char* hazard = fstat(fd, &status) != 0 || !S_ISREG(status.st_mode)          ? "not a regular file"
                         : !has_all_segments(fd, static_cast<size_t>(status.st_size)) ? "the file is truncated"
                                                                                      : nullptr;
    close(fd);
    return hazard;
}

} // namespace

PluginPath::PluginPath(std::string_view text) {
    text = text::clean(text);
    first_wins = text.starts_with('@');
    text.remove_prefix(first_wins ? 1 : 0);
    for (auto item = text::next_item(text, ":"); !item.empty(); item = text::next_item(text, ":")) {
        if (item.starts_with('+'))
            preferred.emplace_back(text::clean(item.substr(1)));
        else
            directories.emplace_back(item);
    }
}

int list_plugins(const std::string& directory, std::vector<std::string>& out) {
    const auto close_directory = [](DIR* stream) { closedir(stream); };
    const std::unique_ptr<DIR, decltype(close_directory)> stream(opendir(directory.c_str()));
    if (!stream)
        return errno;
    const auto first = static_cast<std::ptrdiff_t>(out.size());
    while (const dirent* entry = readdir(stream.get()))
        if (std::string_view(entry->d_name).ends_with(FI_LIB_SUFFIX))
            out.push_back(directory + "/" + entry->d_name);
    std::sort(out.begin() + first, out.end(), std::greater());
    return 0;
}

Plugin::Plugin(std::string file) : file_(std::move(file)) {
    if (const char* hazard = file_.find('/') != file_.npos ? find_hazard(file_.c_str()) : nullptr)
        snprintf(error_, sizeof error_, "%s", hazard);
    else
        load();
}

void Plugin::load() noexcept {
    const SignalGuard guard(file_.c_str());
    handle_ = dlopen(file_.c_str(), RTLD_NOW);
    void* entry = handle_ ? dlsym(handle_, "fi_prov_ini") : nullptr;
    if (!entry) {
        const char* cause = dlerror();
        snprintf(error_, sizeof error_, "%s", handle_ || !cause ? "it has no fi_prov_ini" : cause);
        return;
    }
    provider_ = reinterpret_cast<fi_provider* (*)()>(entry)();
    if (!provider_)
        snprintf(error_, sizeof error_, "its fi_prov_ini returned no provider");
    else if (provider_->fi_version < FI_VERSION(1, 3) || FI_MAJOR(provider_->fi_version) > FI_MAJOR(api_version))
        snprintf(error_, sizeof error_, "it was built for API version %u.%u", FI_MAJOR(provider_->fi_version),
                 FI_MINOR(provider_->fi_version));
    else if (!provider_->name || !*provider_->name || !provider_->fabric)
        snprintf(error_, sizeof error_, "its provider lacks a name or a fabric function");
}

bool Plugin::is(const std::string& file) const noexcept {
    // The loader knows the path even of a file that it searched for.
    link_map* loaded = nullptr;
    struct stat ours {};
    struct stat theirs {};
    return handle_ && dlinfo(handle_, RTLD_DI_LINKMAP, &loaded) == 0 && stat(loaded->l_name, &ours) == 0 &&
           stat(file.c_str(), &theirs) == 0 && ours.st_dev == theirs.st_dev && ours.st_ino == theirs.st_ino;
}

void Plugin::clean_up() noexcept {
    if (provider_ && provider_->cleanup && !std::exchange(cleaned_up_, true))
        provider_->cleanup();
}

Plugin::~Plugin() {
    if (!handle_)
        return;
    const SignalGuard guard(file_.c_str());
    clean_up();
    if (provider_)
        params::forget(provider_);
    dlclose(handle_);
}

} // namespace weft
