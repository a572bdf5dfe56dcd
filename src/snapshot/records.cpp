#include "src/snapshot/records.hpp"

namespace weft::snapshot {
namespace {

template <class Enum, size_t Size>
bool is_named(Enum value, const std::array<const char*, Size>& /*names*/) noexcept {
    return static_cast<size_t>(value) < Size;
}

} // namespace

bool Endpoint::valid() const noexcept {
    const auto valid_peer = [](const Peer& peer) {
        return is_named(peer.route, route_names) && is_named(peer.state, Peer::state_names);
    };
    const auto valid_entry = [&](const Entry& entry) {
        const bool may_be_wild = entry.is_posted() || entry.kind == Entry::Kind::probe;
        return is_named(entry.kind, Entry::kind_names) && is_named(entry.operation, Entry::operation_names) &&
               (entry.peer < peers.size() || (entry.peer == Entry::any_peer && may_be_wild));
    };
    return std::ranges::all_of(peers, valid_peer) && std::ranges::all_of(entries, valid_entry) &&
           std::ranges::all_of(rails, [&](const Rail& rail) { return rail.peer < peers.size(); });
}

} // namespace weft::snapshot
