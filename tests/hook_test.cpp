// The hooks around a made-up provider, which records what it is given.
#include "prov/hook/hook.hpp"
#include "prov/hook/wrapper.hpp"
#include "src/log.hpp"

#include <criterion/criterion.h>
#include <cstring>
#include <deque>
#include <rdma/fi_collective.h>
#include <rdma/fi_ext.h>
#include <rdma/fi_trigger.h>
#include <string>

TestSuite(hook, .timeout = 60);

namespace {

using weft::hook::Face;

struct Mock;
Mock* mock;

struct Mock {
    explicit Mock(std::initializer_list<fi_provider*> hooks) {
        mock = this;
        weft::log::import(&logger);
        fi_fabric_attr attr{.fabric = &open(FI_CLASS_FABRIC).fabric, .api_version = FI_VERSION(2, 6)};
        attr.fabric->ops = &fabric_ops;
        for (fi_provider* hook : hooks) {
            cr_assert_eq(hook->fabric(&attr, &fabric, &provider), 0);
            attr.fabric = fabric;
        }
        cr_assert_eq(fi_domain(fabric, nullptr, &domain, nullptr), 0);
        cr_assert_eq(fi_endpoint(domain, nullptr, &ep, this), 0);
        inner_ep = &objects.back().base;
    }

    void close() {
        for (fid* object : {&ep->fid, &domain->fid, &fabric->fid})
            cr_assert_eq(fi_close(object), 0);
    }

    Face& open(size_t fclass, void* context = nullptr) {
        Face& object = objects.emplace_back();
        object.base = {fclass, context, &fid_ops};
        return object;
    }

    fid_cntr* open_counter() {
        fid_cntr* counter = nullptr;
        cr_assert_eq(fi_cntr_open(domain, nullptr, &counter, nullptr), 0);
        return counter;
    }

    void expect_logged(const char* part) const {
        cr_expect(log.find(part) != std::string::npos, "\"%s\" is not in:\n%s", part, log.c_str());
    }

    std::deque<Face> objects;
    fid_fabric* fabric = nullptr;
    fid_domain* domain = nullptr;
    fid_ep* ep = nullptr;
    fid* inner_ep = nullptr;
    // The object that the last call named, and what the next one returns.
    const void* given = nullptr;
    int answer = 0;
    std::string log;

    fi_provider provider{.name = "mock"};
    fi_ops_log logger{
        .size = sizeof logger,
        .enabled = [](const fi_provider*, fi_log_level level, auto...) -> int { return level <= FI_LOG_TRACE; },
        .log = [](auto, auto, auto, auto, auto, const char* text) { mock->log += text; },
    };
    fi_ops fid_ops{
        .size = sizeof fid_ops,
        .close = [](fid*) { return mock->answer; },
        .bind = [](fid*, fid* other, uint64_t) { return mock->given = other, 0; },
        .control =
            [](fid* self, int command, void* arg) {
                if (command == FI_ENABLE)
                    reinterpret_cast<fid_mr*>(self)->key = 77;
                if (command == FI_QUEUE_WORK)
                    mock->given = static_cast<fi_deferred_work*>(arg)->op.tagged->ep;
                if (command == FI_ALIAS)
                    *static_cast<struct fi_alias*>(arg)->fid =
                        &mock->objects.emplace_back(*reinterpret_cast<Face*>(self)).base;
                return mock->answer;
            },
    };
    fi_ops_fabric fabric_ops{
        .size = sizeof fabric_ops,
        .domain =
            [](fid_fabric*, fi_info*, fid_domain** opened, void*) {
                *opened = &mock->open(FI_CLASS_DOMAIN).domain;
                (*opened)->ops = &mock->domain_ops;
                (*opened)->mr = &mock->mr_ops;
                return 0;
            },
        .eq_open =
            [](fid_fabric*, fi_eq_attr*, fid_eq** opened, void*) {
                *opened = &mock->open(FI_CLASS_EQ).eq;
                (*opened)->ops = &mock->eq_ops;
                return 0;
            },
        .trywait = [](fid_fabric*, fid** fids, int count) { return mock->given = fids[count - 1], 0; },
    };
    // As API 1.0 sized it. The slot past the end must never be called.
    fi_ops_domain domain_ops{
        .size = offsetof(fi_ops_domain, query_atomic),
        .endpoint =
            [](fid_domain*, fi_info* info, fid_ep** opened, void* context) {
                mock->given = info ? info->handle : nullptr;
                *opened = &mock->open(FI_CLASS_EP, context).ep;
                (*opened)->tagged = &mock->tagged_ops;
                (*opened)->atomic = &mock->atomic_ops;
                return 0;
            },
        .cntr_open = [](auto, auto, fid_cntr** opened, auto) { return *opened = &mock->open(FI_CLASS_CNTR).cntr, 0; },
        .query_atomic = [](auto...) { return 0; },
    };
    fi_ops_mr mr_ops{
        .regattr = [](auto, auto, auto, fid_mr** opened) { return *opened = &mock->open(FI_CLASS_MR).mr, 0; },
    };
    fi_ops_eq eq_ops{
        .read = [](fid_eq*, uint32_t*, void* event, size_t len, uint64_t) -> ssize_t {
            static_cast<fi_eq_entry*>(event)->fid = mock->inner_ep;
            return static_cast<ssize_t>(len);
        },
    };
    fi_ops_tagged tagged_ops{
        .send = [](auto...) -> ssize_t { return mock->answer; },
        .sendmsg = [](auto...) -> ssize_t { return mock->answer; },
    };
    fi_ops_atomic atomic_ops{.writev = [](auto...) -> ssize_t { return mock->answer; }};
};

constexpr auto trace = &weft::hook::trace_provider;
constexpr auto perf = &weft::hook::perf_provider;

} // namespace

