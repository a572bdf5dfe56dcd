// What happens on dlclose and at exit.
#include "src/log.hpp"
#include "src/log_file.hpp"
#include "src/params.hpp"
#include "src/registry.hpp"

#ifdef WEFT_STATIC_LIBSTDCXX
// Frees libstdc++'s emergency pool for exceptions.
namespace __gnu_cxx {      // NOLINT(bugprone-reserved-identifier)
void __freeres() noexcept; // NOLINT(bugprone-reserved-identifier)
}
#endif

namespace {

[[gnu::destructor]] void unload() {
    // A program's logger may be gone by now.
    weft::log::import(nullptr);
    if (!weft::Registry::shut_down())
        return;
    weft::params::free_all();
    weft::log::close_location();
#ifdef WEFT_STATIC_LIBSTDCXX
    __gnu_cxx::__freeres();
#endif
}

} // namespace
