#include "prov/shm/info.hpp"

#include "prov/shm/name.hpp"
#include "prov/util/info/query.hpp"
#include "src/builtin.hpp"

#include <algorithm>
#include <cstring>

namespace weft::shm {
namespace {

// A name from the hints, which need not count its NUL. Empty if there is none.
std::string from_hints(const void* address, size_t size) {
    const auto* text = static_cast<const char*>(address);
    return text ? std::string(text, strnlen(text, size)) : std::string();
}

bool is_usable(Query& query, const char* role, const std::string& name) {
    // A sockaddr, meant for another provider, starts with a control character.
    if (name.empty() || std::any_of(name.begin(), name.end(), [](unsigned char c) { return c < ' '; }))
        query.refuse(std::string("the ").append(role).append(" address is not an FI_ADDR_STR name"));
    else if (name.size() > max_spelling)
        query.refuse(std::string("the ").append(role).append(" name is longer than ") + std::to_string(max_spelling) +
                     " bytes");
    else
        return true;
    return false;
}

void search(Query& query) {
    Offer offer = rdm_offer(protocol::shm);
    offer.protocol_aliases = {FI_PROTO_SHM};
    // Open MPI always demands FI_REMOTE_COMM. Whoever asks for shm alone knows that all peers are local.
    if (query.flags & getinfo_named_alone)
        offer.on_request_caps |= FI_REMOTE_COMM;
    else
        offer.domain.caps &= ~FI_REMOTE_COMM;
    if (!query.accepts(offer) || !query.accepts("shm", "shm"))
        return;

    const fi_info& hints = query.hints.info;
    if (hints.addr_format != FI_FORMAT_UNSPEC && hints.addr_format != FI_ADDR_STR)
        return query.refuse("lacks " + name_of(&hints.addr_format, FI_TYPE_ADDR_FORMAT));
    const std::string source = query.names_source() ? make_name(query.node, query.service)
                               : hints.src_addr     ? from_hints(hints.src_addr, hints.src_addrlen)
                                                    : make_name(nullptr, nullptr);
    const bool has_destination = query.names_destination() || hints.dest_addr;
    const std::string destination = query.names_destination() ? make_name(query.node, query.service)
                                                              : from_hints(hints.dest_addr, hints.dest_addrlen);
    if (is_usable(query, "source", source) && (!has_destination || is_usable(query, "destination", destination)))
        query.add(offer, {"shm", "shm", FI_ADDR_STR, source.c_str(), source.size() + 1,
                          has_destination ? destination.c_str() : nullptr, destination.size() + 1});
}

} // namespace

int getinfo(uint32_t version, const char* node, const char* service, uint64_t flags, const fi_info* hints,
            fi_info** info) noexcept {
    return Query::answer("shm", version, node, service, flags, hints, info, search);
}

} // namespace weft::shm
