#include "prov/util/api/eq.hpp"

#include "prov/util/api/sets.hpp"
#include "src/log.hpp"

namespace weft {
namespace {

constexpr fi_ops_eq eq_ops{
    .size = sizeof(fi_ops_eq),
    .read = Method<&Eq::read>::call,
    .readerr = Method<&Eq::read_error>::call,
    .write = Method<&Eq::write>::call,
    .sread = Method<&Eq::wait_and_read>::call,
    .strerror =
        [](fid_eq*, int error, const void* detail, char* buffer, size_t size) noexcept {
            return describe_error(error, error == FI_ECONNREFUSED ? nullptr : detail, buffer, size);
        },
};

std::string bytes_at(const void* data, size_t size) {
    return {static_cast<const char*>(data), size};
}

} // namespace

Eq::Eq(Fabric& fabric, const fi_eq_attr& attr, void* context)
    : fid_eq{make_fid<Eq>(FI_CLASS_EQ, context), abi_table(eq_ops)},
      Waitable(attr.wait_obj, WaitSet::named(attr.wait_obj, attr.wait_set), true), fabric_(&fabric) {
    require((attr.flags & ~(FI_WRITE | FI_AFFINITY)) == 0, FI_EBADFLAGS, "unknown flags for an event queue");
    join_set();
}

bool Eq::pending() noexcept {
    const std::scoped_lock lock(mutex_);
    return !events_.empty() || overrun_;
}

template <class Make>
void Eq::add(Make make) noexcept {
    {
        const std::scoped_lock lock(mutex_);
        try {
            events_.push_back(make());
        } catch (const std::bad_alloc&) {
            notice(provider(), subsys, "out of memory: an event queue has overrun");
            overrun_ = true;
        }
    }
    wake();
}

void Eq::push(uint32_t type, const fi_eq_entry& entry) noexcept {
    add([&] { return Event{type, entry.fid, bytes_at(&entry, sizeof entry), sizeof entry}; });
}

void Eq::push_connection(uint32_t type, ::fid& source, InfoPtr info, std::string_view data) noexcept {
    const std::array<void*, 2> entry{&source, info.get()};
    static_assert(sizeof entry == sizeof(fi_eq_cm_entry));
    add([&] {
        return Event{type, &source, bytes_at(&entry, sizeof entry).append(data), sizeof entry, std::move(info)};
    });
}

void Eq::push_error(::fid& source, void* context, int error, std::string_view detail) noexcept {
    add([&] {
        std::string bytes(detail);
        if (error != FI_ECONNREFUSED && !bytes.empty())
            bytes.push_back('\0');
        return Event{0, &source, std::move(bytes), 0, nullptr, error, context};
    });
}

void Eq::forget(const ::fid& source) noexcept {
    const std::scoped_lock lock(mutex_);
    std::erase_if(events_, [&](const Event& event) { return event.source == &source; });
}

bool Eq::withdraw_request(const ::fid& handle) noexcept {
    const std::scoped_lock lock(mutex_);
    return std::erase_if(events_, [&](const Event& event) { return event.info && event.info->handle == &handle; }) != 0;
}

ssize_t Eq::take(uint32_t* type, void* buffer, size_t size, uint64_t flags) noexcept {
    const std::scoped_lock lock(mutex_);
    if (events_.empty())
        return overrun_ ? -FI_EAVAIL : -FI_EAGAIN;
    Event& event = events_.front();
    if (event.error != 0)
        return -FI_EAVAIL;
    if (size < event.essential)
        return -FI_ETOOSMALL;
    if (type)
        *type = event.type;
    const size_t copied = event.bytes.copy(static_cast<char*>(buffer), size);
    if ((flags & FI_PEEK) == 0) {
        static_cast<void>(event.info.release());
        events_.pop_front();
    }
    return static_cast<ssize_t>(copied);
}

ssize_t Eq::read(uint32_t* type, void* buffer, size_t size, uint64_t flags) {
    require(buffer || size == 0, FI_EINVAL, "no place for the event");
    require((flags & ~FI_PEEK) == 0, FI_EBADFLAGS, "reading an event takes only FI_PEEK");
    progress();
    return take(type, buffer, size, flags);
}

ssize_t Eq::wait_and_read(uint32_t* type, void* buffer, size_t size, int timeout_ms, uint64_t flags) {
    require(kind() != FI_WAIT_NONE, FI_ENOSYS, "the queue was opened with FI_WAIT_NONE");
    ssize_t result = read(type, buffer, size, flags);
    if (result != -FI_EAGAIN)
        return result;
    wait(timeout_ms, [&] {
        if (result == -FI_EAGAIN)
            result = take(type, buffer, size, flags);
        return result != -FI_EAGAIN;
    });
    return result;
}

ssize_t Eq::read_error(fi_eq_err_entry* entry, uint64_t /*flags*/) {
    fi_eq_err_entry& out = required(entry, "no place for the error");
    const std::scoped_lock lock(mutex_);
    Event event{.error = FI_EOVERRUN};
    if (!events_.empty() && events_.front().error != 0) {
        event = std::move(events_.front());
        events_.pop_front();
    } else if (!events_.empty() || !std::exchange(overrun_, false)) {
        return -FI_EAGAIN;
    }
    out.fid = event.source;
    out.context = event.context;
    out.data = 0;
    out.err = event.error;
    out.prov_errno = event.error;
    if (fabric_->api_version >= FI_VERSION(1, 5) && out.err_data_size != 0 && out.err_data) {
        char* detail = static_cast<char*>(out.err_data);
        detail[0] = '\0';
        out.err_data_size = event.bytes.copy(detail, out.err_data_size);
        if (event.error != FI_ECONNREFUSED && out.err_data_size != 0)
            detail[out.err_data_size - 1] = '\0';
    } else {
        last_detail_ = std::move(event.bytes);
        out.err_data = last_detail_.empty() ? nullptr : last_detail_.data();
        out.err_data_size = last_detail_.size();
    }
    return sizeof out;
}

ssize_t Eq::write(uint32_t type, const void* buffer, size_t size, uint64_t flags) {
    require(buffer, FI_EINVAL, "no event to write");
    require(flags == 0, FI_EBADFLAGS, "fi_eq_write takes no flags");
    {
        const std::scoped_lock lock(mutex_);
        events_.push_back({type, nullptr, bytes_at(buffer, size), std::min(size, sizeof(fi_eq_entry))});
    }
    wake();
    return static_cast<ssize_t>(size);
}

} // namespace weft
