#include "prov/hook/hook.hpp"
#include "prov/hook/wrapper.hpp"
#include "prov/util/base/list.hpp"
#include "src/log.hpp"
#include "src/text.hpp"
#include "src/tostr/writer.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cinttypes>
#include <cstring>
#include <unistd.h>
#include <utility>

namespace weft::hook {
namespace {

class Count {
public:
    void add(uint64_t amount) noexcept { value_.fetch_add(amount, std::memory_order_relaxed); }
    uint64_t get() const noexcept { return value_.load(std::memory_order_relaxed); }

private:
    std::atomic<uint64_t> value_{};
};

// What one function of the API has done.
struct Totals {
    std::atomic<const char*> signature{};
    Count calls;
    Count retries;
    Count bytes;
    // Indexed by the bit width of the size. The last one takes all from 4 GiB up.
    std::array<Count, 34> sizes;
};

// "fi_send: calls=3 bytes=4104 eagain=1 sizes: 8-15=1 4096-8191=1"
void write_totals(tostr::Writer& out, const Totals& totals) noexcept {
    out.print("%.*s: calls=%" PRIu64 " bytes=%" PRIu64 " eagain=%" PRIu64,
              WEFT_SV(function_name(totals.signature.load())), totals.calls.get(), totals.bytes.get(),
              totals.retries.get());
    const char* title = " sizes:";
    for (size_t width = 0; width < totals.sizes.size(); ++width) {
        if (totals.sizes[width].get() == 0)
            continue;
        const uint64_t least = uint64_t{1} << width >> 1;
        out.print("%s %" PRIu64, std::exchange(title, ""), least);
        if (width + 1 == totals.sizes.size())
            out.text("+");
        else if (least > 1)
            out.print("-%" PRIu64, 2 * least - 1);
        out.print("=%" PRIu64, totals.sizes[width].get());
    }
}

class Profiler final : public Observer, public ListNode<> {
public:
    explicit Profiler(const fi_provider* provider) noexcept : Observer(provider) {
        const std::lock_guard lock(mutex_);
        unreported_.push_back(*this);
    }

    ~Profiler() override { withdraw(); }

    // Many programs exit without closing their fabric.
    static void report_open_fabrics() noexcept {
        // A forked child inherits the profilers, and perhaps the mutex of a thread that it doesn't have.
        const std::unique_lock lock(mutex_, std::try_to_lock);
        while (lock && !unreported_.empty())
            if (Profiler& profiler = unreported_.pop_front(); profiler.process_ == getpid())
                profiler.report();
    }

    void called(const Call& call) noexcept override {
        Totals& totals = totals_of(call.signature);
        totals.calls.add(1);
        if (call.must_retry())
            totals.retries.add(1);
        if (call.bytes) {
            totals.bytes.add(*call.bytes);
            totals.sizes[std::min<size_t>(std::bit_width(*call.bytes), totals.sizes.size() - 1)].add(1);
        }
    }

    void fabric_closed() noexcept override {
        if (withdraw())
            report();
    }

private:
    // Returns whether its totals were still to be reported.
    bool withdraw() noexcept {
        const std::lock_guard lock(mutex_);
        const bool was_listed = linked();
        unreported_.exclude(*this);
        return was_listed;
    }

    // The user asked for this with FI_HOOK, so no log level holds it back.
    void report() noexcept {
        std::array<const Totals*, slots> used{};
        size_t count = 0;
        for (const Totals& totals : table_)
            if (totals.signature)
                used[count++] = &totals;
        std::sort(used.begin(), used.begin() + count,
                  [](const Totals* a, const Totals* b) { return std::strcmp(a->signature, b->signature) < 0; });
        for (const Totals* totals : std::span(used.data(), count)) {
            char line[1000];
            tostr::Writer out(line);
            write_totals(out, *totals);
            log::print(provider(), FI_LOG_TRACE, FI_LOG_FABRIC, "perf", __LINE__, "%s", line);
        }
    }

    // A prime well above the number of functions in the API, so that a search ends soon.
    static constexpr size_t slots = 257;

    Totals& totals_of(const char* signature) noexcept {
        for (size_t at = reinterpret_cast<uintptr_t>(signature);; ++at) {
            Totals& totals = table_[at % slots];
            const char* owner = totals.signature.load(std::memory_order_relaxed);
            if ((!owner && totals.signature.compare_exchange_strong(owner, signature)) || owner == signature)
                return totals;
        }
    }

    static inline std::mutex mutex_;
    static inline List<Profiler> unreported_;

    std::array<Totals, slots> table_;
    pid_t process_ = getpid();
};

} // namespace

constinit fi_provider perf_provider = hook_provider<Profiler>("ofi_hook_perf", Profiler::report_open_fabrics);

} // namespace weft::hook
