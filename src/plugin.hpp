// Finding and loading provider plugins.
#pragma once

#include <rdma/providers/fi_prov.h>
#include <string>
#include <string_view>
#include <vector>

namespace weft {

// FI_PROVIDER_PATH, taken apart.
struct PluginPath {
    explicit PluginPath(std::string_view text);

    // Files marked '+', which replace any provider of their name.
    std::vector<std::string> preferred;
    std::vector<std::string> directories;
    // A leading '@': among plugins of one name the first wins, not the newest.
    bool first_wins = false;
};

// The paths of a directory's "*fi.so" files, in reverse alphabetical order. Returns 0 or an errno value.
int list_plugins(const std::string& directory, std::vector<std::string>& out);

// A shared object and its provider. The process's signal handling is the same after loading and unloading as before.
class Plugin {
public:
    // A file without a directory is looked for on the loader's path.
    explicit Plugin(std::string file);
    Plugin(const Plugin&) = delete;
    Plugin& operator=(const Plugin&) = delete;
    ~Plugin();

    const std::string& file() const noexcept { return file_; }
    // Null if the file can't be used, and then error() says why.
    fi_provider* provider() const noexcept { return error_[0] ? nullptr : provider_; }
    const char* error() const noexcept { return error_; }
    // Whether `file` is this plugin's, perhaps by another path.
    bool is(const std::string& file) const noexcept;

    // Calls the provider's cleanup, once, and leaves its code in place.
    void clean_up() noexcept;

private:
    void load() noexcept;

    std::string file_;
    void* handle_ = nullptr;
    fi_provider* provider_ = nullptr;
    bool cleaned_up_ = false;
    char error_[512] = "";
};

} // namespace weft
