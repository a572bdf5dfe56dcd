#include "prov/util/engine/ipc_copier.hpp"

#include "prov/util/base/error.hpp"
#include "src/settings.hpp"

namespace weft {
namespace {

// One poll copies no more.
constexpr size_t largest_copy = 256 << 20;

} // namespace

IpcCopier::IpcCopier(Scheduler& scheduler, GpuMemory* gpu) noexcept
    : scheduler_(scheduler), gpu_(gpu), disabled_(!gpu || settings::hmem_disable_p2p.get()) {}

bool IpcCopier::accepts(const Link& link, const Buffers& to) const noexcept {
    return !disabled_ && permitted_ && link.remote_memory && link.remote_memory->passes_exports() && to.all_on_gpu();
}

std::unique_ptr<SendRegistration> IpcCopier::register_send(const Link& link, const Buffers& buffers) noexcept try {
    if (buffers.size() <= link.traits.eager_limit || !accepts(link, buffers))
        return nullptr;
    auto registration = std::make_unique<SendRegistration>();
    for (size_t done = 0; done != buffers.size(); done += registration->segments.back().length) {
        require(registration->segments.size() != wire::max_ipc_segments, FI_EMSGSIZE,
                "a message lies in more than 192 allocations");
        const Bytes run = buffers.at(done);
        const Allocation allocation = gpu_->driver().allocation_at(buffers.location_at(done), run.data());
        const uint64_t offset = reinterpret_cast<uintptr_t>(run.data()) - allocation.base;
        require(offset < allocation.size, FI_EINVAL, "a buffer is outside its allocation");
        registration->segments.push_back({allocation.id, allocation.base, allocation.size, offset,
                                          std::min<uint64_t>(run.size(), allocation.size - offset)});
    }
    return registration;
} catch (const std::exception& error) {
    gpu_->note_not_shared(error.what());
    return nullptr;
}

void IpcCopier::on_export_request(Channel& channel, uint64_t rts_id, uint64_t segment) noexcept {
    const auto found = channel.sending.by_rts_id.find(rts_id);
    const Operation* operation = found != channel.sending.by_rts_id.end() ? found->second : nullptr;
    if (!operation || operation->state != Operation::State::awaiting_cts || !operation->registration ||
        segment >= operation->registration->segments.size())
        return scheduler_.violation(channel, "it asked for GPU memory that no RTS lists");
    const wire::IpcSegment& wanted = operation->registration->segments[segment];
    bool succeeded = true;
    try {
        channel.link->remote_memory->send_export(
            gpu_->driver().export_allocation({wanted.id, wanted.base, wanted.size}));
    } catch (const std::exception& error) {
        gpu_->note_not_shared(error.what());
        succeeded = false;
    }
    scheduler_.control(channel, wire::Kind::exported, succeeded ? 1 : 0);
}

std::unique_ptr<IpcSource> IpcCopier::parse(Bytes segments, uint64_t size) {
    auto source = std::make_unique<IpcSource>();
    for (wire::IpcSegment segment{}; take(segments, segment); size -= segment.length) {
        if (segment.length == 0 || segment.length > size || segment.offset > segment.size ||
            segment.length > segment.size - segment.offset || segment.size > limits::max_msg_size)
            return nullptr;
        source->segments.push_back(segment);
    }
    return segments.empty() && size == 0 ? std::move(source) : nullptr;
}

ImportCache::Key IpcCopier::key_of(const Payload& payload, const Buffers& to) noexcept {
    const IpcSource& source = *payload.ipc;
    const wire::IpcSegment& segment = source.segments[source.index];
    return {payload.channel->incarnation, {segment.id, segment.base, segment.size}, to.location_at(source.done)};
}

IpcCopier::Step IpcCopier::advance(Payload& payload, const Buffers& to) noexcept {
    Channel& channel = *payload.channel;
    IpcSource& source = *payload.ipc;
    const ImportCache::Key key = key_of(payload, to);
    std::optional<ImportCache::Mapping> mapping = std::exchange(source.imported, std::nullopt);
    if (!mapping && !(mapping = gpu_->imports().find(key))) {
        channel.receiving.awaits_export = true;
        scheduler_.control(channel, wire::Kind::export_request, payload.rts_id, source.index);
        return Step::working;
    }
    if (!*mapping)
        return Step::refused;

    wire::IpcSegment& segment = source.segments[source.index];
    const MutableBytes run = to.at(source.done);
    const size_t size = std::min({run.size(), segment.length, payload.size - source.done, largest_copy});
    try {
        gpu_->driver().start_copy(key.location, GpuDriver::Direction::between_gpus, run.data(),
                                  mapping->get() + segment.offset, size);
        gpu_->driver().await_copies(key.location);
    } catch (const std::exception& error) {
        gpu_->note_not_shared(error.what());
        return Step::refused;
    }
    scheduler_.statistics().gpu.bytes_by_ipc += size;
    source.done += size;
    segment.offset += size;
    segment.length -= size;
    source.index += segment.length == 0 ? 1 : 0;
    if (source.done != payload.size)
        return Step::working;
    return channel.link->remote_memory->may_finish_read() ? Step::done : Step::refused;
}

void IpcCopier::on_exported(Payload& payload, const Buffers& to, bool succeeded) noexcept {
    const ImportCache::Key key = key_of(payload, to);
    ImportCache::Mapping mapping;
    try {
        if (succeeded)
            mapping = gpu_->driver().import(key.location, payload.channel->link->remote_memory->take_export(),
                                            key.allocation.size);
    } catch (const std::exception& error) {
        gpu_->note_not_shared(error.what());
    }
    payload.ipc->imported = mapping;
    try {
        gpu_->imports().add(key, std::move(mapping));
    } catch (const std::exception&) {
        // The mapping then serves this one copy.
        log_exception(scheduler_.provider(), FI_LOG_EP_DATA);
    }
}

} // namespace weft