Test(hook, trace_names_calls_arguments_and_results) {
    Mock m({trace});
    char opening[100];
    std::snprintf(opening, sizeof opening, "fi_endpoint(domain=%p, info=(nil), ep=%p, ", m.domain, m.ep);
    const iovec parts[] = {{nullptr, 3}, {nullptr, 4}};
    const fi_msg_tagged message{.msg_iov = parts, .iov_count = 2, .addr = FI_ADDR_UNSPEC, .tag = 0xab};
    cr_expect_eq(fi_tsendmsg(m.ep, &message, FI_INJECT), 0);
    m.answer = -FI_EAGAIN;
    for (int i = 0; i < 5; ++i)
        cr_expect_eq(fi_tsend(m.ep, nullptr, 8, nullptr, 3, 16, nullptr), -FI_EAGAIN);
    m.answer = 0;
    m.close();
    m.expect_logged("fi_fabric(fabric=0x");
    m.expect_logged(opening);
    m.expect_logged("msg={iov_count=2, addr=FI_ADDR_UNSPEC, tag=0xab, ");
    m.expect_logged("flags=0x2000000) = 0, 7 bytes");
    m.expect_logged("len=8, desc=(nil), dest=3, tag=0x10, context=(nil)) = -11 (");
    m.expect_logged("repeated 4 times");
    cr_expect_eq(m.log.find("fi_tsend("), m.log.rfind("fi_tsend("));
}

Test(hook, perf_reports_once_on_a_fabric_that_is_open_at_exit) {
    Mock m({perf});
    fi_tsend(m.ep, nullptr, 8, nullptr, 0, 0, nullptr);
    perf->cleanup();
    m.expect_logged("fi_tsend: calls=1 bytes=8 ");
    m.log.clear();
    m.close();
    cr_expect(m.log.empty());
}

Test(hook, perf_reports_when_the_fabric_closes) {
    Mock m({perf});
    for (const size_t size : {0UL, 8UL, 15UL, 1UL << 40})
        fi_tsend(m.ep, nullptr, size, nullptr, 0, 0, nullptr);
    const fi_ioc parts[] = {{nullptr, 1}, {nullptr, 2}};
    fi_atomicv(m.ep, parts, nullptr, 2, 0, 0, 0, FI_UINT32, FI_SUM, nullptr);
    m.answer = -FI_EAGAIN;
    fi_tsend(m.ep, nullptr, 100, nullptr, 0, 0, nullptr);
    m.answer = 0;
    cr_expect(m.log.empty());
    m.close();
    m.expect_logged("fi_tsend: calls=5 bytes=1099511627799 eagain=1 sizes: 0=1 8-15=2 4294967296+=1");
    m.expect_logged("fi_atomicv: calls=1 bytes=12 eagain=0 sizes: 8-15=1");
    m.expect_logged("fi_close: calls=3 ");
}

