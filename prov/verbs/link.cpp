// Packets out and in, and their credits.
#include "prov/verbs/transport.hpp"

namespace weft::verbs {

bool VerbsLink::book_answer() noexcept {
    if (uncredited_ == answers_booked_ && group_->book())
        ++answers_booked_;
    return uncredited_ < answers_booked_;
}

bool VerbsLink::open_packet() noexcept {
    seal();
    if (stage_ != Stage::open || credits_ == 0 || sends_->room() <= kept_requests || !book_answer())
        return false;
    open_ = group_->take_packet();
    if (!open_)
        return false;
    open_->size = sizeof(PacketHeader);
    --credits_;
    ++uncredited_;
    return true;
}

// One credit stays in hand, for the acknowledgement that the packets so far may yet cause.
void VerbsLink::seal() noexcept {
    if (open_)
        send(*std::exchange(open_, nullptr), credits_ == 0 || book_answer() ? 0 : PacketHeader::starved,
             credits_owed_ - std::min(credits_owed_, 1U));
}

void VerbsLink::send(Packet& packet, uint16_t flags, unsigned credits) noexcept {
    put(packet.data, PacketHeader{acks_, static_cast<uint16_t>(credits), flags});
    acks_sent_ = acks_;
    credits_owed_ -= credits;
    peer_starved_ &= credits == 0;
    has_sent_.store(true, std::memory_order_relaxed);
    sends_->send(packet);
}

bool VerbsLink::send_bare(uint16_t flags, unsigned credits) noexcept {
    Packet* packet = group_->take_packet();
    if (!packet)
        return false;
    packet->size = sizeof(PacketHeader);
    send(*packet, flags | PacketHeader::bare, credits);
    return true;
}

size_t VerbsLink::send_bulk(wire::Stream stream, Bytes bytes, size_t /*total*/, bool /*stable*/) noexcept {
    if (!room_for(1))
        return 0;
    const size_t size = std::min(bytes.size(), packet_size - open_->size - sizeof(Record));
    std::memcpy(begin(Record::type_of(stream), size), bytes.data(), size);
    commit(size);
    return size;
}

bool VerbsLink::flush() noexcept {
    if (stage_ != Stage::open)
        return true;
    seal();
    const bool acknowledging = acks_ != acks_sent_;
    bool sent = true;
    if (acknowledging && credits_owed_ == 0) [[unlikely]] {
        sent = open_packet();
        seal();
    } else if (acknowledging || (credits_owed_ > 1 && (peer_starved_ || credits_owed_ > lease_.window / 2))) {
        sent = sends_->room() > kept_requests / 2 && send_bare(0, credits_owed_ - (acknowledging ? 0 : 1));
    }
    sends_->post();
    if (rma_qp_)
        rma_qp_->post();
    if (sends_->error() != 0) [[unlikely]]
        end(FI_EIO, "the device refused a work request");
    if (!sent) [[unlikely]]
        transport_.retry_later(*this);
    return sent;
}

void VerbsLink::on_received(Packet& packet) noexcept {
    received_.push_back(packet);
    transport_.activate(*this);
}

void VerbsLink::on_sent(uint64_t number) noexcept {
    sends_->complete(number);
    if (!fetches_.empty())
        transport_.activate(*this);
}

bool VerbsLink::deliver() noexcept {
    if (error_ != 0 && group_) [[unlikely]]
        group_->reap_all();
    if (stage_ == Stage::dialling && error_ == 0) [[unlikely]]
        return true;
    if (stage_ == Stage::accepted && !received_.empty()) [[unlikely]]
        stage_ = Stage::open;
    if (cm_params_.listener) [[unlikely]] {
        report_to_listener();
        return true;
    }
    if (!fetches_.empty())
        finish_fetches();
    if (rma_qp_)
        finish_accesses();
    while (!received_.empty()) {
        if (!unpack(received_.front()))
            return false;
        group_->recycle(received_.pop_front());
    }
    if (error_ != 0) [[unlikely]]
        transport_.events().on_down(*this, heard_goodbye_ ? FI_ESHUTDOWN : error_,
                                    heard_goodbye_ ? "it has closed its endpoint" : cause_.data());
    else if (peer_starved_ || credits_owed_ > lease_.window / 2)
        flush();
    return true;
}

// Returns false if the engine can't take all of it now.
bool VerbsLink::unpack(Packet& packet) noexcept {
    const PacketReader::Result result =
        reader_.read({packet.data, packet.size}, {.credits = uncredited_, .records = credits_owed_ != lease_.window},
                     [this](const auto&... record) { return take_record(record...); });
    if (result == PacketReader::Result::done)
        take_header(reader_.header());
    else if (result == PacketReader::Result::malformed)
        transport_.events().on_down(*this, FI_ECONNABORTED, reader_.cause());
    return result == PacketReader::Result::done;
}

bool VerbsLink::take_record(const Record& record, Bytes body) noexcept {
    LinkEvents& events = transport_.events();
    return record.is_bulk() ? events.on_bulk(*this, record.stream(), body) : events.on_frame(*this, body);
}

bool VerbsLink::take_record(const Ask& ask) noexcept {
    on_ask(ask);
    return !LinkEvents::is_ending(*this);
}

bool VerbsLink::take_record(const Grant& grant) noexcept {
    on_grant(grant);
    return !LinkEvents::is_ending(*this);
}

void VerbsLink::take_header(const PacketHeader& header) noexcept {
    heard_ = true;
    credits_owed_ += (header.flags & PacketHeader::bare) != 0 ? 0 : 1;
    peer_starved_ |= (header.flags & PacketHeader::starved) != 0;
    credits_ += header.credits;
    uncredited_ -= header.credits;
    const unsigned needed = std::max(uncredited_, SrqGroup::standing_answers);
    group_->unbook(std::exchange(answers_booked_, needed) - needed);
    if (header.acknowledged != acks_seen_)
        transport_.events().on_acknowledged(*this, acks_seen_ = header.acknowledged);
    if ((header.flags & PacketHeader::goodbye) != 0) [[unlikely]] {
        heard_goodbye_ = true;
        end(FI_ESHUTDOWN, "");
    }
}

} // namespace weft::verbs
