#include "prov/util/engine/link.hpp"

#include <arpa/inet.h>
#include <cstdio>

namespace weft {

std::array<char, 64> describe_origin(const Link& link) noexcept {
    std::array<char, 64> text{"an unknown address"};
    const Link::Ends ends = link.ends();
    if (ends.remote.family() != AF_UNSPEC)
        inet_ntop(ends.remote.family(), ends.remote.host().data(), text.data(), text.size());
    else if (ends.process != 0)
        std::snprintf(text.data(), text.size(), "process %d", ends.process);
    return text;
}

} // namespace weft
