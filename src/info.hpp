// Owning fi_info structures. Every part comes from malloc, because clients put their own strings in and free ours.
#pragma once

#include <cstddef>
#include <memory>
#include <rdma/fabric.h>
#include <string_view>

namespace weft {

// Frees a whole list.
struct FreeInfo {
    void operator()(fi_info* list) const noexcept;
};
using InfoPtr = std::unique_ptr<fi_info, FreeInfo>;

// These throw std::bad_alloc.
// A zeroed entry with all five attribute structures.
InfoPtr make_info();
// A deep copy of one entry.
InfoPtr copy_info(const fi_info& info);
// Null for null.
void* duplicate_bytes(const void* bytes, size_t size);
char* duplicate_string(std::string_view text);

class InfoList {
public:
    InfoList() = default;
    InfoList(const InfoList&) = delete;
    InfoList& operator=(const InfoList&) = delete;

    bool empty() const noexcept { return !first_; }
    void append(InfoPtr entry) noexcept;
    fi_info* release() noexcept;

private:
    InfoPtr first_;
    fi_info* last_ = nullptr;
};

// Detaches the first entry of a list.
InfoPtr pop_info(InfoPtr& list) noexcept;

} // namespace weft
