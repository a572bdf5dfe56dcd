#include "tools/pingpong/control.hpp"

#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>

namespace weft::pingpong {

using namespace std::string_view_literals;
using tools::check_system;
using tools::Descriptor;

namespace {

using AddressList = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

// With no host, the wildcard address.
AddressList resolve(const char* host, uint16_t port, bool ipv6) {
    const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_family = ipv6 ? AF_INET6 : AF_INET, .ai_socktype = SOCK_STREAM};
    addrinfo* list = nullptr;
    if (const int error = getaddrinfo(host, std::to_string(port).c_str(), &hints, &list))
        throw std::runtime_error(std::string(host ? host : "the local address") + ": " + gai_strerror(error));
    return {list, freeaddrinfo};
}

Descriptor bound_socket(uint16_t port, bool ipv6) {
    const AddressList local = resolve(nullptr, port, ipv6);
    Descriptor result(socket(local->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
    const int on = 1;
    check_system(setsockopt(result.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on), "setsockopt");
    const std::string step = "binding to port " + std::to_string(port);
    check_system(bind(result.get(), local->ai_addr, local->ai_addrlen), step.c_str());
    return result;
}

Descriptor accept_client(const Options& options) {
    const Descriptor listener = bound_socket(options.source_port.value_or(Options::default_port), options.ipv6);
    check_system(listen(listener.get(), 1), "listen");
    return {accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept"};
}

Descriptor connect_to_server(const Options& options) {
    const AddressList list = resolve(options.server.c_str(), options.server_port, options.ipv6);
    int error = 0;
    for (const addrinfo* address = list.get(); address; address = address->ai_next) {
        Descriptor result = bound_socket(options.source_port.value_or(0), options.ipv6);
        if (connect(result.get(), address->ai_addr, address->ai_addrlen) == 0)
            return result;
        error = errno;
    }
    throw std::system_error(error, std::generic_category(),
                            "connecting to " + options.server + " port " + std::to_string(options.server_port));
}

} // namespace

Control::Control(const Options& options)
    : server_(options.is_server()), socket_(server_ ? accept_client(options) : connect_to_server(options)) {}

void Control::write(const void* data, size_t size) {
    for (size_t done = 0; done < size;)
        done += check_system(send(socket_.get(), static_cast<const char*>(data) + done, size - done, MSG_NOSIGNAL),
                             "writing to the control connection");
}

void Control::read(void* data, size_t size) {
    if (check_system(recv(socket_.get(), data, size, MSG_WAITALL), "reading the control connection") != ssize_t(size))
        throw std::runtime_error("the other end has gone");
}

// The length is big-endian, and the format in the host's order.
void Control::send_address(const Address& address) {
    const std::array<uint32_t, 2> header{htonl(address.name.size), address.format};
    write(header.data(), sizeof header);
    write(address.name.bytes.data(), address.name.size);
}

Address Control::receive_address() {
    std::array<uint32_t, 2> header{};
    read(header.data(), sizeof header);
    Address address{header[1], {.size = ntohl(header[0])}};
    if (address.name.size == 0 || address.name.size >= address.name.bytes.size())
        throw std::runtime_error("the other end is not fi_pingpong");
    read(address.name.bytes.data(), address.name.size);
    return address;
}

void Control::converse(std::string_view question, std::string_view answer) {
    if (!server_)
        write(question.data(), question.size());
    const std::string_view expected = server_ ? question : answer;
    std::string received(expected.size(), '\0');
    read(received.data(), received.size());
    if (received != expected)
        throw std::runtime_error("the two ends are out of step: give both the same options");
    if (server_)
        write(answer.data(), answer.size());
}

void Control::synchronize() {
    converse("q\0"sv, "a\0"sv);
}

void Control::confirm_count(size_t count) {
    std::string padded = std::to_string(count);
    padded.resize(10);
    converse(padded, "cnt ok\0"sv);
}

bool Control::hung_up() const {
    pollfd event{socket_.get(), POLLRDHUP};
    return poll(&event, 1, 0) > 0;
}

} // namespace weft::pingpong
