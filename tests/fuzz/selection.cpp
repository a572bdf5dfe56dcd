// FI_PROVIDER, the prov_name hint and FI_PROVIDER_PATH.
#include "src/selection.hpp"
#include "src/plugin.hpp"
#include "tests/fuzz/fuzz.hpp"

using namespace weft;

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    const std::string_view text = as_text(data, size);
    const Selection selection(text);
    for (const char* provider : {"tcp", "shm"}) {
        const bool admitted = selection.admits(ProviderName(provider));
        REQUIRE(!(admitted && selection.hides(provider)));
        REQUIRE(admitted || !selection.names_only(provider));
        // What may be used plainly may be used under a utility, unless that is excluded.
        REQUIRE(!admitted || !selection.is_positive() ||
                selection.admits(ProviderName(provider + std::string(";ofi_rxm"))));
    }
    const ProviderName name(text);
    REQUIRE(name.parts().empty() == (name.core().empty() && name.utility().empty()));
    for (const std::string& directory : PluginPath(text).directories)
        REQUIRE(!directory.empty() && directory.find(':') == directory.npos);
    return 0;
}
