#include "fabtests/guest/visit.hpp"

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <ctime>

#include <dlfcn.h>
#include <unistd.h>

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

namespace weft::guest {
namespace {

constexpr size_t large = 300000;
constexpr time_t hang_seconds = 10;

alignas(8) char source[large], target[large];

#define STEP(call) step(#call, call)
// The call is repeated while it gives -FI_EAGAIN.
#define POST(call) post(#call, [&] { return call; })
#define ENTRY_POINT(name) reinterpret_cast<decltype(&(name))>(dlsym(library_, #name))

// Every step returns false once the visit has to stop.
class Visit {
public:
    Visit(const Plan& plan, void* library) : plan_(plan), library_(library) {}
    Visit(const Visit&) = delete;

    ~Visit() {
        while (opened_ > 0)
            if (const int result = fi_close(objects_[--opened_]))
                broken("fi_close of object %zu gave %d", opened_, result);
        for (fi_info* info : {hints_, info_, request_})
            ENTRY_POINT(fi_freeinfo)(info);
    }

    Ending run() {
        if (!open_domain() || !(plan_.type == FI_EP_MSG ? connect() : introduce()) || !messages() || !one_sided())
            return ending_;
        if (plan_.misuse && fi_close(&domain_->fid) != -FI_EBUSY)
            broken("a domain in use could be closed");
        if (plan_.in_use)
            plan_.in_use();
        return ending_;
    }

private:
    bool step(const char* name, long result) {
        if (result < 0 && !ending_.step)
            ending_ = {name, result};
        return !ending_.step;
    }

    template <typename T>
    bool keep(T* object) {
        objects_[opened_++] = &object->fid;
        return true;
    }

    bool reliable() const { return plan_.type != FI_EP_DGRAM; }

    bool open_domain() {
        hints_ = ENTRY_POINT(fi_dupinfo)(nullptr);
        if (!hints_ || !(hints_->fabric_attr->prov_name = strdup(plan_.provider)))
            return step("making hints", -FI_ENOMEM);
        hints_->caps = FI_MSG | (reliable() ? FI_TAGGED | FI_RMA | FI_ATOMIC : 0);
        hints_->ep_attr->type = plan_.type;
        hints_->domain_attr->progress = plan_.progress;
        hints_->domain_attr->mr_mode = FI_MR_ALLOCATED;
        fi_eq_attr eq_attr{.wait_obj = FI_WAIT_UNSPEC};
        fi_cq_attr cq_attr{.format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_FD};
        fi_av_attr av_attr{};
        fi_cntr_attr cntr_attr{};
        const auto get_info = ENTRY_POINT(fi_getinfo);
        const auto open_fabric = ENTRY_POINT(fi_fabric);
        return STEP(get_info(FI_VERSION(2, 6), nullptr, nullptr, 0, hints_, &info_)) &&
               STEP(open_fabric(info_->fabric_attr, &fabric_, nullptr)) && keep(fabric_) &&
               STEP(fi_eq_open(fabric_, &eq_attr, &eq_, nullptr)) && keep(eq_) &&
               STEP(fi_domain(fabric_, info_, &domain_, nullptr)) && keep(domain_) &&
               STEP(fi_cq_open(domain_, &cq_attr, &cq_, nullptr)) && keep(cq_) &&
               STEP(fi_cntr_open(domain_, &cntr_attr, &cntr_, nullptr)) && keep(cntr_) &&
               STEP(fi_mr_reg(domain_, target, large, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1, 0, &mr_, nullptr)) &&
               keep(mr_) &&
               (plan_.type == FI_EP_MSG || (STEP(fi_av_open(domain_, &av_attr, &av_, nullptr)) && keep(av_)));
    }

    bool open_endpoint(fid_ep*& ep, fi_info* info) {
        return STEP(fi_endpoint(domain_, info, &ep, nullptr)) && keep(ep) &&
               STEP(fi_ep_bind(ep, av_ ? &av_->fid : &eq_->fid, 0)) &&
               STEP(fi_ep_bind(ep, &cq_->fid, FI_TRANSMIT | FI_RECV)) && STEP(fi_ep_bind(ep, &cntr_->fid, FI_SEND)) &&
               STEP(fi_enable(ep));
    }

    bool get_name(fid* endpoint) {
        size_t size = sizeof name_;
        return STEP(fi_getname(endpoint, name_, &size));
    }

    bool introduce() {
        if (!open_endpoint(from_, info_) || !open_endpoint(to_, info_) || !get_name(&to_->fid))
            return false;
        const int inserted = fi_av_insert(av_, name_, 1, &peer_, 0, nullptr);
        return step("fi_av_insert", inserted == 0 ? -FI_EINVAL : inserted);
    }

    bool connect() {
        fid_pep* pep = nullptr;
        return STEP(fi_passive_ep(fabric_, info_, &pep, nullptr)) && keep(pep) &&
               STEP(fi_pep_bind(pep, &eq_->fid, 0)) && STEP(fi_listen(pep)) && get_name(&pep->fid) &&
               open_endpoint(from_, info_) && STEP(fi_connect(from_, name_, nullptr, 0)) &&
               wait("a request", [&] { return request_; }) && open_endpoint(to_, request_) &&
               STEP(fi_accept(to_, nullptr, 0)) && wait("the connection", [&] { return connected_ == 2; });
    }

