#include "prov/util/api/object.hpp"

#include <cstdio>
#include <cstdlib>

namespace weft {

int copy_result(std::string_view bytes, void* buffer, size_t* size) {
    const size_t room = std::exchange(required(size, "no place for the size"), bytes.size());
    if (buffer)
        bytes.copy(static_cast<char*>(buffer), room);
    return buffer && room >= bytes.size() ? 0 : -FI_ETOOSMALL;
}

const char* describe_error(int error, const void* detail, char* buffer, size_t size) noexcept {
    const auto* text = static_cast<const char*>(detail);
    if (!text || error == FI_EADDRNOTAVAIL || *text == '\0')
        text = fi_strerror(error);
    if (!buffer || size == 0)
        return text;
    // The program may pass err_data's own buffer.
    if (text != buffer)
        std::snprintf(buffer, size, "%s", text);
    return buffer;
}

} // namespace weft
