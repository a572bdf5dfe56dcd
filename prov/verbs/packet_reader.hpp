// Checks a received packet and takes it apart. It needs no device, so that it can be fuzzed.
#pragma once

#include "prov/verbs/wire.hpp"

namespace weft::verbs {

class PacketReader {
public:
    enum class Result : uint8_t { done, paused, malformed };

    // What flow control allows the peer's next packet.
    struct Allowance {
        // The most credits that it may return.
        unsigned credits;
        // Whether the peer has a credit left, which any packet but a bare one takes.
        bool records;
        // The most credits that it may give up.
        unsigned surplus = 0;
    };

    // Gives each record to `visit`: as (Record, Bytes) if it is the engine's, and otherwise as an Ask, a Grant
    // or a Resume.
    // If `visit` returns false, the next call must pass the same packet, and resumes at that record.
    template <class Visitor>
    Result read(Bytes packet, Allowance allowance, Visitor visit) noexcept {
        if (!take(packet, header_))
            return reject("the peer sent a packet with no header");
        if (!is_allowed(allowance))
            return reject("the peer has overrun its credits");
        if (is_bare() && !packet.empty())
            return reject("the peer sent records in a bare packet");

        for (Bytes rest = packet.subspan(offset_); !rest.empty();) {
            Record record{};
            if (!take(rest, record) || record.value > rest.size())
                return reject("the peer sent a malformed record");
            if (const Result result = dispatch(record, rest.first(record.value), visit); result != Result::done)
                return result;
            rest = rest.subspan(record.value);
            offset_ = packet.size() - rest.size();
        }
        offset_ = 0;
        return Result::done;
    }

    // Of the packet that is done.
    const PacketHeader& header() const noexcept { return header_; }
    // Why a packet was malformed.
    const char* cause() const noexcept { return cause_; }

private:
    bool is_bare() const noexcept { return (header_.flags & PacketHeader::bare) != 0; }

    bool is_allowed(Allowance allowance) const noexcept {
        if (header_.credits > allowance.credits || -header_.resize > static_cast<int>(allowance.surplus))
            return false;
        return is_bare() ? header_.credits != 0 || (header_.flags & PacketHeader::goodbye) != 0 : allowance.records;
    }

    template <class Visitor>
    Result dispatch(const Record& record, Bytes body, Visitor& visit) noexcept {
        bool accepted = false;
        if (record.type == Record::Type::frame || record.is_bulk())
            accepted = visit(record, body);
        else if (Ask ask{}; record.type == ask_record && take(body, ask))
            accepted = visit(ask);
        else if (Grant grant{}; record.type == grant_record && take(body, grant))
            accepted = visit(grant);
        else if (Resume resume{}; record.type == resume_record && take(body, resume))
            accepted = visit(resume);
        else
            return reject("the peer sent a record of an unknown type");
        return accepted ? Result::done : Result::paused;
    }

    Result reject(const char* cause) noexcept {
        cause_ = cause;
        return Result::malformed;
    }

    PacketHeader header_{};
    // How many bytes of records have been read from the current packet.
    size_t offset_ = 0;
    const char* cause_ = "";
};

} // namespace weft::verbs