    void poll() {
        fi_cq_entry entry{};
        fi_cq_err_entry error{};
        const ssize_t count = fi_cq_read(cq_, &entry, 1);
        completions_ += count == 1;
        if (count == -FI_EAVAIL && fi_cq_readerr(cq_, &error, 0) == 1)
            step("an operation", -error.err);
        else if (count != -FI_EAGAIN)
            step("fi_cq_read", count);

        uint32_t type = 0;
        fi_eq_cm_entry event{};
        const ssize_t size = fi_eq_read(eq_, &type, &event, sizeof event, 0);
        if (size > 0 && type == FI_CONNREQ)
            request_ = event.info;
        connected_ += size > 0 && type == FI_CONNECTED;
        if (size != -FI_EAGAIN)
            step("a connection", type == FI_SHUTDOWN ? -FI_ECONNRESET : size);
    }

    template <typename Condition>
    bool wait(const char* what, Condition done) {
        const time_t start = std::time(nullptr);
        for (int turn = 0; !ending_.step && !done(); ++turn) {
            poll();
            if (turn > 50)
                usleep(50);
            if (turn > 500 && plan_.stalled)
                plan_.stalled();
            if (std::time(nullptr) - start > hang_seconds)
                broken("hung, waiting for %s", what);
        }
        return !ending_.step;
    }

    template <typename Call>
    bool post(const char* name, Call call) {
        ssize_t result = 0;
        return wait(name, [&] { return (result = call()) != -FI_EAGAIN; }) && step(name, result);
    }

    bool complete(int count) {
        expected_ += count;
        return wait("completions", [&] { return completions_ >= expected_; });
    }

    // Confirmed delivery means that a failure at the receiver, too, has to show as an error or be overcome.
    ssize_t send(size_t size) {
        const iovec iov{source, size};
        const fi_msg msg{&iov, nullptr, 1, peer_, &contexts_[0], 0};
        return fi_sendmsg(from_, &msg, reliable() ? FI_DELIVERY_COMPLETE : 0);
    }

    bool arrived(size_t size) const {
        if (std::memcmp(source, target, size) != 0)
            broken("a transfer of %zu bytes succeeded with the wrong data", size);
        std::memset(target, 0, size);
        return true;
    }

    bool message(size_t size, bool expected) {
        int turns = 0;
        const auto receive = [&] { return POST(fi_recv(to_, target, size, nullptr, FI_ADDR_UNSPEC, &contexts_[1])); };
        return (expected ? receive() && POST(send(size))
                         : POST(send(size)) && wait("nothing", [&] { return ++turns > 20; }) && receive()) &&
               complete(2) && arrived(size);
    }

    bool messages() {
        if (!reliable())
            return message(100, true);
        for (const size_t size : {size_t{8}, size_t{3000}, large})
            if (!message(size, true) || !message(size, false))
                return false;
        // These are never received, and are still queued when the endpoint closes.
        for (uint64_t tag = 0; tag < 5; ++tag)
            if (!POST(fi_tinject(from_, source, 100, peer_, tag)))
                return false;
        return true;
    }

    bool one_sided() {
        const uint64_t key = fi_mr_key(mr_);
        fi_context2* context = &contexts_[0];
        return !reliable() || (POST(fi_write(from_, source, large, nullptr, peer_, 0, key, context)) && complete(1) &&
                               POST(fi_read(from_, source, large, nullptr, peer_, 0, key, context)) && complete(1) &&
                               POST(fi_fetch_atomic(from_, source, 1, nullptr, &fetched_, nullptr, peer_, 0, key,
                                                    FI_UINT64, FI_BOR, context)) &&
                               complete(1) && arrived(large));
    }

    const Plan& plan_;
    void* library_;
    Ending ending_;
    fid* objects_[12] = {};
    size_t opened_ = 0;
    fi_info *hints_ = nullptr, *info_ = nullptr, *request_ = nullptr;
    fid_fabric* fabric_ = nullptr;
    fid_eq* eq_ = nullptr;
    fid_domain* domain_ = nullptr;
    fid_cq* cq_ = nullptr;
    fid_cntr* cntr_ = nullptr;
    fid_mr* mr_ = nullptr;
    fid_av* av_ = nullptr;
    fid_ep *from_ = nullptr, *to_ = nullptr;
    fi_addr_t peer_ = FI_ADDR_UNSPEC;
    char name_[256] = {};
    fi_context2 contexts_[2] = {};
    uint64_t fetched_ = 0;
    int connected_ = 0, completions_ = 0, expected_ = 0;
};

} // namespace

void broken(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vdprintf(STDOUT_FILENO, format, arguments);
    va_end(arguments);
    dprintf(STDOUT_FILENO, "\n");
    _exit(1);
}

Ending visit(const Plan& plan) {
    for (size_t i = 0; i < large; ++i)
        source[i] = static_cast<char>(1 + i % 251);
    void* library = dlopen(plan.library, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        broken("%s", dlerror());
    if (plan.loaded)
        plan.loaded();
    const Ending ending = Visit(plan, library).run();
    dlclose(library);
    return ending;
}

} // namespace weft::guest
