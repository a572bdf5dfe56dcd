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

int Target::check(const wire::Terms& terms, uint64_t access) noexcept {
    for (const wire::Terms::Term& term : terms.all()) {
        const Region* region = find(term.key);
        if (!region)
            return FI_ENOKEY;
        if ((region->access & access) != access || !region->covers(term.addr, term.len))
            return FI_EACCES;
    }
    return 0;
}

MutableBytes Target::memory_at(const wire::Terms& terms, uint64_t offset, uint64_t access) noexcept {
    const wire::Terms::Term term = terms.at(offset);
    const Region* region = find(term.key);
    if (!region || (region->access & access) != access || !region->covers(term.addr, term.len))
        return {};
    const MutableBytes run = region->at(term.addr);
    return run.first(std::min<size_t>(run.size(), term.len));
}

[[gnu::flatten]] void Target::on_write(Session& session, const wire::Access& access, Bytes rest) {
    engine_.receiver().inbox(access.header.context);
    InboundWrite& write = session.write;
    if (!write.terms.read(rest, access.header.term_count) || !write.terms.hold(access.size) ||
        (!rest.empty() && rest.size() != access.size))
        return engine_.violation(session, "it sent a malformed write");
    if (!has_credit(session, access.header))
        return;
    charge(session, access.header);
    write.access = access;
    write.done = 0;
    write.error = check(write.terms, FI_REMOTE_WRITE);
    store(write, rest);
    if (!write.active())
        finish_write(session);
}

MutableBytes Target::landing(Session& session) noexcept {
    const InboundWrite& write = session.write;
    const MutableBytes run = write.error == 0 ? memory_at(write.terms, write.done, FI_REMOTE_WRITE) : MutableBytes();
    return run.first(std::min<size_t>(run.size(), write.access.size - write.done));
}

void Target::on_bulk(Session& session, Bytes bytes) noexcept {
    InboundWrite& write = session.write;
    if (bytes.size() > write.access.size - write.done)
        return engine_.violation(session, "it wrote more than it had announced");
    store(write, bytes);
    if (!write.active())
        finish_write(session);
}

