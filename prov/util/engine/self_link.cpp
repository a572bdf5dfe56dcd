#include "prov/util/engine/self_link.hpp"

#include "prov/util/engine/engine.hpp"

namespace weft {

std::byte* SelfLink::begin(Record record) noexcept {
    return sizeof record + record.size <= room() ? put(&writing_->records[writing_->size], record) : nullptr;
}

size_t SelfLink::send_bulk(wire::Stream stream, Bytes bytes, size_t /*total*/) noexcept {
    if (room() <= sizeof(Record))
        return 0;
    const size_t size = std::min(bytes.size(), room() - sizeof(Record));
    const Content content = stream == wire::Stream::request ? Content::request_bulk : Content::reply_bulk;
    std::memcpy(begin({content, static_cast<uint32_t>(size)}), bytes.data(), size);
    commit(size);
    return size;
}

void SelfLink::push(Urgency /*urgency*/) noexcept {
    engine_.mark_busy(*channel);
}

bool SelfLink::fetch(const wire::RmaIov& from, const Buffers& to) noexcept {
    size_t done = 0;
    for (const wire::RmaIov::Segment& segment : from.all()) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        to.scatter(done, {reinterpret_cast<const std::byte*>(segment.addr), segment.len});
        done += segment.len;
    }
    ++fetched_;
    engine_.mark_busy(*channel);
    return true;
}

bool SelfLink::deliver() noexcept {
    if (reading_->size == 0)
        std::swap(reading_, writing_);
    const bool worked = reading_->size != 0 || reading_->acknowledged || fetched_ != 0;
    if (deliver_records()) {
        reading_->size = reading_->delivered = 0;
        if (const std::optional<uint32_t> count = std::exchange(reading_->acknowledged, std::nullopt))
            engine_.on_acknowledged(*this, *count);
    }
    for (; fetched_ != 0; --fetched_)
        engine_.on_fetched(*this, true);
    if (reading_->size != 0 || writing_->size != 0 || writing_->acknowledged)
        engine_.mark_busy(*channel);
    return worked;
}

// Returns false if the engine has refused one.
bool SelfLink::deliver_records() noexcept {
    Bytes rest = Bytes(reading_->records).first(reading_->size).subspan(reading_->delivered);
    for (Record record{}; take(rest, record); reading_->delivered += sizeof record + record.size) {
        const Bytes body = rest.first(record.size);
        const auto stream = record.content == Content::request_bulk ? wire::Stream::request : wire::Stream::reply;
        if (!(record.content == Content::frame ? engine_.on_frame(*this, body) : engine_.on_bulk(*this, stream, body)))
            return false;
        rest = rest.subspan(record.size);
    }
    return true;
}

} // namespace weft
