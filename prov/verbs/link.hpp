// What the engine sees of a Stream. DeviceRma carries its RMA, for as long as the stream has its first rail.
#pragma once

#include "prov/util/engine/transport.hpp"
#include "prov/verbs/device_rma.hpp"
#include "prov/verbs/stream.hpp"

namespace weft::verbs {

class VerbsTransport;

class VerbsLink final : public Link, RemoteMemory {
public:
    static constexpr Traits link_traits{.route = "verbs",
                                        .inline_limit = 8192,
                                        .eager_limit = 32 << 10,
                                        .commit_delivers = false,
                                        .device_rma = true,
                                        .takes_early_messages = false};

    // Dials, as CmConnection::dial() does.
    VerbsLink(VerbsTransport& transport, Owned<rdma_cm_id> id, const SockAddr& source, const SockAddr& peer,
              const CmParams& cm_params);
    // Accepts a connection request. If it throws, the request is still the caller's.
    VerbsLink(VerbsTransport& transport, CmEvent& request, const CmParams& cm_params);
    ~VerbsLink() override;

    bool connected() const noexcept override;
    Ends ends() const noexcept override { return {stream_->local(), stream_->peer()}; }
    void on_established(const wire::Mac& /*secret*/, bool /*dialled*/) noexcept override { stream_->on_established(); }

    std::byte* reserve(size_t size) noexcept override {
        return room_for(size) != 0 ? begin(Record::Type::frame, size) : nullptr;
    }
    void commit(size_t size) noexcept override { stream_->writer()->commit(sizeof(Record) + size); }
    size_t send_bulk(wire::Stream stream, Bytes bytes, size_t total, bool stable) noexcept override;
    void acknowledge(uint32_t count) noexcept override { stream_->acknowledge(count); }
    void watch_departure() noexcept override {
        if (Rail* rail = stream_->writer())
            rail->watch_departure();
    }
    // Nothing is held back, because no thread would send it.
    void push(Urgency /*urgency*/) noexcept override {
        if (Rail* rail = stream_->writer())
            rail->flush();
        if (rma_ && rma_->is_initiating())
            rma_->post();
    }
    uint64_t position() const noexcept override { return stream_->position(); }
    uint64_t departed() const noexcept override { return stream_->departed(); }
    void say_goodbye() noexcept override { stream_->say_goodbye(); }

    std::unique_ptr<SendRegistration> register_send(const Buffers& buffers) noexcept override;
    bool fetch(const wire::RmaIov& from, const Buffers& to) noexcept override;
    bool may_access(const fi_rma_iov& remote, bool read) noexcept override {
        return has_device_rma() && rma_->may_access(remote, read);
    }
    Start access(const fi_rma_iov& remote, const Buffers& local, bool read) noexcept override {
        return rma_->start(remote, local, read);
    }
    void flush_write() noexcept override { rma_->flush_write(); }
    void keep_delivering() noexcept override { keeps_delivering_ = true; }
    void stop_transfers() noexcept override;

    // For DeviceRma. Its records may be dropped, because they are sent again when needed.
    void send_if_room(Record::Type type, Bytes body) noexcept;
    void activate() noexcept { stream_->activate(); }

    // For the stream.
    void on_connected() noexcept;
    bool take_record(const Record& record, Bytes body) noexcept;
    bool take_record(const Ask& ask) noexcept;
    bool take_record(const Grant& grant) noexcept;
    void on_acknowledged(uint32_t count) noexcept;
    void on_fetched(bool succeeded) noexcept;
    void report_accesses(bool rail_ended) noexcept {
        if (rma_ && rma_->is_initiating())
            rma_->report_finished(rail_ended);
    }
    void on_first_rail_lost() noexcept;
    void on_down(int error, const char* cause) noexcept;

    // The engine hears no more of this link, which it is about to destroy.
    void detach() noexcept;

private:
    // How many bytes a record may have. It is 0 if the link has no room for `size`.
    size_t room_for(size_t size) noexcept {
        Rail* rail = stream_->writer();
        const size_t room = rail ? rail->room_for(sizeof(Record) + size) : 0;
        return room != 0 ? room - sizeof(Record) : 0;
    }

    std::byte* begin(Record::Type type, size_t size) noexcept {
        return put(stream_->writer()->tail(), Record{.type = type, .value = static_cast<uint32_t>(size)});
    }

    bool has_device_rma() noexcept;
    void await_last_frame() noexcept;
    void stop_awaiting_hello() noexcept;

    std::unique_ptr<Stream> stream_;
    VerbsTransport& transport_;
    bool awaits_hello_ = false;
    ForkGuard fork_guard_;
    std::optional<DeviceRma> rma_;
    bool keeps_delivering_ = false;
};

} // namespace weft::verbs