void Target::store(InboundWrite& write, Bytes bytes) noexcept {
    while (!bytes.empty() && write.error == 0) {
        const MutableBytes run = memory_at(write.terms, write.done, FI_REMOTE_WRITE);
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

void Target::finish_write(Session& session) noexcept {
    const InboundWrite& write = session.write;
    if (write.error != 0)
        return reject(session, write.error);
    report_data(session, write.access.header, write.access.data, write.access.size, FI_RMA | FI_REMOTE_WRITE);
    count(write.access.header, write.terms, write.access.size, false);
    engine_.owe_ack(session);
}

void Target::reject(Session& session, int error) noexcept {
    if (++session.rejects_queued > wire::max_unacknowledged)
        return engine_.violation(session, "it has too many writes outstanding");
    engine_.control(session, wire::Kind::reject, ++session.acks_owed, static_cast<uint64_t>(error));
}

void Target::on_read(Session& session, const wire::Access& access, Bytes rest) {
    engine_.receiver().inbox(access.header.context);
    wire::Terms terms;
    if (!terms.read(rest, access.header.term_count) || !terms.hold(access.size) ||
        session.reads_owed >= wire::max_reads)
        return engine_.violation(session, "it sent a malformed read, or too many");
    Transmitter& transmitter = engine_.transmitter();
    if (const int error = check(terms, FI_REMOTE_READ)) {
        transmitter.reply_with_error(session, error);
    } else if (access.size > limits::max_order_war_size) {
        transmitter.reply_from_memory(session, access, terms);
    } else {
        transmitter.reply(session, access.size, [&](std::byte* out) {
            for (size_t done = 0, size = 0; done != access.size; done += size) {
                const MutableBytes run = memory_at(terms, done, FI_REMOTE_READ);
                size = std::min<size_t>(run.size(), access.size - done);
                copy_bytes(out + done, run.data(), size);
            }
        });
        on_read_served(access.header, terms, access.size);
    }
    engine_.mark_busy(session);
}

void Target::on_read_served(const wire::Header& header, const wire::Terms& terms, size_t size) noexcept {
    count(header, terms, size, true);
}

bool Target::splits_element(const wire::Terms& terms, size_t size, size_t element) noexcept {
    size_t done = 0;
    while (done < size && done % element == 0)
        done += std::min(memory_at(terms, done, 0).size(), size - done);
    return done % element != 0;
}

void Target::on_atomic(Session& session, const wire::Atomic& request, Bytes rest) {
    const wire::Header& header = request.header;
    engine_.receiver().inbox(header.context);
    const auto family = static_cast<atomic::Kind>(header.family);
    // The enumerations hold every value up to FI_NOOP and FI_VOID, which are past any byte.
    const auto datatype = static_cast<fi_datatype>(header.datatype);
    const auto op = static_cast<fi_op>(header.op);
    const size_t size = header.size;
    const size_t operand_size = op == FI_ATOMIC_READ ? 0 : size;
    const bool fetches = family != atomic::Kind::write;
    wire::Terms terms;
    if (!atomic::valid(family, datatype, op) || size > limits::atomic_size ||
        size % atomic::datatype_size(datatype) != 0 || !terms.read(rest, header.term_count) || !terms.hold(size) ||
        rest.size() != operand_size + (family == atomic::Kind::compare ? size : 0) ||
        (fetches && session.reads_owed >= wire::max_reads))
        return engine_.violation(session, "it sent a malformed atomic, or too many");
    if (!has_credit(session, header))
        return;

    const size_t element = atomic::datatype_size(datatype);
    const uint64_t access = (fetches ? FI_REMOTE_READ : 0) | (op != FI_ATOMIC_READ ? FI_REMOTE_WRITE : 0);
    int error = check(terms, access);
    if (error == 0 && memory_at(terms, 0, access).size() < size && splits_element(terms, size, element))
        error = FI_EINVAL;
    engine_.mark_busy(session);
    if (error != 0) {
        if (fetches)
            engine_.transmitter().reply_with_error(session, error);
        else
            reject(session, error);
        return charge(session, header);
    }

    const auto apply = [&](std::byte* result) {
        for (size_t done = 0, length = 0; done != size; done += length) {
            const MutableBytes run = memory_at(terms, done, access);
            length = std::min(run.size(), size - done);
            const std::byte* operands = operand_size != 0 ? &rest[done] : nullptr;
            const std::byte* compare = family == atomic::Kind::compare ? &rest[size + done] : nullptr;
            atomic::apply(datatype, op, run.data(), operands, compare, result ? result + done : nullptr,
                          length / element);
        }
    };
    if (fetches) {
        engine_.transmitter().reply(session, size, apply);
    } else {
        apply(nullptr);
        engine_.owe_ack(session);
    }
    charge(session, header);
    report_data(session, header, request.data, size, FI_ATOMIC | (fetches ? FI_REMOTE_READ : FI_REMOTE_WRITE));
    count(header, terms, size, fetches);
}

bool Target::counts(const Region& region) noexcept {
    const Inbox& inbox = engine_.receiver().inbox(0);
    return region.read_counter || region.write_counter || inbox.remote_reads || inbox.remote_writes;
}

// An access counts once on each counter, however many of its regions and endpoints that is bound to.
void Target::count(const wire::Header& header, const wire::Terms& terms, size_t size, bool read) noexcept {
    const Inbox& inbox = engine_.receiver().inbox(header.context);
    std::array<Counter*, limits::rma_iov_limit + 1> counted{};
    size_t distinct = 0;
    const auto bump = [&](Counter* counter) {
        if (counter && std::ranges::find(counted, counter) == counted.end()) {
            counted[distinct++] = counter;
            counter->count(true, size);
        }
    };
    bump(read ? inbox.remote_reads : inbox.remote_writes);
    for (const wire::Terms::Term& term : terms.all())
        if (const Region* region = find(term.key))
            bump(read ? region->read_counter.get() : region->write_counter.get());
}

void Target::report_data(Session& session, const wire::Header& header, uint64_t data, size_t size,
                         uint64_t flags) noexcept {
    if ((header.flags & wire::has_data) == 0)
        return;
    const Inbox& inbox = engine_.receiver().inbox(header.context);
    if (!inbox.queue)
        return;
    inbox.queue->push({{nullptr, flags | FI_REMOTE_CQ_DATA, size, nullptr, data, 0}, session.peer->in_table().user_id});
    engine_.flow().hold_until_read(session, inbox);
}

inline bool Target::has_credit(Session& session, const wire::Header& header) noexcept {
    return (header.flags & wire::has_data) == 0 || engine_.flow().admits(session, wire::cq_data_cost);
}

inline void Target::charge(Session& session, const wire::Header& header) noexcept {
    if ((header.flags & wire::has_data) == 0)
        return;
    engine_.flow().charge(session, wire::cq_data_cost);
    --session.received_offset;
}

} // namespace weft
