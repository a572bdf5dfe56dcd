#include "prov/util/api/sets.hpp"

namespace weft {
namespace {

constexpr fi_ops_wait wait_ops{
    .size = sizeof(fi_ops_wait),
    .wait = Method<&WaitSet::wait_for_member>::call,
};

constexpr fi_ops_poll poll_ops{
    .size = sizeof(fi_ops_poll),
    .poll = Method<&PollSet::poll>::call,
    .poll_add = Method<&PollSet::add>::call,
    .poll_del = Method<&PollSet::remove>::call,
};

} // namespace

WaitSet::WaitSet(Fabric& fabric, const fi_wait_attr& attr)
    : fid_wait{make_fid<WaitSet>(FI_CLASS_WAIT, nullptr), abi_table(wait_ops)}, Waitable(attr.wait_obj, nullptr, true),
      fabric_(&fabric) {
    require(attr.flags == 0, FI_EBADFLAGS, "a wait set takes no flags");
    require(attr.wait_obj != FI_WAIT_NONE, FI_EINVAL, "a wait set needs a wait object");
}

int WaitSet::wait_for_member(int timeout_ms) {
    // Asking a counter resets it, so the answer is remembered.
    bool found = false;
    return wait(timeout_ms, [&] { return found = found || pending(); });
}

PollSet::PollSet(Domain& domain) noexcept
    : fid_poll{make_fid<PollSet>(FI_CLASS_POLL, nullptr), abi_table(poll_ops)}, InDomain(domain) {}

int PollSet::poll(void** contexts, int count) {
    require(count >= 0 && (contexts || count == 0), FI_EINVAL, "no place for the contexts");
    const std::scoped_lock lock(mutex_);
    for (const Member& member : members_)
        member.waitable->progress();
    int found = 0;
    for (const Member& member : members_)
        if (found < count && member.waitable->pending())
            contexts[found++] = member.handle->context;
    return found;
}

int PollSet::add(::fid* member, uint64_t flags) {
    Waitable& waitable = required(try_waitable(member), "a poll set takes queues and counters");
    require(flags == 0, FI_EBADFLAGS, "fi_poll_add takes no flags");
    const std::scoped_lock lock(mutex_);
    if (std::ranges::find(members_, member, &Member::handle) == members_.end())
        members_.push_back({member, Use(&waitable)});
    return 0;
}

int PollSet::remove(::fid* member, uint64_t flags) {
    require(flags == 0, FI_EBADFLAGS, "fi_poll_del takes no flags");
    const std::scoped_lock lock(mutex_);
    return std::erase_if(members_, [&](const Member& each) { return each.handle == member; }) != 0 ? 0 : -FI_ENOENT;
}

} // namespace weft
