#include "prov/util/engine/spare_blocks.hpp"

#include <criterion/criterion.h>
#include <random>
#include <vector>

using weft::SpareBlocks;
using Block = std::span<std::byte>;

TestSuite(spare_blocks, .timeout = 60);

Test(spare_blocks, fit_their_requests_and_stay_within_the_limit) {
    std::mt19937_64 random(1); // NOLINT(cert-msc32-c, cert-msc51-cpp)
    SpareBlocks spares;
    for (int burst = 0; burst != 100; ++burst) {
        std::vector<Block> blocks(random() % 64);
        for (Block& block : blocks) {
            const size_t size = 1 + random() % (size_t{2} << random() % 23);
            block = spares.take(size);
            cr_assert(block.size() >= size && block.size() <= size + size / 4);
            block.front() = block.back() = std::byte{1};
        }
        for (const Block block : blocks)
            spares.give(block);
        cr_assert(spares.bytes() <= SpareBlocks::most_bytes);
    }
}

Test(spare_blocks, of_an_earlier_size_make_room) {
    SpareBlocks spares;
    spares.give(spares.take(SpareBlocks::most_bytes));
    spares.give(spares.take(9000));
    cr_assert_eq(spares.bytes(), 9000);
}

Test(spare_blocks, are_reused_until_they_have_been_idle) {
    SpareBlocks spares;
    const Block first = spares.take(9000);
    spares.give(first);
    weft::Time now = weft::coarse_now();
    for (int burst = 0; burst != 10; ++burst, now += SpareBlocks::idle_time / 2) {
        spares.tick(now);
        cr_assert_eq(spares.bytes(), first.size());
        const Block again = spares.take(8900);
        cr_assert(again.data() == first.data() && spares.bytes() == 0);
        spares.give(again);
    }
    spares.tick(now);
    cr_assert(spares.next_deadline() == now + SpareBlocks::idle_time);
    spares.tick(spares.next_deadline());
    cr_assert(spares.bytes() == 0 && spares.next_deadline() == weft::Time::max());
}
