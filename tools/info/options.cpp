#include "tools/info/options.hpp"

#include "config.h"
#include "src/text.hpp"
#include "src/tostr/names.hpp"
#include "tools/common/arguments.hpp"

#include <cstdio>
#include <getopt.h>

namespace weft::tools::info {
namespace {

constexpr const char* usage = R"(Usage: fi_info [OPTION]...
Shows the endpoints that the fabric providers offer, or why they offer none.

Filters:
  -p, --provider=NAME     a provider, such as tcp
  -t, --ep_type=TYPE      FI_EP_RDM, FI_EP_MSG or FI_EP_DGRAM
  -c, --caps=LIST         required capabilities, such as 'FI_MSG|FI_RMA'
  -m, --mode=LIST         the modes that the program supports (default: all)
  -a, --addr_format=NAME  an address format, such as FI_SOCKADDR_IN6
  -d, --domain=NAME       a domain, such as a network interface
  -f, --fabric=NAME       a fabric, such as a subnet
  -n, --node=HOST         a destination to reach
  -s, --src_addr=HOST     a local address to use
  -P, --port=PORT         the port that goes with -n or -s
      --api=MAJOR.MINOR   ask as a program of this API version would

Output:
  -v, --verbose           every attribute of each entry
  -i, --info=TEXT         like -v, for the entries that contain TEXT
  -l, --list              the providers and their versions
  -e, --env               the variables and their values
  -g, --getenv=TEXT       like -e, for the variables whose names contain TEXT
      --check             send a message through each provider, and show what this host restricts
      --json              print any of these as JSON
  -h, --help              print this help
  -V, --version           print the version

Exit status: 0 on success, 1 if a check fails, 2 for a bad command line, 61 if nothing matches.
)";

enum LongOption { api_option = 256, check_option, json_option };

constexpr option long_options[] = {
    {"addr_format", required_argument, nullptr, 'a'},
    {"api", required_argument, nullptr, api_option},
    {"caps", required_argument, nullptr, 'c'},
    {"check", no_argument, nullptr, check_option},
    {"domain", required_argument, nullptr, 'd'},
    {"env", no_argument, nullptr, 'e'},
    {"ep_type", required_argument, nullptr, 't'},
    {"fabric", required_argument, nullptr, 'f'},
    {"getenv", required_argument, nullptr, 'g'},
    {"help", no_argument, nullptr, 'h'},
    {"info", required_argument, nullptr, 'i'},
    {"json", no_argument, nullptr, json_option},
    {"list", no_argument, nullptr, 'l'},
    {"mode", required_argument, nullptr, 'm'},
    {"node", required_argument, nullptr, 'n'},
    {"port", required_argument, nullptr, 'P'},
    {"provider", required_argument, nullptr, 'p'},
    {"src_addr", required_argument, nullptr, 's'},
    {"verbose", no_argument, nullptr, 'v'},
    {"version", no_argument, nullptr, 'V'},
    {},
};

// The constant's prefix may be left out: rdm is FI_EP_RDM.
uint64_t parse_name(std::string_view word, tostr::Names names, const char* what) {
    word = text::clean(word);
    const std::string prefixed = std::string("FI_").append(word);
    text::Nearest nearest(text::starts_with(word, "FI_") ? word : prefixed);
    for (const tostr::Name& name : names) {
        for (const char* prefix : {"", "FI_", "FI_EP_", "FI_ADDR_"})
            if (text::same(std::string(prefix).append(word), name.text))
                return name.value;
        nearest.consider(name.text);
    }
    std::string message = std::string("no ").append(what).append(" ").append(word);
    if (!nearest.best().empty())
        message.append("; did you mean ").append(nearest.best()).append("?");
    throw UsageError(message);
}

uint64_t parse_flags(std::string_view list, tostr::Names names, const char* what) {
    constexpr std::string_view separators = "|, \t";
    list = text::clean(list);
    uint64_t flags = 0;
    for (auto word = text::next_item(list, separators); !word.empty(); word = text::next_item(list, separators))
        flags |= parse_name(text::same(word, "FI_ATOMICS") ? "FI_ATOMIC" : word, names, what);
    return flags;
}

uint32_t parse_version(std::string_view given) {
    const size_t dot = given.find('.');
    if (dot == given.npos)
        throw UsageError("--api takes a version such as 1.18");
    return static_cast<uint32_t>(FI_VERSION(parse_size(given.substr(0, dot), "the major version", 1, UINT16_MAX),
                                            parse_size(given.substr(dot + 1), "the minor version", 0, UINT16_MAX)));
}

// Returns whether the option is one that sets a hint.
bool set_hint(int option, const char* value, fi_info& hints) {
    switch (option) {
    case 'a':
        hints.addr_format = static_cast<uint32_t>(parse_name(value, tostr::address_formats, "address format"));
        return true;
    case 'c':
        hints.caps |= parse_flags(value, tostr::caps, "capability");
        return true;
    case 'm':
        hints.mode = parse_flags(value, tostr::modes, "mode");
        return true;
    case 't':
        hints.ep_attr->type = static_cast<fi_ep_type>(parse_name(value, tostr::ep_types, "endpoint type"));
        return true;
    case 'd':
        set_name(hints.domain_attr->name, value);
        return true;
    case 'f':
        set_name(hints.fabric_attr->name, value);
        return true;
    case 'p':
        set_name(hints.fabric_attr->prov_name, value);
        return true;
    default:
        return false;
    }
}

} // namespace

std::optional<Options> parse_options(int argc, char** argv) {
    using Mode = Options::Mode;
    Options options{.version = std::min<uint32_t>(fi_version(), FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION)),
                    .hints = make_hints()};
    options.hints->mode = options.hints->domain_attr->mode = ~uint64_t{0};
    options.hints->domain_attr->mr_mode = ~(FI_MR_BASIC | FI_MR_SCALABLE);

    for (int option;
         (option = getopt_long(argc, argv, ":a:c:d:ef:g:hi:lm:n:P:p:s:t:vV", long_options, nullptr)) != -1;) {
        switch (option) {
        case 's':
        case 'n':
            if (options.node)
                throw UsageError("give one -n or -s, not several");
            options.node = optarg;
            options.flags = option == 's' ? FI_SOURCE : 0;
            break;
        case 'P':
            options.service = optarg;
            break;
        case api_option:
            options.version = parse_version(optarg);
            break;
        case 'g':
            options.substring = optarg;
            [[fallthrough]];
        case 'e':
            options.mode = Mode::variables;
            break;
        case 'i':
            options.substring = optarg;
            [[fallthrough]];
        case 'v':
            options.verbose = true;
            break;
        case 'l':
            options.mode = Mode::providers;
            break;
        case check_option:
            options.mode = Mode::check;
            break;
        case json_option:
            options.json = true;
            break;
        case 'h':
            fputs(usage, stdout);
            return std::nullopt;
        case 'V':
            // Scripts look for these three lines.
            printf("fi_info: %s\nlibfabric: %s\nlibfabric api: %u.%u\n", PACKAGE_STRING, fi_tostr("", FI_TYPE_VERSION),
                   FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
            return std::nullopt;
        default:
            if (!set_hint(option, optarg, *options.hints))
                reject_option(option, argv);
            options.use_hints = true;
        }
    }
    if (optind < argc)
        throw UsageError(std::string("unexpected argument ") + argv[optind]);
    return options;
}

} // namespace weft::tools::info
