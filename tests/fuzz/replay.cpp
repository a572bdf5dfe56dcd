// Runs a fuzzer on the files that it is given, and on every prefix of each. libFuzzer's main replaces this one.
#include "tests/fuzz/fuzz.hpp"

#include <vector>

[[gnu::weak]] int main(int argc, char** argv) {
    REQUIRE(argc > 1);
    for (int i = 1; i < argc; ++i) {
        FILE* file = fopen(argv[i], "rb");
        REQUIRE(file);
        std::vector<uint8_t> input;
        for (int byte = 0; byte != EOF; input.push_back(static_cast<uint8_t>(byte = fgetc(file)))) {
            // A copy has no spare capacity, so a sanitizer sees a read past its end.
            const std::vector<uint8_t> prefix(input.begin(), input.end());
            LLVMFuzzerTestOneInput(prefix.data(), prefix.size());
        }
        fclose(file);
    }
}
