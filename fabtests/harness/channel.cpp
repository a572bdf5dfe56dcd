#include "fabtests/harness/channel.hpp"

#include <cerrno>
#include <cstdlib>

#include <endian.h>
#include <poll.h>
#include <sys/socket.h>

namespace weft::suite {
namespace {

constexpr size_t max_frame_size = 1 << 24;
constexpr size_t length_size = sizeof(uint32_t);

size_t length_at(const char* bytes) {
    uint32_t length;
    std::memcpy(&length, bytes, length_size);
    return le32toh(length);
}

bool receive_all(int socket, char* bytes, size_t size) {
    while (size > 0) {
        const ssize_t count = recv(socket, bytes, size, 0);
        if (count < 0 && errno == EINTR)
            continue;
        if (count <= 0)
            return false;
        bytes += count;
        size -= count;
    }
    return true;
}

} // namespace

bool send_message(int socket, Frame frame, const std::string& bytes) {
    const std::string whole = static_cast<char>(frame) + pack({bytes});
    for (size_t sent = 0; sent < whole.size();) {
        const ssize_t count = send(socket, whole.data() + sent, whole.size() - sent, MSG_NOSIGNAL);
        if (count < 0 && errno != EINTR)
            return false;
        sent += count < 0 ? 0 : count;
    }
    return true;
}

std::optional<Message> receive_message(int socket) {
    char header[1 + length_size];
    if (!receive_all(socket, header, sizeof header) || length_at(header + 1) > max_frame_size ||
        static_cast<unsigned char>(header[0]) > static_cast<unsigned char>(Frame::mortal))
        return {};
    Message message{static_cast<Frame>(header[0]), std::string(length_at(header + 1), '\0')};
    if (!receive_all(socket, message.bytes.data(), message.bytes.size()))
        return {};
    return message;
}

bool readable(int fd, int timeout_ms) {
    pollfd entry{fd, POLLIN, 0};
    return poll(&entry, 1, timeout_ms) > 0;
}

std::string pack(const std::vector<std::string>& fields) {
    std::string bytes;
    for (const std::string& field : fields) {
        const uint32_t length = htole32(field.size());
        bytes.append(reinterpret_cast<const char*>(&length), length_size).append(field);
    }
    return bytes;
}

std::vector<std::string> unpack(const std::string& bytes) {
    std::vector<std::string> fields;
    for (size_t at = 0; at + length_size <= bytes.size(); at += length_size + fields.back().size())
        fields.push_back(bytes.substr(at + length_size, length_at(&bytes[at])));
    return fields;
}

std::string encode(const Job& job) {
    return pack({job.name, job.provider, std::to_string(job.type), std::to_string(job.rank),
                 std::to_string(job.seconds), std::to_string(job.seed), std::to_string(int{job.hmem}),
                 std::to_string(int{job.bare_pointers}), std::to_string(static_cast<int>(job.memory[job.rank % 2]))});
}

std::optional<Job> decode(const std::string& bytes) {
    const std::vector<std::string> fields = unpack(bytes);
    const Case* entry = fields.size() == 9 ? find_case(fields[0]) : nullptr;
    if (!entry)
        return {};
    const auto number = [&](int index) { return std::strtoull(fields[index].c_str(), nullptr, 10); };
    if (number(2) > FI_EP_RDM || number(3) >= static_cast<unsigned>(entry->traits.ranks))
        return {};
    const Memory memory = number(8) ? Memory::device : Memory::host;
    return Job{.name = fields[0],
               .provider = fields[1],
               .type = static_cast<fi_ep_type>(number(2)),
               .rank = static_cast<int>(number(3)),
               .ranks = entry->traits.ranks,
               .seconds = static_cast<int>(number(4)),
               .seed = number(5),
               .two_hosts = true,
               .hmem = number(6) != 0,
               .bare_pointers = number(7) != 0,
               .memory = {memory, memory}};
}

} // namespace weft::suite
