// Results as text and as JUnit XML.
#pragma once

#include "fabtests/harness/runner.hpp"

namespace weft::suite {

// The results on one provider's endpoint type.
struct Report {
    [[nodiscard]] size_t count(Frame verdict) const;

    std::string target;
    std::vector<Result> results;
};

void print_result(const Report& report, const Result& result, bool verbose);
void print_summary(const Report& report);
std::string junit(const std::vector<Report>& reports);

} // namespace weft::suite
