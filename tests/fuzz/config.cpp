// The text of libfabric.conf.
#include "src/config.hpp"
#include "src/text.hpp"
#include "tests/fuzz/fuzz.hpp"

using namespace weft;

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    config::Reader reader(as_text(data, size));
    int last_number = 0;
    while (const auto line = reader.next()) {
        REQUIRE(line->number > last_number && static_cast<size_t>(line->number) <= size);
        last_number = line->number;
        REQUIRE(line->name.find_first_of(" =\r\n") == line->name.npos);
        REQUIRE(line->value.find_first_of("\r\n") == line->value.npos && text::clean(line->value) == line->value);
        text::Nearest(line->name).consider("FI_PROVIDER");
    }
    return 0;
}
