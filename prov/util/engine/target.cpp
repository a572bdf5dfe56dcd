#include "prov/util/engine/engine.hpp"

namespace weft {

inline const Region* Target::find(uint64_t key) noexcept {
    return held_ && key == last_key_ ? last_region_ : look_up(key);
}

const Region* Target::look_up(uint64_t key) noexcept {
    if (!held_)
        held_.lock();
    const Region* region = regions_.find(key);
    const bool ours = region && (region->auth_key.empty() || region->auth_key == engine_.connector().key());
    last_key_ = key;
    return last_region_ = ours ? region : nullptr;
}

int Target::check(const wire::RmaIov& iov, uint64_t access) noexcept {
    for (const wire::RmaIov::Segment& segment : iov.all()) {
        const Region* region = find(segment.key);
        if (!region)
            return FI_ENOKEY;
        if ((region->access & access) != access || !region->covers(segment.addr, segment.len))
            return FI_EACCES;
    }
    return 0;
}

MutableBytes Target::memory_at(const wire::RmaIov& iov, uint64_t offset, uint64_t access) noexcept {
    const wire::RmaIov::Segment segment = iov.at(offset);
    const Region* region = find(segment.key);
    if (!region || (region->access & access) != access || !region->covers(segment.addr, segment.len))
        return {};
    const MutableBytes run = region->at(segment.addr);
    return run.first(std::min<size_t>(run.size(), segment.len));
}

[[gnu::flatten]] void Target::on_write(Channel& channel, const wire::Access& access, Bytes rest) {
    engine_.receiver().rx(access.header.context);
    InboundWrite& write = channel.write;
    if (!write.iov.read(rest, access.header.iov_count) || !write.iov.hold(access.size) ||
        (!rest.empty() && rest.size() != access.size))
        return engine_.violation(channel, "it sent a malformed write");
    if (!has_credit(channel, access.header))
        return;
    charge(channel, access.header);
    write.access = access;
    write.done = 0;
    write.error = check(write.iov, FI_REMOTE_WRITE);
    store(write, rest);
    if (!write.active())
        finish_write(channel);
}

MutableBytes Target::rx_buffer(Channel& channel) noexcept {
    const InboundWrite& write = channel.write;
    const MutableBytes run = write.error == 0 ? memory_at(write.iov, write.done, FI_REMOTE_WRITE) : MutableBytes();
    return run.first(std::min<size_t>(run.size(), write.access.size - write.done));
}

void Target::on_bulk(Channel& channel, Bytes bytes) noexcept {
    InboundWrite& write = channel.write;
    if (bytes.size() > write.access.size - write.done)
        return engine_.violation(channel, "it wrote more than it had announced");
    store(write, bytes);
    if (!write.active())
        finish_write(channel);
}

void Target::store(InboundWrite& write, Bytes bytes) noexcept {
    while (!bytes.empty() && write.error == 0) {
        const MutableBytes run = memory_at(write.iov, write.done, FI_REMOTE_WRITE);
        const size_t size = std::min(run.size(), bytes.size());
        if (size == 0)
            write.error = FI_ENOKEY;
        else if (run.data() != bytes.data())
            copy_bytes(run.data(), bytes.data(), size);
        write.done += size;
        bytes = bytes.subspan(size);
    }
    write.done += bytes.size();
}

void Target::finish_write(Channel& channel) noexcept {
    const InboundWrite& write = channel.write;
    if (write.error != 0)
        return reject(channel, write.error);
    report_data(channel, write.access.header, write.access.data, write.access.size, FI_RMA | FI_REMOTE_WRITE);
    count(write.access.header, write.iov, write.access.size, false);
    engine_.owe_ack(channel);
}

void Target::reject(Channel& channel, int error) noexcept {
    if (++channel.rejects_queued > wire::max_unacknowledged)
        return engine_.violation(channel, "it has too many writes outstanding");
    engine_.control(channel, wire::Kind::reject, ++channel.acks_owed, static_cast<uint64_t>(error));
}

void Target::on_read(Channel& channel, const wire::Access& access, Bytes rest) {
    engine_.receiver().rx(access.header.context);
    wire::RmaIov iov;
    if (!iov.read(rest, access.header.iov_count) || !iov.hold(access.size) ||
        channel.reads_owed >= wire::max_reads)
        return engine_.violation(channel, "it sent a malformed read, or too many");
    Transmitter& transmitter = engine_.transmitter();
    if (const int error = check(iov, FI_REMOTE_READ)) {
        transmitter.reply_with_error(channel, error);
    } else if (access.size > limits::max_order_war_size) {
        transmitter.reply_from_memory(channel, access, iov);
    } else {
        transmitter.reply(channel, access.size, [&](std::byte* out) {
            for (size_t done = 0, size = 0; done != access.size; done += size) {
                const MutableBytes run = memory_at(iov, done, FI_REMOTE_READ);
                size = std::min<size_t>(run.size(), access.size - done);
                copy_bytes(out + done, run.data(), size);
            }
        });
        on_read_served(access.header, iov, access.size);
    }
    engine_.mark_busy(channel);
}

void Target::on_read_served(const wire::Header& header, const wire::RmaIov& iov, size_t size) noexcept {
    count(header, iov, size, true);
}

bool Target::splits_element(const wire::RmaIov& iov, size_t size, size_t element) noexcept {
    size_t done = 0;
    while (done < size && done % element == 0)
        done += std::min(memory_at(iov, done, 0).size(), size - done);
    return done % element != 0;
}

void Target::on_atomic(Channel& channel, const wire::Atomic& request, Bytes rest) {
    const wire::Header& header = request.header;
    engine_.receiver().rx(header.context);
    const auto family = static_cast<atomic::Kind>(header.family);
    // The enumerations hold every value up to FI_NOOP and FI_VOID, which are past any byte.
    const auto datatype = static_cast<fi_datatype>(header.datatype);
    const auto op = static_cast<fi_op>(header.op);
    const size_t size = header.size;
    const size_t operand_size = op == FI_ATOMIC_READ ? 0 : size;
    const bool fetches = family != atomic::Kind::write;
    wire::RmaIov iov;
    if (!atomic::valid(family, datatype, op) || size > limits::atomic_size ||
        size % atomic::datatype_size(datatype) != 0 || !iov.read(rest, header.iov_count) || !iov.hold(size) ||
        rest.size() != operand_size + (family == atomic::Kind::compare ? size : 0) ||
        (fetches && channel.reads_owed >= wire::max_reads))
        return engine_.violation(channel, "it sent a malformed atomic, or too many");
    if (!has_credit(channel, header))
        return;

    const size_t element = atomic::datatype_size(datatype);
    const uint64_t access = (fetches ? FI_REMOTE_READ : 0) | (op != FI_ATOMIC_READ ? FI_REMOTE_WRITE : 0);
    int error = check(iov, access);
    if (error == 0 && memory_at(iov, 0, access).size() < size && splits_element(iov, size, element))
        error = FI_EINVAL;
    engine_.mark_busy(channel);
    if (error != 0) {
        if (fetches)
            engine_.transmitter().reply_with_error(channel, error);
        else
            reject(channel, error);
        return charge(channel, header);
    }

    const auto apply = [&](std::byte* result) {
        for (size_t done = 0, length = 0; done != size; done += length) {
            const MutableBytes run = memory_at(iov, done, access);
            length = std::min(run.size(), size - done);
            const std::byte* operands = operand_size != 0 ? &rest[done] : nullptr;
            const std::byte* compare = family == atomic::Kind::compare ? &rest[size + done] : nullptr;
            atomic::apply(datatype, op, run.data(), operands, compare, result ? result + done : nullptr,
                          length / element);
        }
    };
    if (fetches) {
        engine_.transmitter().reply(channel, size, apply);
    } else {
        apply(nullptr);
        engine_.owe_ack(channel);
    }
    charge(channel, header);
    report_data(channel, header, request.data, size, FI_ATOMIC | (fetches ? FI_REMOTE_READ : FI_REMOTE_WRITE));
    count(header, iov, size, fetches);
}

bool Target::counts(const Region& region) noexcept {
    const RxContext& rx = engine_.receiver().rx(0);
    return region.read_counter || region.write_counter || rx.remote_reads || rx.remote_writes;
}

// An access counts once on each counter, however many of its regions and endpoints that is bound to.
void Target::count(const wire::Header& header, const wire::RmaIov& iov, size_t size, bool read) noexcept {
    const RxContext& rx = engine_.receiver().rx(header.context);
    std::array<Counter*, limits::rma_iov_limit + 1> counted{};
    size_t distinct = 0;
    const auto bump = [&](Counter* counter) {
        if (counter && std::ranges::find(counted, counter) == counted.end()) {
            counted[distinct++] = counter;
            counter->count(true, size);
        }
    };
    bump(read ? rx.remote_reads : rx.remote_writes);
    for (const wire::RmaIov::Segment& segment : iov.all())
        if (const Region* region = find(segment.key))
            bump(read ? region->read_counter.get() : region->write_counter.get());
}

void Target::report_data(Channel& channel, const wire::Header& header, uint64_t data, size_t size,
                         uint64_t flags) noexcept {
    if ((header.flags & wire::has_data) == 0)
        return;
    const RxContext& rx = engine_.receiver().rx(header.context);
    if (!rx.queue)
        return;
    rx.queue->push({{nullptr, flags | FI_REMOTE_CQ_DATA, size, nullptr, data, 0}, channel.peer->in_table().user_id});
    engine_.flow().hold_until_read(channel, rx);
}

inline bool Target::has_credit(Channel& channel, const wire::Header& header) noexcept {
    return (header.flags & wire::has_data) == 0 || engine_.flow().admits(channel, wire::cq_data_cost);
}

inline void Target::charge(Channel& channel, const wire::Header& header) noexcept {
    if ((header.flags & wire::has_data) == 0)
        return;
    engine_.flow().charge(channel, wire::cq_data_cost);
    --channel.received_offset;
}

} // namespace weft
