#include "src/spelling.hpp"

#include "src/text.hpp"

#include <algorithm>

namespace weft {

std::string describe_unknown(std::string_view what, std::string_view name, std::span<const std::string_view> valid) {
    std::string message = std::string("no ").append(what).append(" ").append(name);
    text::Nearest nearest(name);
    for (const std::string_view each : valid)
        nearest.consider(each);
    if (!nearest.best().empty())
        return message.append("; did you mean ").append(nearest.best()).append("?");
    for (auto each = valid.begin(); each != valid.end(); ++each)
        if (std::find(valid.begin(), each, *each) == each)
            message.append(each == valid.begin() ? "; choose from " : ", ").append(*each);
    return message;
}

} // namespace weft
