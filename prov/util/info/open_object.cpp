#include "prov/util/info/open_object.hpp"

#include <mutex>

namespace weft {
namespace {

constinit std::mutex mutex;
// Newest first.
constinit OpenObject* head = nullptr;

} // namespace

OpenObject::OpenObject(fid* object, Name name, int mr_mode) noexcept
    : object_(object), name_(std::move(name)), mr_mode_(mr_mode) {
    const std::lock_guard lock(mutex);
    next_ = head;
    head = this;
}

OpenObject::~OpenObject() {
    const std::lock_guard lock(mutex);
    OpenObject** link = &head;
    while (*link != this)
        link = &(*link)->next_;
    *link = next_;
}

fid* OpenObject::first_named(const Name& name) noexcept {
    const std::lock_guard lock(mutex);
    fid* oldest = nullptr;
    for (const OpenObject* each = head; each; each = each->next_)
        if (each->name_ == name)
            oldest = each->object_;
    return oldest;
}

std::optional<OpenObject::Name> OpenObject::name_of(const void* object) {
    const std::lock_guard lock(mutex);
    for (const OpenObject* each = head; each; each = each->next_)
        if (each->object_ == object)
            return each->name_;
    return std::nullopt;
}

int OpenObject::mr_mode_of(const void* object) noexcept {
    const std::lock_guard lock(mutex);
    for (const OpenObject* each = head; each; each = each->next_)
        if (each->object_ == object)
            return each->mr_mode_;
    return 0;
}

} // namespace weft
