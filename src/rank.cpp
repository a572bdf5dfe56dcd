#include "src/rank.hpp"

#include "src/text.hpp"

#include <climits>
#include <cstdlib>

namespace weft {
namespace {

int rank_in(const char* variable) noexcept {
    const char* value = std::getenv(variable);
    const int64_t rank = value ? text::parse_int(value).value_or(-1) : -1;
    return rank >= 0 && rank <= INT_MAX ? static_cast<int>(rank) : -1;
}

} // namespace

int launcher_rank() noexcept {
    for (const char* variable : {"PMI_RANK", "PMIX_RANK", "OMPI_COMM_WORLD_RANK", "PALS_RANKID", "FLUX_TASK_RANK"})
        if (const int rank = rank_in(variable); rank >= 0)
            return rank;
    // A batch script has SLURM_PROCID too, but no step.
    return std::getenv("SLURM_STEP_ID") ? rank_in("SLURM_PROCID") : -1;
}

} // namespace weft
