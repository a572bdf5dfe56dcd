#include "prov/util/engine/self_link.hpp"

namespace weft {

using wire::Record;

std::byte* SelfLink::begin(Record::Type type, size_t size) noexcept {
    if (sizeof(Record) + size > room())
        return nullptr;
    return put(&writing_->records[writing_->size], Record{.type = type, .value = static_cast<uint32_t>(size)});
}

size_t SelfLink::send_bulk(wire::Stream stream, Bytes bytes, size_t /*total*/, bool /*stable*/) noexcept {
    if (room() <= sizeof(Record))
        return 0;
    const size_t size = std::min(bytes.size(), room() - sizeof(Record));
    copy_bytes(begin(Record::type_of(stream), size), bytes.data(), size);
    commit(size);
    return size;
}

bool SelfLink::fetch(const wire::RmaIov& from, const Buffers& to) noexcept {
    size_t done = 0;
    for (const fi_rma_iov& segment : from.all()) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        to.scatter(done, {reinterpret_cast<const std::byte*>(segment.addr), segment.len});
        done += segment.len;
    }
    ++fetched_;
    events_.defer(*this);
    return true;
}

bool SelfLink::run() noexcept {
    if (reading_->size == 0)
        std::swap(reading_, writing_);
    const bool worked = reading_->size != 0 || reading_->acknowledged || fetched_ != 0;
    if (deliver_records()) {
        reading_->size = reading_->delivered = 0;
        if (const std::optional<uint32_t> count = std::exchange(reading_->acknowledged, std::nullopt))
            events_.on_acknowledged(*this, *count);
    }
    for (; fetched_ != 0; --fetched_)
        events_.on_fetched(*this, true);
    if (reading_->size != 0 || writing_->size != 0 || writing_->acknowledged)
        events_.defer(*this);
    return worked;
}

// Returns false if the engine has refused one.
bool SelfLink::deliver_records() noexcept {
    Bytes rest = Bytes(reading_->records).first(reading_->size).subspan(reading_->delivered);
    for (Record record{}; take(rest, record); reading_->delivered += sizeof record + record.value) {
        const Bytes body = rest.first(record.value);
        if (!(record.is_bulk() ? events_.on_bulk(*this, record.stream(), body) : events_.on_frame(*this, body)))
            return false;
        rest = rest.subspan(record.value);
    }
    return true;
}

} // namespace weft
