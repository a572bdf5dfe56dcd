// A packet on a verbs queue pair, after two bytes: what flow control allows it, and at which records the engine pauses.
#include "prov/verbs/packet_reader.hpp"
#include "tests/fuzz/fuzz.hpp"

using namespace weft;
using namespace weft::verbs;
using Result = PacketReader::Result;

namespace {

// Walks the packet beside the reader, and requires each record once, in order and within the packet.
struct Checker {
    bool operator()(const Record& record, Bytes body) {
        REQUIRE(record.type == Record::Type::frame || record.is_bulk());
        REQUIRE(body.data() == rest.data() + sizeof record && body.size() == record.value);
        return accept(record.type, body.data(), body.size());
    }
    bool operator()(const Ask& ask) { return accept(ask_record, &ask, sizeof ask); }
    bool operator()(const Grant& grant) { return accept(grant_record, &grant, sizeof grant); }
    bool operator()(const Resume& resume) { return accept(resume_record, &resume, sizeof resume); }

    bool accept(Record::Type type, const void* body, size_t size) {
        Bytes after = rest;
        Record next{};
        REQUIRE(take(after, next) && next.type == type && size <= next.value && next.value <= after.size());
        REQUIRE(std::memcmp(body, after.data(), size) == 0);
        const bool pause = pauses % 2 != 0;
        pauses /= 2;
        if (!pause)
            rest = after.subspan(next.value);
        return !pause;
    }

    Bytes rest;
    unsigned pauses;
};

} // namespace

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    if (size < 2)
        return 0;
    const PacketReader::Allowance allowance{.credits = data[0] / 2U, .records = data[0] % 2 != 0};
    const Bytes packet(reinterpret_cast<const std::byte*>(data + 2), size - 2);
    PacketReader reader;
    // The second pass finds whatever the first has left behind in the reader.
    for (int pass = 0; pass != 2; ++pass) {
        Checker checker{packet, data[1]};
        PacketHeader header{};
        const bool has_header = take(checker.rest, header);
        Result result = Result::paused;
        while (result == Result::paused)
            result = reader.read(packet, allowance, [&](const auto&... record) { return checker(record...); });
        if (result == Result::malformed) {
            REQUIRE(*reader.cause() != '\0');
            return 0;
        }
        REQUIRE(has_header && checker.rest.empty());
        REQUIRE(std::memcmp(&reader.header(), &header, sizeof header) == 0);
        REQUIRE(header.credits <= allowance.credits);
        if ((header.flags & PacketHeader::bare) == 0)
            REQUIRE(allowance.records);
        else
            REQUIRE(packet.size() == sizeof header && (header.credits != 0 || (header.flags & PacketHeader::goodbye)));
    }
    return 0;
}
