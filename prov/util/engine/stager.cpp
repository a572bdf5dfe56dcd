#include "prov/util/engine/stager.hpp"

#include "prov/util/base/error.hpp"
#include "src/log.hpp"

namespace weft {
namespace {

constexpr size_t chunk_size = StagingPool::chunk_size;

using Direction = GpuDriver::Direction;

} // namespace

CopyFailure Stager::report() const noexcept {
    CopyFailure failure = CopyFailure::current();
    const std::string_view cause = failure.describe().detail;
    notice(scheduler_.provider(), FI_LOG_EP_DATA, "can't copy GPU memory: %.*s", static_cast<int>(cause.size()),
           cause.data());
    return failure;
}

Location Stager::locate(const Buffers& buffers) const {
    const Location location = buffers.location_at(0);
    return location == Location::unknown ? gpu_->locate(buffers.at(0).data()) : location;
}

StagingPool::Loan Stager::borrow() noexcept {
    if (Loan loan = gpu_->pool().try_borrow())
        return loan;
    finish();
    return gpu_->pool().borrow();
}

void Stager::finish() noexcept {
    start_write();
    await_write();
    await_read();
    current_.reset();
    next_.reset();
}

CopyFailure Stager::scatter(const Buffers& to, size_t offset, Bytes bytes) noexcept {
    CopyFailure failure;
    append(to.slice(offset, bytes.size()), bytes, failure);
    finish();
    return failure;
}

MutableBytes Stager::room(const Buffers& to, CopyFailure& failure) noexcept {
    regions_.finish_on_leaving(*this);
    return open_room(to, failure);
}

void Stager::write(const Buffers& to, Bytes bytes, CopyFailure& failure) noexcept {
    regions_.finish_on_leaving(*this);
    append(to, bytes, failure);
}

MutableBytes Stager::open_room(const Buffers& to, CopyFailure& failure) noexcept try {
    const MutableBytes run = to.at(0);
    if (failure || run.empty())
        return {};
    const Location location = locate(to);
    if (location == Location::host)
        return run;
    // One copy must stay within one allocation, so it never joins two pieces.
    if (filling_.failure != &failure || filling_.to + filling_.size != run.data())
        start_write();
    if (!filling_.chunk)
        filling_ = {borrow(), location, run.data(), 0, &failure};
    return {filling_.chunk->data + filling_.size, std::min(run.size(), chunk_size - filling_.size)};
} catch (const std::exception&) {
    failure = CopyFailure::current();
    return {};
}

void Stager::append(const Buffers& to, Bytes bytes, CopyFailure& failure) noexcept {
    for (size_t done = 0; done != bytes.size();) {
        const Buffers rest = to.slice(done, SIZE_MAX);
        const MutableBytes room = open_room(rest, failure);
        const size_t size = std::min(room.size(), bytes.size() - done);
        if (size == 0)
            return;
        if (room.data() != &bytes[done])
            copy_bytes(room.data(), &bytes[done], size);
        done += size;
        if (room.data() == rest.at(0).data())
            continue;
        filling_.size += size;
        if (size == room.size())
            start_write();
    }
}

void Stager::start_write() noexcept {
    Write write = std::exchange(filling_, {});
    if (write.size == 0)
        return;
    await_write();
    try {
        if (*write.failure)
            return;
        gpu_->driver().start_copy(write.location, Direction::to_gpu, write.to, write.chunk->data, write.size);
        scheduler_.statistics().gpu.bytes_from_host += write.size;
        writing_ = std::move(write);
    } catch (const std::exception&) {
        *write.failure = report();
    }
}

void Stager::await_write() noexcept {
    if (!writing_.chunk)
        return;
    try {
        gpu_->driver().await_copies(writing_.location);
    } catch (const std::exception&) {
        *writing_.failure = report();
    }
    writing_ = {};
}

std::byte* Stager::gather_staged(const Buffers& from, std::byte* out) {
    const uint64_t transfer = new_transfer();
    try {
        for (size_t done = 0; done != from.size();) {
            const Bytes bytes = read_chunk(transfer, from.slice(done, SIZE_MAX));
            copy_bytes(out + done, bytes.data(), bytes.size());
            done += bytes.size();
        }
    } catch (...) {
        finish();
        throw;
    }
    if (current_)
        current_->transfer = 0;
    finish();
    return out + from.size();
}

Bytes Stager::read(uint64_t transfer, const Buffers& from) {
    regions_.finish_on_leaving(*this);
    return read_chunk(transfer, from);
}

Bytes Stager::read_chunk(uint64_t transfer, const Buffers& from) {
    const Bytes run = from.at(0);
    if (!current_ || !current_->holds(transfer, run.data())) {
        const Location location = locate(from);
        if (location == Location::host)
            return run;
        // A transfer never goes back to a chunk that it has left.
        if (current_ && current_->transfer == transfer)
            current_->transfer = 0;
        await_read();
        current_ = std::move(next_);
        if (!current_ || !current_->holds(transfer, run.data()))
            current_ = gpu_->pool().find(transfer, run.data());
        if (!current_) {
            Loan chunk = borrow();
            try {
                start_read(*chunk, location, run);
                gpu_->driver().await_copies(location);
            } catch (const std::exception&) {
                report();
                throw;
            }
            chunk->transfer = transfer;
            current_ = std::move(chunk);
        }
        const auto covered = static_cast<size_t>(current_->source.data() + current_->source.size() - run.data());
        if (covered < run.size())
            read_ahead(transfer, location, run.subspan(covered));
    }
    const auto offset = static_cast<size_t>(run.data() - current_->source.data());
    return {current_->data + offset, std::min(run.size(), current_->source.size() - offset)};
}

void Stager::start_read(StagingPool::Chunk& chunk, Location location, Bytes from) {
    chunk.source = from.first(std::min(from.size(), chunk_size));
    gpu_->driver().start_copy(location, Direction::to_host, chunk.data, chunk.source.data(), chunk.source.size());
    scheduler_.statistics().gpu.bytes_to_host += chunk.source.size();
}

// If this fails, the copy is made again when its turn comes.
void Stager::read_ahead(uint64_t transfer, Location location, Bytes from) noexcept {
    if ((next_ = gpu_->pool().find(transfer, from.data())) || !(next_ = gpu_->pool().try_borrow()))
        return;
    try {
        start_read(*next_, location, from);
        next_->transfer = transfer;
        reading_ = location;
    } catch (const std::exception&) {
        report();
    }
}

void Stager::await_read() noexcept {
    try {
        if (const std::optional<Location> location = std::exchange(reading_, std::nullopt))
            gpu_->driver().await_copies(*location);
    } catch (const std::exception&) {
        report();
        next_->transfer = 0;
    }
}

} // namespace weft