Test(hook, the_provider_sees_only_its_own_objects) {
    Mock m({trace, perf});
    fid_cntr* counter = m.open_counter();
    const void* inner_counter = &m.objects.back();
    cr_expect(counter != inner_counter && m.ep->fid.context == &m && m.inner_ep->ops == &m.fid_ops);

    fi_ep_bind(m.ep, &counter->fid, 0);
    cr_expect_eq(m.given, inner_counter);
    fid* fids[] = {&counter->fid, &m.ep->fid};
    fi_trywait(m.fabric, fids, 2);
    cr_expect(m.given == m.inner_ep && fids[1] == &m.ep->fid);

    fid request{.fclass = FI_CLASS_CONNREQ};
    for (fid* handle : {&m.ep->fid, &request}) {
        fi_info info{.handle = handle};
        fid_ep* accepted = nullptr;
        cr_assert_eq(fi_endpoint(m.domain, &info, &accepted, nullptr), 0);
        cr_expect(m.given == (handle == &request ? handle : m.inner_ep) && info.handle == handle);
        fi_close(&accepted->fid);
    }
    fi_close(&counter->fid);
    m.close();
}

Test(hook, the_program_sees_only_wrappers) {
    Mock m({trace, perf});
    fid_eq* eq = nullptr;
    cr_assert_eq(fi_eq_open(m.fabric, nullptr, &eq, nullptr), 0);
    fi_eq_entry event{};
    cr_expect_eq(fi_eq_read(eq, nullptr, &event, sizeof event, 0), sizeof event);
    cr_expect_eq(event.fid, &m.ep->fid);

    const fi_mr_attr attr{};
    fid_mr* mr = nullptr;
    cr_assert_eq(fi_mr_regattr(m.domain, &attr, 0, &mr), 0);
    fi_mr_enable(mr);
    cr_expect_eq(fi_mr_key(mr), 77);
    fi_close(&mr->fid);
    fi_close(&eq->fid);
    m.close();
}

Test(hook, triggers_name_the_providers_objects_unless_refused) {
    Mock m({trace, perf});
    fid_cntr* counter = m.open_counter();
    const void* inner_counter = &m.objects.back();
    fid_ep* alias = nullptr;
    cr_assert_eq(fi_ep_alias(m.ep, &alias, FI_TRANSMIT | FI_TRIGGER), 0);
    for (const int answer : {-FI_EAGAIN, 0}) {
        m.answer = answer;
        fi_triggered_context first{.trigger = {.threshold = {counter, 1}}};
        fi_triggered_context second = first;
        fi_triggered_context ordinary = first;
        fi_op_tagged send{.ep = m.ep, .msg = {.context = &first}};
        fi_deferred_work work{.triggering_cntr = counter, .op_type = FI_OP_TSEND, .op = {.tagged = &send}};
        fi_tsendmsg(m.ep, &send.msg, FI_TRIGGER);
        fi_tsend(alias, nullptr, 0, nullptr, 0, 0, &second);
        fi_tsend(m.ep, nullptr, 0, nullptr, 0, 0, &ordinary);
        fi_control(&m.domain->fid, FI_QUEUE_WORK, &work);
        cr_expect(m.given == m.inner_ep && ordinary.trigger.threshold.cntr == counter);
        for (const void* named : {first.trigger.threshold.cntr, second.trigger.threshold.cntr, work.triggering_cntr})
            cr_expect_eq(named, answer == 0 ? inner_counter : counter);
    }
    fi_close(&alias->fid);
    fi_close(&counter->fid);
    m.close();
}

Test(hook, what_the_provider_lacks_or_refuses_stays_so) {
    Mock m({trace});
    cr_expect_eq(fi_query_atomic(m.domain, FI_INT8, FI_SUM, nullptr, 0), -FI_ENOSYS);
    cr_expect_eq(fi_tinject(m.ep, nullptr, 0, 0, 0), -FI_ENOSYS);
    cr_expect_eq(fi_barrier(m.ep, 0, nullptr), -FI_ENOSYS);
    m.answer = -FI_EBUSY;
    cr_expect_eq(fi_close(&m.domain->fid), -FI_EBUSY);
    m.answer = 0;
    m.close();
}
