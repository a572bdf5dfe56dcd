#pragma once

#include "prov/util/api/fabric.hpp"
#include "src/info.hpp"

#include <deque>

namespace weft {

class Eq final : public fid_eq, public Waitable {
public:
    using Fid = fid_eq;
    static constexpr fi_log_subsys subsys = FI_LOG_EQ;

    Eq(Fabric& fabric, const fi_eq_attr& attr, void* context);
    ~Eq() override { leave_set(); }

    const fi_provider* provider() const noexcept { return fabric_->provider(); }
    bool pending() noexcept override;

    // An event that can't be stored for want of memory becomes an FI_EOVERRUN error.
    void push(uint32_t type, const fi_eq_entry& entry) noexcept;
    // FI_CONNREQ, FI_CONNECTED or FI_SHUTDOWN. The reader gets `info` to free.
    void push_connection(uint32_t type, ::fid& source, InfoPtr info, std::string_view data) noexcept;
    // `detail` is a rejection's connection data for FI_ECONNREFUSED, and otherwise text.
    void push_error(::fid& source, void* context, int error, std::string_view detail) noexcept;
    // Drops the events of an object that is closing.
    void forget(const ::fid& source) noexcept;
    // Drops the FI_CONNREQ with this handle. Returns false if it has been read.
    bool withdraw_request(const ::fid& handle) noexcept;

    ssize_t read(uint32_t* type, void* buffer, size_t size, uint64_t flags);
    ssize_t wait_and_read(uint32_t* type, void* buffer, size_t size, int timeout_ms, uint64_t flags);
    ssize_t read_error(fi_eq_err_entry* entry, uint64_t flags);
    ssize_t write(uint32_t type, const void* buffer, size_t size, uint64_t flags);

private:
    struct Event {
        uint32_t type = 0;
        ::fid* source = nullptr;
        // The entry as it is read, of which the first `essential` bytes must fit; or an error's detail.
        std::string bytes;
        size_t essential = 0;
        InfoPtr info;
        int error = 0;
        void* context = nullptr;
    };

    void report_inherited() noexcept override { push_error(fid, nullptr, FI_EOPBADSTATE, inherited_endpoint); }
    template <class Make>
    void add(Make make) noexcept;
    ssize_t take(uint32_t* type, void* buffer, size_t size, uint64_t flags) noexcept;

    Use<Fabric> fabric_;
    ResetOnFork<std::mutex> mutex_;
    std::deque<Event> events_;
    bool overrun_ = false;
    std::string last_detail_;
};

} // namespace weft
