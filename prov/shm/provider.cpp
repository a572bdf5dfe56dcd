#include "prov/shm/provider.hpp"

#include "prov/shm/info.hpp"
#include "prov/shm/name.hpp"
#include "prov/shm/transport.hpp"
#include "prov/util/api/message_ops.hpp"
#include "src/builtin.hpp"

namespace weft::shm {
namespace {

using ShmEngine = EngineOver<ShmTransport, ShmLink>;

// A name is a string, with its NUL.
class ShmAddressing final : public Addressing {
public:
    Parsed parse(const void* address, size_t available) const override {
        const auto* text = static_cast<const char*>(address);
        const size_t length = strnlen(text, available);
        return {from_text({text, length}), length + 1};
    }

    Name resolve(const char* node, const char* service) const override { return from_text(make_name(node, service)); }
    std::string print(const Name& name) const override { return std::string(without_padding(name.c_str())); }
    bool is_destination(const Name& name) const override { return !is_placeholder(name.c_str()); }
    size_t max_size() const noexcept override { return name_size; }

    static Name from_text(std::string_view text) {
        return text.empty() || text.size() > max_spelling ? Name() : canonical_name(text) + '\0';
    }
};

constexpr ShmAddressing shm_addressing;

class ShmBackend final : public Backend {
public:
    using Backend::Backend;

    const Addressing& addressing(const fi_info& /*info*/) const override { return shm_addressing; }
    Name default_name(const fi_info& /*info*/) const override { return shm_addressing.resolve(nullptr, nullptr); }
    MessageOps message_ops() const override { return message_ops::for_engine<ShmEngine>(); }

    Name source_name(const fi_info& info) const override {
        Name name = Backend::source_name(info);
        const auto* text = static_cast<const char*>(info.src_addr);
        const std::string_view source = text ? std::string_view(text, strnlen(text, info.src_addrlen)) : "";
        return is_stem(source) ? Name(source) : name;
    }

    void permit_shared_memory(Engine& /*engine*/, bool permitted) const override {
        require(permitted, FI_EOPNOTSUPP, "shm has no other route than shared memory");
    }

    // Other processes may have the same stem.
    void listen(Engine& engine, const Name& source) const override {
        if (!is_stem(source))
            return engine.listen(source);
        for (;;) {
            try {
                return engine.listen(name_from_stem(source) + '\0');
            } catch (const Error& error) {
                if (error.code() != FI_EADDRINUSE)
                    throw;
            }
        }
    }

    std::unique_ptr<Engine> make_engine(const EngineSetup& setup, const fi_info& /*info*/) const override {
        return std::make_unique<ShmEngine>(setup);
    }
};

constexpr ShmBackend backend(provider);

} // namespace

constinit fi_provider provider = describe_provider<backend>("shm", getinfo);

} // namespace weft::shm
