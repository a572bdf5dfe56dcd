#include "fabtests/harness/report.hpp"

#include <algorithm>
#include <cstdio>

namespace weft::suite {
namespace {

constexpr size_t max_output = 8000;

std::string tail(const std::string& output) {
    return output.size() > max_output ? "..." + output.substr(output.size() - max_output) : output;
}

void print_indented(const std::string& lines) {
    for (size_t start = 0; start < lines.size();) {
        const size_t end = std::min(lines.find('\n', start), lines.size());
        std::printf("        %s\n", lines.substr(start, end - start).c_str());
        start = end + 1;
    }
}

// A rank may write any bytes, and XML admits only some.
std::string escape(const std::string& plain) {
    std::string escaped;
    for (const unsigned char c : plain) {
        if (c == '<' || c == '>' || c == '&' || c == '"' || c == '\n' || c == '\t')
            escaped += text("&#%d;", c);
        else if (c < ' ' || c > '~')
            escaped += text("\\x%02x", c);
        else
            escaped += static_cast<char>(c);
    }
    return escaped;
}

double total_seconds(const Report& report) {
    double seconds = 0;
    for (const Result& result : report.results)
        seconds += result.seconds;
    return seconds;
}

std::string junit_case(const Report& report, const Result& result) {
    std::string xml = "    <testcase classname=\"" + escape(report.target) +
                      text(R"(" name="%s" time="%.3f">)", result.name.c_str(), result.seconds);
    if (result.verdict == Frame::failed)
        xml += "<failure message=\"" + escape(result.message) + "\">" + escape(tail(result.output)) + "</failure>";
    else if (result.verdict == Frame::skipped)
        xml += "<skipped message=\"" + escape(result.message) + "\"/>";
    else if (result.verdict == Frame::not_advertised)
        xml += "<skipped message=\"not advertised: " + escape(result.message) + "\"/>";
    return xml + "</testcase>\n";
}

} // namespace

size_t Report::count(Frame verdict) const {
    return std::count_if(results.begin(), results.end(), [&](const Result& each) { return each.verdict == verdict; });
}

void print_result(const Report& report, const Result& result, bool verbose) {
    constexpr const char* labels[] = {"pass", "n/a ", "SKIP", "FAIL"};
    std::printf("%s %s %s (%.2f s)", labels[static_cast<int>(result.verdict)], report.target.c_str(),
                result.name.c_str(), result.seconds);
    if (result.verdict == Frame::not_advertised)
        std::printf(": not advertised: %s", result.message.c_str());
    else if (result.verdict == Frame::skipped)
        std::printf(": %s", result.message.c_str());
    std::printf("\n");
    if (result.verdict == Frame::failed)
        print_indented(result.message);
    if (verbose || result.verdict == Frame::failed)
        print_indented(verbose ? result.output : tail(result.output));
    std::fflush(stdout);
}

void print_summary(const Report& report) {
    std::printf("%s: %zu passed, %zu failed, %zu skipped, %zu not advertised, in %.1f s\n", report.target.c_str(),
                report.count(Frame::passed), report.count(Frame::failed), report.count(Frame::skipped),
                report.count(Frame::not_advertised), total_seconds(report));
    for (const Result& result : report.results)
        if (result.verdict == Frame::failed)
            std::printf("    failed: %s\n", result.name.c_str());
}

std::string junit(const std::vector<Report>& reports) {
    std::string xml = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n";
    for (const Report& report : reports) {
        xml += "  <testsuite name=\"" + escape(report.target) +
               text("\" tests=\"%zu\" failures=\"%zu\" errors=\"0\" skipped=\"%zu\" time=\"%.3f\">\n",
                    report.results.size(), report.count(Frame::failed),
                    report.count(Frame::skipped) + report.count(Frame::not_advertised), total_seconds(report));
        for (const Result& result : report.results)
            xml += junit_case(report, result);
        xml += "  </testsuite>\n";
    }
    return xml + "</testsuites>\n";
}

} // namespace weft::suite
