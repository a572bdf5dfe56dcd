#include "src/config.hpp"
#include "src/log.hpp"
#include "src/settings.hpp"
#include "src/text.hpp"

#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <random>
#include <string>

using namespace weft;

TestSuite(text, .timeout = 60);
TestSuite(settings, .timeout = 60);
TestSuite(notice, .timeout = 60);

Test(text, numbers_and_sizes) {
    cr_expect(text::parse_int("010") == 10 && text::parse_int("0X1f") == 31 && text::parse_int(" '-3' ") == -3);
    for (const char* bad : {"", "-", "0x", "1.5", "1,000", "1k", "9223372036854775808"})
        cr_expect_not(text::parse_int(bad), "%s", bad);
    for (const char* mebibyte : {"1048576", "1024k", "1M", "1 MiB", "1mb", "0x400K"})
        cr_expect(text::parse_size(mebibyte) == size_t{1} << 20, "%s", mebibyte);
    for (const char* bad : {"", "K", "-1", "1.5G", "1 KK", "16777216T"})
        cr_expect_not(text::parse_size(bad), "%s", bad);
}

Test(text, the_nearest_name_is_close_or_absent) {
    const auto nearest = [](std::string_view word) {
        text::Nearest search(word);
        for (const char* name : {"udp", "tcp", "verbs"})
            search.consider(name);
        return search.best();
    };
    cr_expect(nearest("TPC") == "tcp" && nearest("vrebz") == "verbs" && nearest("udp4") == "udp");
    cr_expect(nearest("efa").empty() && nearest("").empty() && nearest(std::string(500, 't')).empty());
}

Test(text, a_decorated_assignment_reads_like_the_clean_one) {
    std::mt19937 random(24);
    const auto any = [&](std::initializer_list<const char*> choices) {
        return choices.begin()[random() % choices.size()];
    };
    for (int round = 0; round < 2000; ++round) {
        const std::string quote = any({"", "'", "\""});
        const std::string file = std::string(any({"", "\xef\xbb\xbf"})) + any({"", "\r\n", "# it's = x\n", " \t\r"}) +
                                 any({"", " ", "export "}) + "FI_X" + any({"=", " = ", "\t="}) + quote + "a#b,c=d" +
                                 quote + any({"", " ", " # why"}) + any({"", "\n", "\r\n", "\r", "\n\n"});
        config::Reader reader(file);
        const auto line = reader.next();
        cr_assert(line && line->name == "FI_X" && line->value == "a#b,c=d" && !reader.next(), "%s", file.c_str());
    }
}

Test(settings, a_value_out_of_range_gives_the_default, .init = cr_redirect_stderr) {
    cr_expect_eq(settings::unexpected_bytes.get(), size_t{64} << 20);
    setenv("FI_UNEXPECTED_BYTES", "2g", 1);
    cr_expect_eq(settings::unexpected_bytes.get(), size_t{2} << 30);
    for (const auto& [value, expected] : {std::pair{"1", 1}, {"0", 30000}, {"2147483648", 30000}, {" ", 30000}}) {
        setenv("FI_PEER_TIMEOUT_MS", value, 1);
        cr_expect_eq(settings::peer_timeout_ms.get(), expected, "%s", value);
    }
}

namespace {

int lines_on_stderr(void (*speak)()) {
    setenv("FI_LOG_INTERVAL", "600000", 1);
    speak();
    fclose(stderr);
    int lines = 0;
    for (int c; (c = fgetc(cr_get_redirected_stderr())) != EOF;)
        lines += c == '\n';
    return lines;
}

void lose_one_peer_often() {
    for (int i = 0; i < 50; ++i)
        notice(nullptr, FI_LOG_EP_CTRL, "lost\npeer");
}

void lose_many_peers() {
    for (int i = 0; i < 50; ++i)
        notice(nullptr, FI_LOG_EP_CTRL, "lost peer %d", i);
}

} // namespace

Test(notice, is_said_once, .init = cr_redirect_stderr) {
    cr_expect_eq(lines_on_stderr(lose_one_peer_often), 1);
}

Test(notice, cannot_flood, .init = cr_redirect_stderr) {
    cr_expect_eq(lines_on_stderr(lose_many_peers), 4);
}

Test(notice, is_a_plain_warning_under_a_level, .init = cr_redirect_stderr) {
    setenv("FI_LOG_LEVEL", "warn", 1);
    cr_expect_eq(lines_on_stderr(lose_many_peers), 50);
}

Test(notice, is_silent_under_none, .init = cr_redirect_stderr) {
    setenv("FI_LOG_LEVEL", "none", 1);
    cr_expect_eq(lines_on_stderr(lose_many_peers), 0);
}
