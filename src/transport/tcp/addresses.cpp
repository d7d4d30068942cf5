#include "transport/tcp/addresses.hpp"

#include <netdb.h>
#include <sys/socket.h>

#include <array>

namespace tutti {
namespace {

std::string address_of(int socket, decltype(&getsockname) get_name) {
  sockaddr_storage storage{};
  auto* const address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  std::array<char, NI_MAXHOST> text{};
  if (get_name(socket, address, &size) != 0) return {};
  getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  constexpr std::string_view kMappedIpv4 = "::ffff:";
  return text.data() + (std::string_view(text.data()).starts_with(kMappedIpv4) ? kMappedIpv4.size() : 0);
}

}  // namespace

std::string local_address(int socket) { return address_of(socket, getsockname); }

std::string remote_address(int socket) { return address_of(socket, getpeername); }

}  // namespace tutti
