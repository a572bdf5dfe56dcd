// The listening side of FI_EP_MSG.
#pragma once

#include "prov/tcp/exchange.hpp"
#include "prov/util/api/passive.hpp"

namespace weft::tcp {

class TcpRequest final : public ConnectionRequest {
public:
    TcpRequest(const fi_provider* provider, Exchange&& exchange);

    Exchange& exchange() noexcept { return exchange_; }
    void send_rejection(std::string_view data) noexcept override {
        exchange_.end_with(Exchange::Kind::rejection, data);
    }

private:
    Exchange exchange_;
};

fid_pep* open_passive(Fabric& fabric, const fi_info& info, void* context);

} // namespace weft::tcp
