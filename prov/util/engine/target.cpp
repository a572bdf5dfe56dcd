#include "prov/util/engine/target.hpp"

namespace weft {
namespace {

// An atomic on a GPU copies its elements out and back. Several domains may have registered them.
constinit std::mutex gpu_atomics_mutex;

} // namespace

[[gnu::always_inline]] inline HostRange Target::uncounted_range(uint8_t context, std::span<const fi_rma_iov> segments,
                                                                size_t size, uint64_t access) noexcept {
    if (context != 0 || segments.size() != 1)
        return {};
    const HostRange range = regions_.host_range(segments.front(), size, access);
    return range && !counts(*range.region) ? range : HostRange();
}

[[gnu::always_inline]] inline bool Target::try_write(Channel& channel, const wire::Access& access,
                                                     Bytes rest) noexcept {
    fi_rma_iov segment; // NOLINT(*-member-init)
    if (access.header.iov_count != 1 || (access.header.flags & wire::has_data) != 0 || !take(rest, segment) ||
        rest.size() != access.size)
        return false;
    const HostRange range = uncounted_range(access.header.context, {&segment, 1}, rest.size(), FI_REMOTE_WRITE);
    if (!range)
        return false;
    copy_bytes(range.data, rest.data(), rest.size());
    scheduler_.owe_ack(channel);
    return true;
}

void Target::on_write(Channel& channel, const wire::Access& access, Bytes rest) {
    if (!try_write(channel, access, rest))
        start_write(channel, access, rest);
}

[[gnu::flatten, gnu::noinline]] void Target::start_write(Channel& channel, const wire::Access& access, Bytes rest) {
    contexts_.rx(access.header.context);
    TargetState::Write& write = channel.serving.write;
    if (!write.iov.read(rest, access.header.iov_count) || !write.iov.hold(access.size) ||
        (!rest.empty() && rest.size() != access.size))
        return scheduler_.violation(channel, "it sent a malformed write");
    if (!has_credit(channel, access.header))
        return;
    charge(channel, access.header);
    write.access = access;
    write.done = rest.empty() && (access.header.flags & wire::placed) != 0 ? access.size : 0;
    write.error = regions_.check(write.iov, FI_REMOTE_WRITE);
    store(write, rest);
    if (!write.active())
        finish_write(channel);
}

MutableBytes Target::rx_buffer(Channel& channel) noexcept {
    TargetState::Write& write = channel.serving.write;
    const RegionBytes run =
        write.error == 0 ? regions_.memory_at(write.iov, write.done, FI_REMOTE_WRITE) : RegionBytes();
    const size_t size = std::min<size_t>(run.size(), write.access.size - write.done);
    if (run.location == Location::host) [[likely]]
        return run.first(size);
    write.staged = true;
    return stager_.room(run.buffers().slice(0, size), write.failure);
}

void Target::on_bulk(Channel& channel, Bytes bytes) noexcept {
    TargetState::Write& write = channel.serving.write;
    if (bytes.size() > write.access.size - write.done)
        return scheduler_.violation(channel, "it wrote more than it had announced");
    store(write, bytes);
    if (!write.active())
        finish_write(channel);
}

void Target::store(TargetState::Write& write, Bytes bytes) noexcept {
    while (!bytes.empty() && write.error == 0) {
        const RegionBytes run = regions_.memory_at(write.iov, write.done, FI_REMOTE_WRITE);
        const size_t size = std::min(run.size(), bytes.size());
        if (size == 0) {
            write.error = FI_ENOKEY;
        } else if (run.location != Location::host) [[unlikely]] {
            write.staged = true;
            stager_.write(run.buffers(), bytes.first(size), write.failure);
        } else if (run.data() != bytes.data()) {
            copy_bytes(run.data(), bytes.data(), size);
        }
        write.done += size;
        bytes = bytes.subspan(size);
    }
    write.done += bytes.size();
}

void Target::finish_write(Channel& channel) noexcept {
    TargetState::Write& write = channel.serving.write;
    if (write.staged) [[unlikely]] {
        stager_.finish();
        write.staged = false;
        if (std::exchange(write.failure, {}))
            write.error = FI_EIO;
    }
    if (write.error != 0)
        return reject(channel, write.error);
    report_data(channel, write.access.header, write.access.data, write.access.size, FI_RMA | FI_REMOTE_WRITE);
    count(write.access.header.context, write.iov, write.access.size, {.writes_region = true});
    scheduler_.owe_ack(channel);
}

void Target::reject(Channel& channel, int error) noexcept {
    scheduler_.refuse(channel, wire::Kind::reject, ++channel.controls.acks_owed, static_cast<uint64_t>(error));
}

// `fill` writes the `size` bytes. If this throws, it has not been called.
template <class Fill>
void Target::reply_at_once(Channel& channel, size_t size, Fill fill) {
    if (channel.serving.replies.empty() && send_frame(*channel.link, sizeof(wire::Header) + size, [&](std::byte* out) {
            fill(put(out, wire::Header{wire::Kind::reply}.word()));
        })) {
        channel.controls.needs_push = true;
        return;
    }
    OwnedBytes copy = allocate_bytes(size);
    Reply& reply = queue_reply(channel, Reply::State::copied, size);
    fill(copy.get());
    reply.copy = std::move(copy);
}

// The same for GPU memory, where `fill` may throw. Returns false if it has, and the reply is then an error.
template <class Fill>
bool Target::reply_staged(Channel& channel, size_t size, Fill fill) {
    OwnedBytes copy = allocate_bytes(size);
    Reply& reply = queue_reply(channel, Reply::State::copied, size);
    reply.copy = std::move(copy);
    try {
        fill(reply.copy.get());
        return true;
    } catch (const std::exception&) {
        reply.state = Reply::State::failed;
        reply.error = FI_EIO;
        return false;
    }
}

// The regions must have been checked.
inline bool Target::is_on_gpu(const wire::RmaIov& iov) noexcept {
    return stager_.gpu() && std::ranges::any_of(iov.all(), [&](const fi_rma_iov& segment) {
               return regions_.find(segment.key)->memory.on_gpu();
           });
}

template <class Fill>
bool Target::reply_with(Channel& channel, const wire::RmaIov& iov, size_t size, Fill fill) {
    if (is_on_gpu(iov)) [[unlikely]]
        return reply_staged(channel, size, fill);
    reply_at_once(channel, size, fill);
    return true;
}

Bytes Target::reply_bytes(Reply& reply, const RegionBytes& bytes) {
    const size_t size = std::min<size_t>(bytes.size(), reply.size - reply.sent);
    if (bytes.location == Location::host) [[likely]]
        return bytes.first(size);
    if (reply.staged_as == 0)
        reply.staged_as = stager_.new_transfer();
    return stager_.read(reply.staged_as, bytes.buffers().slice(0, size));
}

// `apply` gets the bytes in host memory.
template <class Apply>
void Target::modify(const RegionBytes& run, bool writes, Apply apply) {
    if (run.location == Location::host || stager_.locate(run.buffers()) == Location::host) [[likely]]
        return apply(run.data());
    // Chunks are given back first, because the lock's holder may be waiting for one.
    stager_.finish();
    const std::scoped_lock lock(gpu_atomics_mutex);
    alignas(std::max_align_t) std::array<std::byte, limits::atomic_size> copy; // NOLINT(*-member-init)
    stager_.gather(run.buffers(), copy.data());
    apply(copy.data());
    require(!writes || !stager_.scatter(run.buffers(), 0, Bytes(copy).first(run.size())), FI_EIO,
            "an atomic's result can't be copied back");
}

Reply& Target::queue_reply(Channel& channel, Reply::State state, size_t size) {
    Reply& reply = replies_.make();
    reply.state = state;
    reply.size = size;
    channel.serving.replies.push_back(reply);
    ++channel.serving.reply_count;
    return reply;
}

void Target::end_reply(Channel& channel) noexcept {
    Reply& reply = channel.serving.replies.pop_front();
    if (reply.effect)
        count(reply.context, reply.iov, reply.size, *reply.effect);
    replies_.free(reply);
    --channel.serving.reply_count;
}

WriteStep Target::write_reply(Channel& channel, size_t& written) noexcept {
    if (channel.serving.replies.empty())
        return WriteStep::idle;
    Link& link = *channel.link;
    Reply& reply = channel.serving.replies.front();
    if (reply.state == Reply::State::from_region) {
        Bytes bytes;
        // The region may have been closed since the read began.
        int error = FI_ENOKEY;
        try {
            bytes = reply_bytes(reply, regions_.memory_at(reply.iov, reply.sent, FI_REMOTE_READ));
        } catch (const std::exception&) {
            error = FI_EIO;
        }
        if (bytes.empty()) {
            reply.state = Reply::State::failed;
            reply.error = error;
            return write_reply(channel, written);
        }
        // A count tells the program that it may change the memory.
        const uint64_t key = reply.iov.at(reply.sent).key;
        const Region& region = *regions_.find(key);
        const size_t sent = reply.context == 0 && reply.iov.count() == 1 && !counts(region) && !region.memory.on_gpu()
                                ? link.send_from_region(bytes, reply.size, key)
                                : link.send_bulk(wire::Stream::reply, bytes, reply.size, false);
        written += sent;
        reply.sent += sent;
        if (reply.sent != reply.size)
            return sent != 0 ? WriteStep::wrote : WriteStep::link_full;
        count(reply.context, reply.iov, reply.size, {.counts_as_read = true, .reads_region = true});
    } else if (reply.state == Reply::State::failed) {
        if (!send_control(
                link,
                {{wire::Kind::abort}, static_cast<uint64_t>(reply.error), static_cast<uint64_t>(wire::Stream::reply)}))
            return WriteStep::link_full;
    } else if (!send_frame(link, sizeof(wire::Header) + reply.size, [&](std::byte* out) {
                   copy_bytes(put(out, wire::Header{wire::Kind::reply}.word()), reply.copy.get(), reply.size);
               })) {
        return WriteStep::link_full;
    }
    end_reply(channel);
    return WriteStep::wrote;
}

void Target::abandon(Channel& channel) noexcept {
    while (!channel.serving.replies.empty())
        end_reply(channel);
}

void Target::on_read(Channel& channel, const wire::Access& access, Bytes rest) {
    contexts_.rx(access.header.context);
    wire::RmaIov iov;
    if (!iov.read(rest, access.header.iov_count) || !iov.hold(access.size) ||
        channel.serving.reply_count >= wire::max_reads)
        return scheduler_.violation(channel, "it sent a malformed read, or too many");
    const HostRange range = access.size > limits::max_order_war_size
                                ? HostRange()
                                : uncounted_range(access.header.context, iov.all(), access.size, FI_REMOTE_READ);
    if (range) [[likely]] {
        reply_at_once(channel, access.size, [&](std::byte* out) { copy_bytes(out, range.data, access.size); });
    } else if (const int error = regions_.check(iov, FI_REMOTE_READ)) {
        queue_reply(channel, Reply::State::failed, 0).error = error;
    } else if (access.size > limits::max_order_war_size) {
        Reply& reply = queue_reply(channel, Reply::State::from_region, access.size);
        reply.context = access.header.context;
        reply.iov = iov;
    } else {
        const auto read = [&](std::byte* out) {
            for (size_t done = 0, size = 0; done != access.size; done += size) {
                const RegionBytes run = regions_.memory_at(iov, done, FI_REMOTE_READ);
                size = std::min<size_t>(run.size(), access.size - done);
                if (run.location == Location::host) [[likely]]
                    copy_bytes(out + done, run.data(), size);
                else
                    stager_.gather(run.buffers().slice(0, size), out + done);
            }
        };
        if (reply_with(channel, iov, access.size, read))
            count_answered(channel, access.header.context, iov, access.size,
                           {.counts_as_read = true, .reads_region = true});
    }
    scheduler_.mark_busy(channel);
}

bool Target::splits_element(const wire::RmaIov& iov, size_t size, size_t element) noexcept {
    size_t done = 0;
    while (done < size && done % element == 0)
        done += std::min(regions_.memory_at(iov, done, 0).size(), size - done);
    return done % element != 0;
}

void Target::on_atomic(Channel& channel, const wire::Atomic& request, Bytes rest) {
    const wire::Header& header = request.header;
    contexts_.rx(header.context);
    const auto code = std::bit_cast<wire::AtomicCode>(header.extra);
    const auto family = static_cast<atomic::Kind>(code.family);
    // The enumerations hold every value up to FI_NOOP and FI_VOID, which are past any byte.
    const auto datatype = static_cast<fi_datatype>(code.datatype);
    const auto op = static_cast<fi_op>(code.op);
    const size_t size = code.size;
    const bool modifies = op != FI_ATOMIC_READ;
    const bool fetches = family != atomic::Kind::write;
    wire::RmaIov iov;
    const size_t element = atomic::datatype_size(datatype);
    if (!atomic::valid(family, datatype, op) || size > limits::atomic_size || size % element != 0 ||
        !iov.read(rest, header.iov_count) || !iov.hold(size) ||
        rest.size() != atomic::operands_size(family, op, size) ||
        (fetches && channel.serving.reply_count >= wire::max_reads))
        return scheduler_.violation(channel, "it sent a malformed atomic, or too many");
    if (!has_credit(channel, header))
        return;

    const uint64_t access = atomic::access_needed(family, op);
    if (const HostRange range = uncounted_range(header.context, iov.all(), size, access);
        range && (header.flags & wire::has_data) == 0) [[likely]] {
        const auto update = [&](std::byte* result) {
            atomic::apply(datatype, op, range.data, modifies ? rest.data() : nullptr,
                          family == atomic::Kind::compare ? rest.data() + size : nullptr, result, size / element);
        };
        if (fetches) {
            reply_at_once(channel, size, update);
            return scheduler_.mark_busy(channel);
        }
        update(nullptr);
        return scheduler_.owe_ack(channel);
    }
    int error = regions_.check(iov, access);
    if (error == 0 && regions_.memory_at(iov, 0, access).size() < size && splits_element(iov, size, element))
        error = FI_EINVAL;
    scheduler_.mark_busy(channel);
    if (error != 0) {
        if (fetches)
            queue_reply(channel, Reply::State::failed, 0).error = error;
        else
            reject(channel, error);
        return charge(channel, header);
    }

    const auto apply = [&](std::byte* result) {
        for (size_t done = 0, length = 0; done != size; done += length) {
            const RegionBytes run = regions_.memory_at(iov, done, access);
            length = std::min(run.size(), size - done);
            const std::byte* operands = modifies ? &rest[done] : nullptr;
            const std::byte* compare = family == atomic::Kind::compare ? &rest[size + done] : nullptr;
            modify({run.first(length), run.location}, modifies, [&](std::byte* elements) {
                atomic::apply(datatype, op, elements, operands, compare, result ? result + done : nullptr,
                              length / element);
            });
        }
    };
    bool applied = true;
    if (fetches) {
        applied = reply_with(channel, iov, size, apply);
    } else {
        try {
            apply(nullptr);
            scheduler_.owe_ack(channel);
        } catch (const std::exception&) {
            applied = false;
            reject(channel, FI_EIO);
        }
    }
    charge(channel, header);
    if (!applied)
        return;
    report_data(channel, header, request.data, size, FI_ATOMIC | (fetches ? FI_REMOTE_READ : FI_REMOTE_WRITE));
    if (fetches)
        count_answered(channel, header.context, iov, size, {true, true, modifies});
    else
        count(header.context, iov, size, {.writes_region = modifies});
}

void Target::count_answered(Channel& channel, uint8_t context, const wire::RmaIov& iov, size_t size,
                            AccessEffect effect) noexcept {
    if (channel.serving.replies.empty())
        return count(context, iov, size, effect);
    Reply& reply = channel.serving.replies.back();
    reply.context = context;
    reply.iov = iov;
    reply.effect = effect;
}

// To an endpoint a fetching atomic is a read, but a region's counter moves whenever its memory is modified. An access
// counts once on each counter, however many of its regions and endpoints that is bound to.
void Target::count(uint8_t context, const wire::RmaIov& iov, size_t size, AccessEffect effect) noexcept {
    const RxContext& rx = contexts_.rx(context);
    std::array<Counter*, 2 * limits::rma_iov_limit + 1> counted; // NOLINT(*-member-init)
    size_t distinct = 0;
    const auto bump = [&](Counter* counter) {
        if (counter && std::count(counted.begin(), counted.begin() + distinct, counter) == 0) {
            counted[distinct++] = counter;
            counter->count(true, size);
        }
    };
    bump(effect.counts_as_read ? rx.remote_reads : rx.remote_writes);
    for (const fi_rma_iov& segment : iov.all()) {
        const Region* region = regions_.find(segment.key);
        if (region && effect.reads_region)
            bump(region->read_counter.get());
        if (region && effect.writes_region)
            bump(region->write_counter.get());
    }
}

void Target::report_data(Channel& channel, const wire::Header& header, uint64_t data, size_t size,
                         uint64_t flags) noexcept {
    if ((header.flags & wire::has_data) == 0)
        return;
    const RxContext& rx = contexts_.rx(header.context);
    if (!rx.queue)
        return;
    rx.queue->push({{nullptr, flags | FI_REMOTE_CQ_DATA, size, nullptr, data, 0}, channel.peer->in_table().user_id});
    flow_.hold_until_read(channel, rx);
}

inline bool Target::has_credit(Channel& channel, const wire::Header& header) noexcept {
    return (header.flags & wire::has_data) == 0 || flow_.admits(channel, wire::cq_data_cost);
}

inline void Target::charge(Channel& channel, const wire::Header& header) noexcept {
    if ((header.flags & wire::has_data) != 0) {
        flow_.charge_uncounted(channel, wire::cq_data_cost);
        --channel.receiving.messages_granted;
    }
}

} // namespace weft
