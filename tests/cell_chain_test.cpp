#include "prov/shm/cells.hpp"
#include "prov/util/base/bytes.hpp"

#include <criterion/criterion.h>

using namespace weft::shm;

TestSuite(cells, .timeout = 60);

// Frames that fit their slots move the positions on, and free no cell.
Test(cells, come_back_however_many_slots_have_passed) {
    const auto memory = weft::allocate_bytes(cell_count * cell_size);
    for (const uint32_t passed : {0U, 1U << 31, 3U << 30, UINT32_MAX - 1000}) {
        CellPool pool(memory.get());
        CellChain chain(pool);
        std::atomic<uint32_t> consumed = 0;
        chain.follow(&consumed);
        uint32_t position = 0;
        const auto fill = [&] {
            uint32_t taken = 0;
            for (; chain.allocate(cell_size, position) != CellChain::no_room; ++position)
                ++taken;
            return taken;
        };
        cr_assert_eq(fill(), CellChain::max_cells);
        consumed = position += passed;
        cr_assert_eq(fill(), CellChain::max_cells, "after %u slots", passed);
        ++consumed;
        cr_assert_eq(fill(), 1);
    }
}
