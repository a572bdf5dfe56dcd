#include "prov/util/state/snapshot_file.hpp"

#include "prov/util/base/error.hpp"
#include "src/rank.hpp"

#include <atomic>
#include <bit>
#include <cstring>
#include <span>
#include <sys/stat.h>
#include <sys/utsname.h>

namespace weft {
namespace {

using snapshot::ExtentHeader;

uint64_t in_ms(Time time) noexcept {
    return static_cast<uint64_t>(std::chrono::duration_cast<milliseconds>(time.time_since_epoch()).count());
}

void store(uint64_t& word, uint64_t value, std::memory_order order = std::memory_order_relaxed) noexcept {
    std::atomic_ref(word).store(value, order);
}

template <class Record>
std::byte* append(std::byte* out, std::span<const Record> records) noexcept {
    if (!records.empty())
        std::memcpy(out, records.data(), records.size_bytes());
    return out + records.size_bytes();
}

// Guarded by fork_mutex().
SnapshotFile* current = nullptr;

} // namespace

class SnapshotFile : public std::enable_shared_from_this<SnapshotFile> {
public:
    static std::shared_ptr<SnapshotFile> get() {
        if (std::shared_ptr<SnapshotFile> file = find_or_set(nullptr))
            return file;
        return find_or_set(std::make_shared<SnapshotFile>());
    }

    SnapshotFile() : memory_(make_sealed_memory(snapshot::memfd_name, snapshot::file_size)) {
        fchmod(memory_.get(), S_IRUSR);
        snapshot::FileHeader header{.rank = launcher_rank()};
        if (utsname system{}; uname(&system) == 0)
            header.host.assign(system.nodename);
        const Mapping first(memory_, 0, sizeof header, Mapping::Access::read_write);
        store((new (first.data()) snapshot::FileHeader(header))->version, snapshot::layout_version,
              std::memory_order_release);
    }

    ~SnapshotFile() {
        const std::scoped_lock lock(fork_mutex());
        if (current == this)
            current = nullptr;
    }

    bool inherited() const noexcept { return fork_guard_.inherited(); }

    ExtentHeader* take(size_t capacity) {
        require(capacity <= snapshot::largest_extent, FI_ENOSPC, "the snapshot is too large");
        const std::scoped_lock lock(mutex_);
        SizeClass& size_class = size_classes_[std::countr_zero(capacity)];
        if (size_class.spare.empty())
            add_extents(size_class, capacity);
        ExtentHeader* extent = size_class.spare.back();
        size_class.spare.pop_back();
        return extent;
    }

    void give(ExtentHeader* extent, size_t capacity) noexcept {
        const std::scoped_lock lock(mutex_);
        size_classes_[std::countr_zero(capacity)].spare.push_back(extent);
    }

    // No extent has the same sequence count twice.
    uint64_t next_sequence() noexcept { return sequence_.fetch_add(2, std::memory_order_relaxed) + 2; }

private:
    struct SizeClass {
        // It has room for all `count`.
        std::vector<ExtentHeader*> spare;
        size_t count = 0;
    };

    // The caller destroys what is not kept, since that can't be done under the lock.
    static std::shared_ptr<SnapshotFile> find_or_set(const std::shared_ptr<SnapshotFile>& made) noexcept {
        const std::scoped_lock lock(fork_mutex());
        if (current && !current->inherited())
            if (std::shared_ptr<SnapshotFile> file = current->weak_from_this().lock())
                return file;
        current = made.get();
        return made;
    }

    void add_extents(SizeClass& size_class, size_t capacity) {
        const size_t size = std::max(capacity, snapshot::first_extent);
        require(end_ + size <= snapshot::file_size, FI_ENOSPC, "the memory for snapshots is full");
        size_class.spare.reserve(size_class.count + size / capacity);
        std::byte* start = mappings_.emplace_back(memory_, end_, size, Mapping::Access::read_write).data();
        end_ += size;
        for (size_t offset = size; offset != 0; ++size_class.count) {
            offset -= capacity;
            auto* extent = new (start + offset) ExtentHeader;
            store(extent->capacity, capacity, std::memory_order_release);
            size_class.spare.push_back(extent);
        }
    }

    Fd memory_;
    ForkGuard fork_guard_;
    std::atomic<uint64_t> sequence_{0};
    std::mutex mutex_;
    size_t end_ = snapshot::first_extent;
    std::vector<Mapping> mappings_;
    std::array<SizeClass, std::bit_width(snapshot::largest_extent)> size_classes_;
};

namespace {

template <class Change>
void rewrite(SnapshotFile& file, ExtentHeader& header, Change change) noexcept {
    const uint64_t sequence = file.next_sequence();
    // An exchange, so that no later store comes before it.
    std::atomic_ref(header.sequence).exchange(sequence - 1, std::memory_order_acq_rel);
    change();
    store(header.sequence, sequence, std::memory_order_release);
}

} // namespace

SnapshotSlot::SnapshotSlot() : file_(SnapshotFile::get()), opened_at_(in_ms(coarse_now())) {}

SnapshotSlot::~SnapshotSlot() {
    if (file_->inherited())
        return;
    release(extents_[1]);
    release(extents_[0]);
}

void SnapshotSlot::release(Extent& extent) noexcept {
    if (!extent.header)
        return;
    rewrite(*file_, *extent.header, [&] { extent.header->serial = 0; });
    file_->give(extent.header, extent.capacity);
    extent = {};
}

void SnapshotSlot::write(const snapshot::Endpoint& endpoint, Time now) {
    const size_t size = snapshot::extent_size(endpoint.peers.size(), endpoint.entries.size(), endpoint.rails.size());
    Extent& older = extents_[1];
    if (size > older.capacity) {
        const size_t capacity = std::bit_ceil(std::max(size, snapshot::smallest_extent));
        ExtentHeader* larger = file_->take(capacity);
        release(older);
        older = {larger, capacity};
    }
    ExtentHeader& header = *older.header;
    rewrite(*file_, header, [&] {
        header.polled_at = polled_at_;
        header.asleep = asleep_;
        header.serial = ++serial_;
        header.opened_at = opened_at_;
        header.taken_at = in_ms(now);
        header.peers = endpoint.peers.size();
        header.entries = endpoint.entries.size();
        header.rails = endpoint.rails.size();
        std::byte* out = append(reinterpret_cast<std::byte*>(&header + 1), std::span(&endpoint.summary, 1));
        out = append(out, std::span(endpoint.peers));
        append(append(out, std::span(endpoint.entries)), std::span(endpoint.rails));
    });
    std::swap(extents_[0], extents_[1]);
}

void SnapshotSlot::note_poll(Time now, bool asleep) noexcept {
    polled_at_ = in_ms(now);
    asleep_ = asleep;
    store(extents_[0].header->polled_at, polled_at_);
    store(extents_[0].header->asleep, asleep);
}

} // namespace weft
