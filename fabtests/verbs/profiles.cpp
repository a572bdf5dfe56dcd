#include "fabtests/verbs/profiles.hpp"

#include "fabtests/verbs/tap.hpp"

#include <array>
#include <cstdio>
#include <cstdlib>

namespace weft::suite {
namespace {

// From each adapter's folder in rdma-core's providers/, and for hfi1 from the kernel's rdmavt.
constexpr std::array<Profile, 6> profiles{{
    {.name = "none"},
    {.name = "mlx5", .max_srq_wr = 32767, .cleans_queue = true, .late_sends = true},
    {.name = "bnxt_re", .max_inline = 96, .cleans_queue = true, .late_sends = true},
    {.name = "irdma", .max_inline = 101, .max_srq_wr = 0, .cleans_queue = true},
    {.name = "hfi1", .max_inline = 0, .lowers_inline = true},
    // No real adapter. Even an endpoint's first link has a small window on it.
    {.name = "short_srq", .max_srq_wr = 256},
}};

const Profile* find(std::string_view name) {
    for (const Profile& each : profiles)
        if (each.name == name)
            return &each;
    std::fprintf(stderr, "tap: there is no profile '%.*s'\n", static_cast<int>(name.size()), name.data());
    std::abort();
}

const Profile*& chosen() {
    const char* name = std::getenv("WEFT_TAP_PROFILE"); // NOLINT(concurrency-mt-unsafe)
    static const Profile* profile = find(name ? name : "none");
    return profile;
}

} // namespace

const Profile& profile() {
    static const Profile* const& current = chosen();
    return *current;
}

void use_profile(std::string_view name) {
    chosen() = find(name);
}

void limit_broken(const char* what) {
    std::fprintf(stderr, "tap: %s does not allow %s\n", profile().name.data(), what);
    std::abort();
}

} // namespace weft::suite
