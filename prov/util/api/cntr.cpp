#include "prov/util/api/cntr.hpp"

#include "prov/util/api/sets.hpp"

namespace weft {
namespace {

template <auto Change>
int change(fid_cntr* handle, uint64_t value) noexcept {
    Cntr& counter = object_of<Cntr>(handle);
    (counter.*Change)(value);
    counter.domain().triggers().run();
    return 0;
}

// Another thread may have moved the counter, and have yet to look at the work that waits for it.
template <auto Change>
int reset(fid_cntr* handle, uint64_t value) noexcept {
    object_of<Cntr>(handle).domain().triggers().finish_due();
    return change<Change>(handle, value);
}

constexpr fi_ops_cntr cntr_ops{
    .size = sizeof(fi_ops_cntr),
    .read = [](fid_cntr* counter) noexcept { return object_of<Cntr>(counter).read(); },
    .readerr = [](fid_cntr* counter) noexcept { return object_of<Cntr>(counter).read_errors(); },
    .add = change<&Counter::add>,
    .set = reset<&Counter::set>,
    .wait = Method<&Cntr::wait_for>::call,
    .adderr = change<&Counter::add_errors>,
    .seterr = reset<&Cntr::reset_errors>,
};

} // namespace

Cntr::Cntr(Domain& domain, const fi_cntr_attr& attr, void* context)
    : fid_cntr{make_fid<Cntr>(FI_CLASS_CNTR, context), abi_table(cntr_ops)}, InDomain(domain),
      Counter(domain.triggers(), attr.events, attr.wait_obj, WaitSet::named(attr.wait_obj, attr.wait_set),
              domain.locked()) {
    require(attr.flags == 0, FI_EBADFLAGS, "a counter takes no flags");
}

int Cntr::control(int command, void* argument) {
    if (command != FI_GETOPSFLAG && command != FI_SETOPSFLAG)
        return Counter::control(command, argument);
    uint64_t& flags = required(static_cast<uint64_t*>(argument), "no place for the flags");
    require(command == FI_GETOPSFLAG || flags == 0, FI_EBADFLAGS, "a counter takes no flags");
    if (command == FI_GETOPSFLAG)
        flags = 0;
    return 0;
}

uint64_t Cntr::read() noexcept {
    progress();
    mark_seen();
    return value();
}

uint64_t Cntr::read_errors() noexcept {
    progress();
    return errors_read_ = errors();
}

void Cntr::reset_errors(uint64_t errors) noexcept {
    errors_read_ = std::min(errors_read_.load(), errors);
    set_errors(errors);
}

int Cntr::wait_for(uint64_t threshold, int timeout_ms) {
    // Programs wait even on FI_WAIT_NONE, which fi_cntr(3) forbids. That polls, as FI_WAIT_YIELD does.
    // An operation may have failed before the wait began, and then the threshold will never be reached.
    const uint64_t errors_before = errors();
    const bool unread = errors_before > errors_read_;
    const auto failed = [&] { return unread || errors() != errors_before; };
    const int result = wait(timeout_ms, [&] { return value() >= threshold || failed(); });
    mark_seen();
    if (value() >= threshold)
        return 0;
    if (!failed())
        return result;
    errors_read_ = errors();
    return -FI_EAVAIL;
}

} // namespace weft
