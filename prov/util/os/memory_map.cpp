#include "prov/util/os/memory_map.hpp"

#include <cinttypes>
#include <sys/sysmacros.h>

namespace weft {

const MemoryMap::Area* MemoryMap::next() noexcept {
    if (!file_ || !std::fgets(line_.data(), static_cast<int>(line_.size()), file_.get()))
        return nullptr;
    std::string_view line(line_.data());
    if (line.ends_with('\n'))
        line.remove_suffix(1);
    else
        for (int skipped = 0; skipped != '\n' && skipped != EOF;)
            skipped = std::fgetc(file_.get());

    std::array<char, 5> permissions{};
    unsigned major = 0;
    unsigned minor = 0;
    int path_at = 0;
    // NOLINTNEXTLINE(cert-err34-c)
    if (std::sscanf(line_.data(), "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %" SCNu64 " %n", &area_.start,
                    &area_.end, permissions.data(), &area_.offset, &major, &minor, &area_.inode, &path_at) != 7)
        return nullptr;
    area_.readable = permissions[0] == 'r';
    area_.writable = permissions[1] == 'w';
    area_.shared = permissions[3] == 's';
    area_.device = makedev(major, minor);
    area_.path = line.substr(std::min(line.size(), static_cast<size_t>(path_at)));
    return &area_;
}

} // namespace weft
