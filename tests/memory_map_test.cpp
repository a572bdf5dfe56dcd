#include "prov/util/os/memory_map.hpp"

#include <criterion/criterion.h>
#include <string>
#include <sys/mman.h>
#include <sys/sysmacros.h>
#include <unistd.h>

using weft::MemoryMap;

TestSuite(memory_map, .timeout = 60);

Test(memory_map, reads_every_field_and_goes_on_after_a_path_that_is_too_long) {
    const std::string text = "1000-3000 r--s 0000a000 103:0f 77      /dev/shm/two words (deleted)\n"
                             "3000-4000 rw-p 00000000 00:00 0 \n"
                             "4000-5000 ---p 00000000 00:01 5      /" +
                             std::string(size_t{3} * PATH_MAX, 'a') + "\n5000-6000 -w-p 00000000 00:00 0\n";
    const int file = memfd_create("maps", 0);
    cr_assert(write(file, text.data(), text.size()) == static_cast<ssize_t>(text.size()));
    MemoryMap map(("/proc/self/fd/" + std::to_string(file)).c_str());

    const MemoryMap::Area* area = map.next();
    cr_assert(area && area->start == 0x1000 && area->end == 0x3000 && area->offset == 0xa000);
    cr_assert(area->readable && !area->writable && area->shared);
    cr_assert(area->device == makedev(0x103, 0xf) && area->inode == 77);
    cr_assert(area->path == "/dev/shm/two words (deleted)");
    area = map.next();
    cr_assert(area && area->writable && !area->shared && area->inode == 0 && area->path.empty());
    area = map.next();
    cr_assert(area && area->start == 0x4000 && area->path.starts_with("/aaa"));
    area = map.next();
    cr_assert(area && area->start == 0x5000 && !area->readable && area->path.empty());
    cr_assert(!map.next());
    close(file);
}
