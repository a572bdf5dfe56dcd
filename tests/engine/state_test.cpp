// The parts that need no engine: budgets, the tables of addresses and regions, and the source of an RTS.
#include "prov/util/engine/credit.hpp"
#include "prov/util/engine/region_access.hpp"
#include "prov/util/state/address_table.hpp"
#include "tests/engine/host.hpp"

#include <criterion/criterion.h>
#include <map>
#include <sys/wait.h>
#include <unistd.h>

using namespace weft;
using namespace weft::test;

TestSuite(budget, .timeout = 60);
TestSuite(address_table, .timeout = 60);
TestSuite(rts_source, .timeout = 60);
TestSuite(regions, .timeout = 60);

Test(regions, can_be_closed_in_a_child_that_was_forked_during_an_access) {
    RegionTable table;
    const Region region;
    cr_assert(table.insert(1, region));
    const std::string key;
    RegionAccess access(table, key);
    pid_t child = 0;
    {
        const RegionAccess::Scope scope(access);
        cr_assert_eq(access.find(1), &region);
        if ((child = fork()) == 0) {
            alarm(20);
            table.remove(1);
        }
    }
    if (child == 0)
        _exit(table.insert(1, region) ? 0 : 1);
    int status = -1;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_expect_eq(status, 0);
}

Test(rts_source, comes_back_whole_unless_it_is_cut_short) {
    Random random(1);
    for (int round = 0; round != 1000; ++round) {
        wire::RmaIov sent;
        uint64_t size = 0;
        for (size_t left = 1 + random.below(limits::rma_iov_limit); left != 0; --left) {
            cr_assert(sent.append({random.next(), random.below(3) << 20, random.next()}));
            size += sent.all().back().len;
        }
        std::vector<std::byte> frame(wire::RmaIov::source_size(sent.count()));
        cr_assert_eq(sent.write_source(frame.data()), frame.data() + frame.size());

        wire::RmaIov got;
        Bytes rest = frame;
        cr_assert(got.read_source(rest, sent.count(), size) && rest.empty());
        cr_assert(std::ranges::equal(std::as_bytes(got.all()), std::as_bytes(sent.all())));
        rest = Bytes(frame).first(random.below(frame.size()));
        cr_assert_not(got.read_source(rest, sent.count(), size));
    }
}

Test(budget, leaves_credit_for_injects_and_needs_none_for_tiny_payloads) {
    const Credit credit{2 * limits::inject_size, 1};
    cr_expect(credit.covers(limits::inject_size, true));
    cr_expect_not(credit.covers(wire::free_payload + 1, false));
    cr_expect((Credit{0, 1}.covers(wire::free_payload, false)));
    cr_expect_not((Credit{1 << 20, 0}.covers(0, true)));
}

Test(budget, doubles_a_busy_loan_up_to_the_largest) {
    Budget budget(1 << 20, 1, 100, 800);
    Loan loan;
    for (const uint64_t expected : {100, 200, 400, 800, 800}) {
        cr_expect_eq(budget.top_up(loan, 0), expected);
        loan.remaining = 0;
    }
}

Test(budget, is_overdrawn_by_a_small_loan_per_link_at_most) {
    constexpr uint64_t limit = 10000;
    constexpr uint64_t smallest = 100;
    for (uint64_t seed = 0; seed < 20; ++seed) {
        Random random(seed);
        Budget budget(limit, 1, smallest, 4000);
        std::vector<Loan> loans(1 + random.below(20));
        std::vector<uint64_t> held(loans.size());
        for (int step = 0; step < 5000; ++step) {
            const size_t sender = random.below(loans.size());
            Loan& loan = loans[sender];
            if (loan.is_low())
                budget.top_up(loan, held[sender]);
            // Other senders can't take a sender's credit away.
            EXPECT(loan.remaining != 0 || held[sender] >= smallest);
            const uint64_t used = random.below(loan.remaining + 1);
            loan.remaining -= used;
            if (random.percent(70)) {
                loan.kept += used;
                held[sender] += used;
                budget.hold(used);
            }
            if (random.percent(10)) {
                const uint64_t received = random.below(held[sender] + 1);
                held[sender] -= received;
                budget.release(received);
            }
            EXPECT(budget.held() <= limit + loans.size() * smallest);
        }
    }
}

Test(address_table, agrees_with_a_plain_model) {
    Random random(1);
    AddressTable table(8, false);
    // By address: the name, and how often it has been inserted.
    std::map<fi_addr_t, std::pair<Name, int>> model;
    for (int step = 0; step < 20000; ++step) {
        const Name name = std::to_string(random.below(200));
        const auto known = std::ranges::find(model, name, [](const auto& item) { return item.second.first; });
        EXPECT(table.find(name).address == (known != model.end() ? known->first : FI_ADDR_NOTAVAIL));
        const uint64_t generation = table.generation();
        if (random.percent(step % 4000 < 2000 ? 50 : 5)) {
            fi_addr_t expected = known != model.end() ? known->first : 0;
            while (known == model.end() && model.contains(expected))
                ++expected;
            EXPECT(table.insert(name) == expected && table.generation() != generation);
            model[expected] = {name, model[expected].second + 1};
        } else {
            const fi_addr_t address = random.below(210);
            const auto found = model.find(address);
            EXPECT(table.contains(address) == (found != model.end()));
            EXPECT(table.name_of(address) == (found != model.end() ? found->second.first : ""));
            EXPECT(table.remove(address) == (found != model.end()));
            if (found != model.end() && --found->second.second == 0)
                model.erase(found);
        }
    }
    cr_expect_eq(table.addresses().size(), model.size());
}

Test(address_table, forgets_a_user_id_with_its_address) {
    AddressTable table(8, false);
    cr_assert_eq(table.insert("a", 77), 0U);
    cr_expect_eq(table.find("a").user_id, 77U);
    table.remove(0);
    cr_assert_eq(table.insert("b"), 0U);
    cr_expect_eq(table.find("b").user_id, 0U);
}
