#include "tools/common/gpu.hpp"
#include "tools/info/check.hpp"
#include "tools/info/search.hpp"

#include <cstdlib>

namespace weft::tools::info {
namespace {

using Status = Finding::Status;

std::string join(const std::vector<std::string>& parts, const char* separator) {
    std::string whole;
    for (const std::string& part : parts)
        whole.append(whole.empty() ? "" : separator).append(part);
    return whole;
}

Answer ask_for_hmem(const Options& options) {
    const Info hints(fi_dupinfo(options.hints.get()));
    if (!hints)
        throw std::bad_alloc();
    hints->caps |= FI_MSG | FI_HMEM;
    hints->domain_attr->mr_mode |= FI_MR_HMEM;
    return search(options, hints.get());
}

std::vector<std::string> provider_names(const fi_info* entry) {
    std::vector<std::string> names;
    for (; entry; entry = entry->next)
        if (std::find(names.begin(), names.end(), entry->fabric_attr->prov_name) == names.end())
            names.emplace_back(entry->fabric_attr->prov_name);
    return names;
}

} // namespace

Finding check_devices(const Options& options) {
    std::vector<std::string> devices;
    try {
        devices = cuda::device_names();
    } catch (const std::runtime_error& error) {
        return {"gpu", Status::unavailable, error.what()};
    }
    if (devices.empty())
        return {"gpu", Status::unavailable, "the CUDA driver has no device"};

    const std::string found = join(devices, ", ");
    const Answer answer = ask_for_hmem(options);
    if (!answer.error)
        return {"gpu", Status::ok, found + "; FI_HMEM on " + join(provider_names(answer.entries.get()), ", ")};
    const std::string why = answer.reasons.empty() ? fi_strerror(-answer.error) : join(answer.reasons, "; ");
    return {"gpu", Status::restricted, found + "; no FI_HMEM (" + why + ")",
            std::getenv("FI_HMEM") ? "" : "set FI_HMEM=cuda"};
}

} // namespace weft::tools::info
