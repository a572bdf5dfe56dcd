#include "tools/pingpong/options.hpp"

#include "tools/common/arguments.hpp"

#include <array>
#include <cstdio>
#include <getopt.h>

namespace weft::pingpong {

using namespace tools;

namespace {

constexpr const char* usage = R"(Usage: fi_pingpong [OPTION]...         wait for a client
       fi_pingpong [OPTION]... HOST    run against the server on HOST
Bounces messages between two processes and times them. Give both ends the same -p, -e, -m, -I, -S and -c.

  -p PROVIDER       the provider (the library's first choice)
  -f FABRIC         the fabric's name
  -d DOMAIN         the domain's name
  -s ADDRESS        the local address for the endpoint
  -e TYPE           the endpoint: dgram, rdm or msg (dgram)
  -m MODE           the calls to use: msg or tagged (msg)
  -D NUMBER         keep this end's buffers in the memory of that GPU, the first being 0
  -I COUNT          round trips for each size (10)
  -S SIZE           one message size, or "all" for 0 bytes to 6 MiB (six sizes from 64 bytes to 1 MiB)
  -c                check every message's content
  -B PORT           the local port of the control connection (server: 47592, client: any)
  -P PORT           the server's control port, for the client (47592)
  -6                make the control connection over IPv6
  -v                describe each step on standard error
  -h, --help
  -V, --version

Exit status: 0 on success, 1 if the run failed, 2 for a bad command line.
)";

fi_ep_type parse_type(const std::string& text) {
    if (text == "dgram")
        return FI_EP_DGRAM;
    if (text == "rdm")
        return FI_EP_RDM;
    if (text == "msg")
        return FI_EP_MSG;
    throw UsageError("-e takes dgram, rdm or msg, not \"" + text + '"');
}

bool parse_tagged(const std::string& text) {
    if (text != "msg" && text != "tagged")
        throw UsageError("-m takes msg or tagged, not \"" + text + '"');
    return text == "tagged";
}

} // namespace

std::optional<Options> parse_options(int argc, char** argv) {
    constexpr std::array<option, 3> long_options{
        {{"help", no_argument, nullptr, 'h'}, {"version", no_argument, nullptr, 'V'}}};
    Options options;
    for (int key = 0; (key = getopt_long(argc, argv, ":p:f:d:s:e:m:D:I:S:cB:P:6vhV", long_options.data(), {})) != -1;) {
        switch (key) {
        case 'p':
            options.provider = normalized(optarg);
            break;
        case 'f':
            options.fabric = optarg;
            break;
        case 'd':
            options.domain = optarg;
            break;
        case 's':
            options.source = optarg;
            break;
        case 'e':
            options.type = parse_type(normalized(optarg));
            break;
        case 'm':
            options.tagged = parse_tagged(normalized(optarg));
            break;
        case 'D':
            options.gpu = int(parse_size(optarg, "-D", 0, 1023));
            break;
        case 'I':
            options.iterations = parse_size(optarg, "-I", 1, 999999999);
            break;
        case 'S':
            options.all_sizes = normalized(optarg) == "all";
            options.size = options.all_sizes ? std::nullopt : std::optional(parse_size(optarg, "-S", 0, INT32_MAX));
            break;
        case 'c':
            options.check = true;
            break;
        case 'B':
            options.source_port = parse_size(optarg, "-B", 1, UINT16_MAX);
            break;
        case 'P':
            options.server_port = parse_size(optarg, "-P", 1, UINT16_MAX);
            break;
        case '6':
            options.ipv6 = true;
            break;
        case 'v':
            options.verbose = true;
            break;
        case 'h':
            std::fputs(usage, stdout);
            return {};
        case 'V':
            print_version("fi_pingpong");
            return {};
        default:
            reject_option(key, argv);
        }
    }
    if (argc - optind > 1)
        throw UsageError("only one host can be named");
    if (options.gpu && options.type == FI_EP_DGRAM)
        throw UsageError("-D needs -e rdm or -e msg");
    if (optind < argc)
        options.server = argv[optind];
    return options;
}

} // namespace weft::pingpong
