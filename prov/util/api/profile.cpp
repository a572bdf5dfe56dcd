#include "prov/util/api/profile.hpp"

#include "src/snapshot/fields.hpp"

#include <cstring>
#include <functional>
#include <rdma/fi_profile.h>

namespace weft {
namespace {

using snapshot::Summary;

// The API's own variables keep their numbers, and Weft's start here.
constexpr uint32_t first_own_id = 1U << 16;

class Profile final : public fid_profile {
public:
    using Fid = fid_profile;
    static constexpr fi_log_subsys subsys = FI_LOG_EP_CTRL;

    Profile(Endpoint& endpoint, Engine& engine, void* context);

    const fi_provider* provider() const noexcept { return endpoint_->provider(); }

    ssize_t query_variables(fi_profile_desc* list, size_t* count) {
        const size_t room = list ? required(count, "no place for the count") : 0;
        required(count, "no place for the count") = variables_.size();
        const size_t described = std::min(room, variables_.size());
        for (size_t index = 0; index != described; ++index) {
            const Variable& variable = variables_[index];
            list[index] = {variable.id,      fi_primitive_type,     {FI_UINT64},  0,
                           sizeof(uint64_t), variable.name.c_str(), variable.help};
        }
        return static_cast<ssize_t>(described);
    }

    ssize_t query_events(fi_profile_desc* /*list*/, size_t* count) {
        required(count, "no place for the count") = 0;
        return 0;
    }

    ssize_t read(uint32_t id, void* value, size_t* size) {
        const auto variable = std::ranges::find(variables_, id, &Variable::id);
        require(variable != variables_.end(), FI_EINVAL, "the profile has no such variable");
        require(value && size, FI_EINVAL, "no place for the value");
        if (std::exchange(*size, sizeof(uint64_t)) < sizeof(uint64_t))
            return -FI_ETOOSMALL;
        const uint64_t result =
            variable->read(frozen_ ? *frozen_ : now()) - (variable->total ? variable->read(at_reset_) : 0);
        std::memcpy(value, &result, sizeof result);
        return 0;
    }

    void start_reads() noexcept { frozen_ = now(); }
    void end_reads() noexcept { frozen_.reset(); }

    void reset() noexcept {
        at_reset_ = now();
        if (frozen_)
            frozen_ = at_reset_;
    }

private:
    struct Variable {
        uint32_t id;
        std::string name;
        const char* help;
        bool total;
        std::function<uint64_t(const Summary&)> read;
    };

    Summary now() const noexcept {
        Summary summary;
        if (!engine_.is_inherited()) {
            const Engine::Entry entry(engine_);
            engine_.publisher().count(summary);
        }
        return summary;
    }

    void add_counter(uint32_t id, const char* name, uint64_t snapshot::Counters::*member) {
        const auto& field =
            *std::ranges::find(snapshot::counter_fields, member, &snapshot::Field<snapshot::Counters>::member);
        variables_.push_back(
            {id, name, field.help, field.total, [member](const Summary& summary) { return summary.counters.*member; }});
    }

    Use<Endpoint> endpoint_;
    Engine& engine_;
    std::vector<Variable> variables_;
    Summary at_reset_;
    std::optional<Summary> frozen_;
};

constexpr fi_profile_ops profile_ops{
    .size = sizeof(fi_profile_ops),
    .reset = [](fid_profile* profile, uint64_t) noexcept { object_of<Profile>(profile).reset(); },
    .query_vars = Method<&Profile::query_variables>::call,
    .query_events = Method<&Profile::query_events>::call,
    .read_var = Method<&Profile::read>::call,
    .reg_callback =
        [](fid_profile* profile, uint32_t, int (*)(fid_profile*, fi_profile_desc*, void*, size_t, void*),
           void*) noexcept {
            return call_on(object_of<Profile>(profile),
                           [](Profile&) -> int { refuse(FI_EINVAL, "the profile has no events"); });
        },
    .start_reads = [](fid_profile* profile, uint64_t) noexcept { object_of<Profile>(profile).start_reads(); },
    .end_reads = [](fid_profile* profile, uint64_t) noexcept { object_of<Profile>(profile).end_reads(); },
};

Profile::Profile(Endpoint& endpoint, Engine& engine, void* context)
    : fid_profile{make_fid<Profile>(FI_CLASS_PROFILE, context), abi_table(profile_ops)}, endpoint_(&endpoint),
      engine_(engine) {
    using snapshot::Counters;
    add_counter(FI_VAR_UNEXP_MSG_CNT, "FI_VAR_UNEXP_MSG_CNT", &Counters::unexpected_messages);
    add_counter(FI_VAR_CONNECTION_CNT, "FI_VAR_CONNECTION_CNT", &Counters::links);
    uint32_t id = first_own_id;
    for (const auto& field : snapshot::counter_fields)
        add_counter(id++, field.name, field.member);
    for (const auto& field : snapshot::traffic_fields) {
        const auto member = field.member;
        variables_.push_back({id++, field.name, field.help, true,
                              [member](const Summary& summary) { return summary.traffic().*member; }});
        for (size_t route = 1; route != snapshot::route_names.size(); ++route)
            variables_.push_back({id++, std::string(snapshot::route_names[route]) + '_' + field.name, field.help, true,
                                  [member, route](const Summary& summary) { return summary.routes[route].*member; }});
    }
    for (size_t reason = 0; reason != snapshot::retry_names.size(); ++reason)
        variables_.push_back({id++, std::string("eagain_") + snapshot::retry_names[reason],
                              "Calls that got -FI_EAGAIN for this reason", true,
                              [reason](const Summary& summary) { return summary.retries[reason]; }});
}

} // namespace

int open_profile(Endpoint& endpoint, Engine& engine, const char* name, uint64_t flags, void** ops, void* context) {
    if (!name || std::string_view(name) != "fi_profile_ops")
        return -FI_ENOSYS;
    require(ops, FI_EINVAL, "no place for the profile");
    require(flags == 0, FI_EBADFLAGS, "a profile takes no flags");
    // fi_profile_open() finds the object from this member.
    *ops = &(new Profile(endpoint, engine, context))->ops;
    return 0;
}

} // namespace weft
