#include "prov/hook/wrapper.hpp"

#include "prov/hook/report.hpp"

#include <cstring>

namespace weft::hook {

static_assert(std::is_standard_layout_v<Wrapper>, "a wrapper is found from the address of its face");

Wrapper* Wrapper::create(const std::shared_ptr<Family>& family, fid* inner, size_t fclass) noexcept try {
    auto wrapper = std::make_unique<Wrapper>();
    wrapper->face.base.fclass = fclass;
    wrapper->face.base.context = inner->context;
    set_tables(wrapper->face);
    wrapper->inner = inner;
    wrapper->family = family;
    wrapper->refresh();
    family->by_inner.insert_or_assign(inner, wrapper.get());
    return wrapper.release();
} catch (const std::bad_alloc&) {
    return nullptr;
}

void Wrapper::destroy() noexcept {
    const std::unique_ptr<Wrapper> self(this);
    const std::lock_guard lock(family->mutex);
    // The inner object is gone, and another thread's may have its address by now.
    const auto listed = family->by_inner.find(inner);
    if (listed != family->by_inner.end() && listed->second == this)
        family->by_inner.erase(listed);
}

void Wrapper::refresh() noexcept {
    // Other threads may be reading what is already right.
    const auto update = [](auto& copy, auto original) {
        if (copy != original)
            copy = original;
    };
    if (face.base.fclass == FI_CLASS_MR) {
        update(face.mr.mem_desc, reinterpret_cast<fid_mr*>(inner)->mem_desc);
        update(face.mr.key, reinterpret_cast<fid_mr*>(inner)->key);
    } else if (face.base.fclass == FI_CLASS_MC) {
        update(face.mc.fi_addr, reinterpret_cast<fid_mc*>(inner)->fi_addr);
    }
}

void Wrapper::set_default_flags(uint64_t flags) noexcept {
    if (flags & FI_TRANSMIT)
        sends_triggered = flags & FI_TRIGGER;
    if (flags & FI_RECV)
        receives_triggered = flags & FI_TRIGGER;
}

void rewrite_event(Family& family, void* event) noexcept {
    void* object = nullptr;
    std::memcpy(&object, event, sizeof object);
    const std::lock_guard lock(family.mutex);
    const auto listed = family.by_inner.find(static_cast<fid*>(object));
    if (listed == family.by_inner.end())
        return;
    listed->second->refresh();
    object = listed->second;
    std::memcpy(event, &object, sizeof object);
}

int wrap_fabric(std::unique_ptr<Observer> observer, const fi_fabric_attr& attr, fid_fabric** wrapped) noexcept try {
    const auto family = std::make_shared<Family>();
    family->observer = std::move(observer);
    family->api_version = attr.api_version;
    const std::lock_guard lock(family->mutex);
    Wrapper* wrapper = Wrapper::create(family, &attr.fabric->fid, FI_CLASS_FABRIC);
    if (!wrapper)
        return -FI_ENOMEM;
    wrapper->face.fabric.api_version = attr.api_version;
    *wrapped = &wrapper->face.fabric;
    return report(*wrapper, "fi_fabric(fabric, name)", 0, {}, static_cast<const char*>(attr.name));
} catch (const std::bad_alloc&) {
    return -FI_ENOMEM;
}

} // namespace weft::hook
