// fi_getinfo reports the fabric and the domain that a program has open already, and takes them as hints.
#pragma once

#include <optional>
#include <rdma/fabric.h>
#include <string>
#include <string_view>

namespace weft {

// A member of every fabric and domain object, which lists that object for as long as it lives.
class OpenObject {
public:
    struct Name {
        std::string provider;
        std::string fabric;
        // Empty for a fabric.
        std::string domain;

        bool operator==(const Name&) const = default;
    };

    // `mr_mode` is a domain's.
    OpenObject(fid* object, Name name, int mr_mode = 0) noexcept;
    OpenObject(const OpenObject&) = delete;
    OpenObject& operator=(const OpenObject&) = delete;
    ~OpenObject();

    // The oldest object of this name, or null.
    static fid* first_named(const Name& name) noexcept;
    static std::optional<Name> name_of(const void* object);
    static int mr_mode_of(const void* object) noexcept;

private:
    fid* object_;
    Name name_;
    int mr_mode_;
    OpenObject* next_ = nullptr;
};

} // namespace weft
