#include "prov/util/api/deferred.hpp"

#include "prov/util/api/requests.hpp"

namespace weft {
namespace {

class Queuer : InDomain {
public:
    Queuer(Domain& domain, const fi_deferred_work& work)
        : InDomain(domain), work_(work), trigger_(required(counter(work.triggering_cntr), "no triggering counter")),
          completions_(counter(work.completion_cntr)) {
        if (completions_)
            domain.progress_set().add_counter(*completions_);
    }

    template <class Op, class Make>
    void transmit(const Op* op, Make make) {
        Endpoint& endpoint = endpoint_of(op);
        // Even on an endpoint that reports everything, deferred work reports only when asked.
        const uint64_t flags = transmit_call_flags(endpoint, op->flags) & (op->flags | ~FI_COMPLETION);
        Request request = make(endpoint, *op, deferred(flags));
        request.counter = Use<Counter>(completions_);
        endpoint.transmit_when(trigger_, work_.threshold, &work_, std::move(request));
    }

    template <class Op>
    void receive(const Op* op, uint64_t kind) {
        Endpoint& endpoint = endpoint_of(op);
        ReceiveRequest request =
            receive_request(endpoint, tagged(op->msg), kind, deferred(receive_call_flags(op->flags, kind)));
        request.counter = Use<Counter>(completions_);
        endpoint.receive_when(trigger_, work_.threshold, &work_, request);
    }

    template <class Op>
    void send(const Op* op, uint64_t kind) {
        transmit(op, [&](Endpoint& endpoint, const Op& given, uint64_t flags) {
            return send_request(endpoint, tagged(given.msg), kind, flags);
        });
    }

    void access(uint64_t direction) {
        transmit(work_.op.rma, [&](Endpoint& endpoint, const fi_op_rma& op, uint64_t flags) {
            return rma_request(endpoint, op.msg, direction, flags);
        });
    }

    template <class Op>
    void update(const Op* op, atomic::Kind family) {
        transmit(op, [&](Endpoint& endpoint, const Op& given, uint64_t flags) {
            AtomicArrays arrays;
            if constexpr (requires { given.compare; })
                arrays = {given.compare.msg_iov, given.compare.iov_count, given.compare.desc};
            if constexpr (requires { given.fetch; }) {
                arrays.results = given.fetch.msg_iov;
                arrays.result_count = given.fetch.iov_count;
                arrays.result_desc = given.fetch.desc;
            }
            return atomic_request(endpoint, given.msg, family, arrays, flags);
        });
    }

    void change(void (Counter::*how)(uint64_t) noexcept) {
        const fi_op_cntr& op = required(work_.op.cntr, "no operation");
        require(!completions_, FI_EINVAL, "a counter operation has no completion counter");
        const Use<Counter> target(&required(counter(op.cntr), "no counter to change"));
        domain().progress_set().add_counter(*target);
        domain().triggers().add(trigger_, work_.threshold, {nullptr, &work_, [target, how, value = op.value](bool run) {
                                                                if (run)
                                                                    ((*target).*how)(value);
                                                            }});
    }

private:
    static fi_msg_tagged tagged(const fi_msg& message) noexcept { return as_tagged(message); }
    static fi_msg_tagged tagged(const fi_msg_tagged& message) noexcept { return message; }

    static uint64_t deferred(uint64_t flags) noexcept {
        return (flags & ~FI_TRIGGER) | flag_deferred | ((flags & FI_COMPLETION) != 0 ? 0 : flag_uncounted);
    }

    Cntr* counter(fid_cntr* handle) const { return handle ? sibling<Cntr>(&handle->fid) : nullptr; }

    template <class Op>
    Endpoint& endpoint_of(const Op* op) const {
        return required(op && op->ep ? sibling<Endpoint>(&op->ep->fid) : nullptr, "deferred work needs an endpoint");
    }

    const fi_deferred_work& work_;
    Cntr& trigger_;
    Cntr* completions_;
};

} // namespace

void queue_work(Domain& domain, const fi_deferred_work& work) {
    Queuer queuer(domain, work);
    switch (work.op_type) {
    case FI_OP_RECV:
        return queuer.receive(work.op.msg, FI_MSG);
    case FI_OP_TRECV:
        return queuer.receive(work.op.tagged, FI_TAGGED);
    case FI_OP_SEND:
        return queuer.send(work.op.msg, FI_MSG);
    case FI_OP_TSEND:
        return queuer.send(work.op.tagged, FI_TAGGED);
    case FI_OP_READ:
        return queuer.access(FI_READ);
    case FI_OP_WRITE:
        return queuer.access(FI_WRITE);
    case FI_OP_ATOMIC:
        return queuer.update(work.op.atomic, atomic::Kind::write);
    case FI_OP_FETCH_ATOMIC:
        return queuer.update(work.op.fetch_atomic, atomic::Kind::fetch);
    case FI_OP_COMPARE_ATOMIC:
        return queuer.update(work.op.compare_atomic, atomic::Kind::compare);
    case FI_OP_CNTR_SET:
        return queuer.change(&Counter::set);
    case FI_OP_CNTR_ADD:
        return queuer.change(&Counter::add);
    }
    refuse(FI_ENOSYS, "unknown kind of deferred work");
}

void flush_work(Domain& domain, void* counter) {
    const Cntr* only = try_object<Cntr>(static_cast<fid*>(counter));
    require(only || !counter, FI_EINVAL, "FI_FLUSH_WORK takes a counter, or null");
    domain.triggers().flush(only);
}

} // namespace weft
